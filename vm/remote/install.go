package remote

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"cohort/vm/problem"
)

// programs are installed side by side. cohort goes last, as it is the one that is looked for.
var programs = []string{"cohort-guest", "cohort"}

// installScript tries the new binary before it replaces the old, each by one rename.
const installScript = binFolder + `set -e; mkdir -p "$d"; cd "$d"; t=$(mktemp -d .new.XXXXXX); trap "rm -rf $t" EXIT; ` +
	`tar -xzof - -C $t; $t/cohort version >/dev/null; mv -f $t/cohort-guest $t/cohort .`

// Installation says how the binaries on a host compare with those here.
type Installation string

// The results of Host.Check.
const (
	Missing   Installation = "missing"   // or of a version that this one cannot talk to
	Different Installation = "different" // but usable
	// Current is also the answer when they are usable, and there are none here for that platform.
	Current Installation = "current"
)

// Check connects, and compares the binaries.
func (h *Host) Check(ctx context.Context) (Installation, error) {
	there, err := h.call(ctx, callBuild, request{}, quiet)
	if errors.Is(err, ErrNotInstalled) {
		_, err := h.binaries()
		return Missing, err
	} else if err != nil {
		return "", err
	}
	if dir, err := h.binaries(); err == nil && Digest(dir) != there.Text {
		return Different, nil
	}
	return Current, nil
}

// binaries returns the folder here that has the programs for the host's platform.
func (h *Host) binaries() (string, error) {
	dir := h.options.Binaries(h.knownPlatform())
	for _, name := range programs {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return "", problem.New("%s needs Cohort for %s, and there is no %s here to copy", h.Name(), h.knownPlatform(), name).
				Hint("Install Cohort there, or put the two programs of that release in %s", dir)
		}
	}
	return dir, nil
}

// Digest names the build of the programs in dir. It is empty if one cannot be read.
func Digest(dir string) string {
	sum := sha256.New()
	for _, name := range programs {
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return ""
		}
		_, err = io.Copy(sum, file)
		if errors.Join(err, file.Close()) != nil {
			return ""
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// Install copies the binaries into the user's home on the host, and connects to
// them. Machines run on, and their links resume.
func (h *Host) Install(ctx context.Context) error {
	if err := h.Reach(ctx); err != nil && !errors.Is(err, ErrNotInstalled) {
		return err
	}
	dir, err := h.binaries()
	if err != nil {
		return err
	}
	archive, err := packPrograms(dir)
	if err != nil {
		return err
	}
	cmd, stderr := h.ssh(ctx, installScript)
	cmd.Stdin = archive
	if err := cmd.Run(); err != nil {
		return problem.New("cannot install Cohort on %s: %s (%w)", h.Name(), stderr, err).Hint("Nothing was changed. It needs tar, and room in ~/.local/share there")
	}
	h.awaitAttempt(ctx) // It may have found the old binaries, or none.
	h.hangUp()
	return h.Reach(ctx)
}

// packPrograms uses gzip, which any tar reads.
func packPrograms(dir string) (io.Reader, error) {
	var packed bytes.Buffer
	compressed, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // The level is valid.
	archive := tar.NewWriter(compressed)
	for _, name := range programs {
		program, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))})
		}
		if err == nil {
			_, err = archive.Write(program)
		}
		if err != nil {
			return nil, err
		}
	}
	return &packed, errors.Join(archive.Close(), compressed.Close())
}

// Doctor runs `cohort doctor` on the host, in a session of its own. The text is the host's.
func (h *Host) Doctor(ctx context.Context, flags ...string) (report string, healthy bool, err error) {
	const sshFailed, notFound = 255, 127
	script := findCohort + `echo; echo ` + greetingMark + `; exec "$c" doctor ` + strings.Join(flags, " ")
	cmd, stderr := h.ssh(ctx, script)
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", false, h.explain("", err)
	}
	output, _ := io.ReadAll(io.LimitReader(stdout, maxLine)) // Wait reports a failure.
	stdout.Close()
	err = cmd.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || cmd.ProcessState.ExitCode() == sshFailed {
		return "", false, h.explain(stderr.String(), err)
	}
	if cmd.ProcessState.ExitCode() == notFound {
		return "", false, problem.New("%w on %s", ErrNotInstalled, h.Name()).Hint("`cohort host install %s` copies it over", h.Name())
	}
	_, report, _ = strings.Cut(string(output), greetingMark+"\n")
	return report, err == nil, nil
}
