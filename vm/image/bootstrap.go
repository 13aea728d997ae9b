package image

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"cohort/vm"
	"cohort/vm/pipe"
)

// CanBootstrap says what this host lacks to run mmdebstrap, and how to get that.
func CanBootstrap(ctx context.Context) error { return debian{}.check(ctx) }

// Bootstrap runs a shell script that calls mmdebstrap, for a root that is no guest's,
// and gives its output to read. The script runs as the default image's does: as root
// in namespaces of its own, with a scratch folder as /tmp, and Debian's keys in $KEYRING.
func (c *Cache) Bootstrap(ctx context.Context, script string, read func(io.Reader) error, report vm.Progress) error {
	lock, err := c.lock(ctx, report)
	if err != nil {
		return err
	}
	defer lock.Close()
	return c.inWorkFolder(func(scratch, _ string) error {
		// The build's root may be another user on the host.
		file := filepath.Join(scratch, "script")
		if err := errors.Join(os.WriteFile(file, []byte(script), 0o644), os.Chmod(file, 0o644), os.Chmod(scratch, 0o777)); err != nil {
			return err
		}
		log := newBuildLog(report)
		switch err := runScript(ctx, scratch, "script", read, log); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return explain(err, log.tail)
		}
		return nil
	})
}

// runScript runs a script in scratch, and gives read the tar that it prints.
func runScript(ctx context.Context, scratch, script string, read func(io.Reader) error, log io.Writer) error {
	var readErr error
	runErr := pipe.Run(func(w io.Writer) error {
		return unshared(ctx, scratch, "KEYRING="+debianKeyring+" sh /tmp/"+script, w, log)
	}, func(r io.Reader) error {
		if readErr = read(r); readErr == nil {
			_, readErr = io.Copy(io.Discard, r) // the tar's padding
		}
		return readErr
	})
	// Whichever side failed first, the reading ends with that error.
	return cmp.Or(readErr, runErr)
}
