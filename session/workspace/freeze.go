package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"cohort/session/workspace/git"
	"cohort/vm/fault"
	"cohort/vm/lazy"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// gitConfigNames are the settings of a repository, its submodules and its worktrees.
var gitConfigNames = lazy.Compile(`\.git/((modules|worktrees)/.+/)?config(\.worktree)?$`)

// Frozen is a copy of a folder.
type Frozen struct {
	Dir string
	// Withheld and Redacted name, by their paths on the host, the files that stayed
	// out and those that went in without their credentials.
	Withheld, Redacted []string
}

// Warnings tells of the secrets that a copy lacks. Names are quoted.
func (f Frozen) Warnings() (warnings []string) {
	const wayOut = "\nTo copy one as it is, add that path to include under [workspace] in your own config.toml"
	if len(f.Withheld) > 0 {
		warnings = append(warnings, "Secrets stayed out of a mount: "+listNames(f.Withheld)+wayOut)
	}
	if len(f.Redacted) > 0 {
		warnings = append(warnings, "Mounted without their credentials: "+listNames(f.Redacted)+wayOut)
	}
	return warnings
}

// Freeze copies a folder as it is now, less its secrets, so that every user may
// read it. The copy is in store, under a name that is its content's alone, and is
// made only if it is not there yet. Of opts it heeds Private, MaxBytes and
// Include, whose patterns here are absolute paths on the host.
func Freeze(ctx context.Context, dir, store string, opts Options) (Frozen, error) {
	all, err := listAll(ctx, dir, opts.Private, &Report{})
	if err != nil {
		return Frozen{}, err
	} else if !all[0].info.IsDir() {
		return Frozen{}, problem.New("%q is not a folder", dir).Hint("Mount the folder that holds it")
	}
	var total int64
	for _, e := range all {
		total += e.info.Size()
	}
	if total > opts.MaxBytes {
		return Frozen{}, problem.New("%q holds %s, which is more than the sandbox's disk of %s", dir, size(total), size(opts.MaxBytes)).Hint("Mount a smaller folder, or raise disk under [sandbox]")
	}
	var frozen Frozen
	entries, err := frozen.withoutSecrets(ctx, dir, all, opts.Include)
	if err != nil {
		return Frozen{}, err
	}
	digest := sha256.New()
	for _, e := range entries {
		fmt.Fprintf(digest, "%q %v\n", e.source, files.StampOf(e.info))
		if e.content != nil {
			fmt.Fprintf(digest, "%q\n", e.content)
		}
	}
	frozen.Dir = filepath.Join(store, fmt.Sprintf("mount-%.12x", digest.Sum(nil)))
	if _, err := os.Stat(frozen.Dir); err == nil {
		return frozen, nil
	}
	return frozen, copyAll(ctx, entries, frozen.Dir)
}

// withoutSecrets returns the entries that may go in, and notes the others.
func (f *Frozen) withoutSecrets(ctx context.Context, dir string, all []entry, included []string) (kept []entry, err error) {
	include, err := parsePatterns(included)
	if err != nil {
		return nil, err
	}
	for _, e := range all {
		written := filepath.Join(dir, e.name)
		if !e.info.Mode().IsRegular() || include.cover(written[1:]) || fault.Weak("mount-secrets") {
			kept = append(kept, e)
			continue
		}
		if scratchNames().MatchString(e.name) {
			continue
		}
		var secret bool
		if e.content, secret, err = screenHostFile(ctx, written, e); err != nil {
			return nil, err
		}
		if secret && e.content == nil {
			f.Withheld = append(f.Withheld, written)
			continue
		} else if secret {
			f.Redacted = append(f.Redacted, written)
		}
		kept = append(kept, e)
	}
	return kept, nil
}

// screenHostFile judges a file by its whole path, as written and as it really is,
// since ".aws/credentials" is secret wherever the mount starts. content, if not
// nil, stands in for the file's.
func screenHostFile(ctx context.Context, written string, e entry) (content []byte, secret bool, err error) {
	if gitConfigNames().MatchString(e.source) {
		return screenGitConfig(ctx, e.source)
	}
	if secretName(written) {
		return nil, true, nil
	}
	file, err := os.Open(e.source)
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, screenedBytes))
	if content, secret = checkForSecret(e.source, head); !secret || int64(len(head)) != e.info.Size() {
		content = nil
	}
	return content, secret, errors.Join(err, ctx.Err())
}

// screenGitConfig keeps the settings that the workspace's repository would.
func screenGitConfig(ctx context.Context, file string) (content []byte, secret bool, err error) {
	records, err := git.Runner{Dir: "/"}.Records(ctx, nil, "config", "-z", "--list", "--file", file)
	if err != nil {
		return nil, true, ctx.Err() // What git cannot read cannot be screened.
	}
	var all settings
	for _, record := range records {
		all = append(all, parseSetting("local", record))
	}
	config, redacted := all.forSandbox(&repo{hash: cmp.Or(all.get("extensions.objectformat"), "sha1")}, false)
	return []byte(config), redacted, nil
}

// copyAll makes the folder to, whole or not at all.
func copyAll(ctx context.Context, entries []entry, to string) error {
	temp := to + ".new"
	defer os.RemoveAll(temp)
	if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.RemoveAll(temp)); err != nil {
		return err
	}
	var names []string
	for _, e := range entries {
		if err := errors.Join(ctx.Err(), e.copyTo(filepath.Join(temp, e.name))); err != nil {
			return err
		}
		names = append(names, e.name)
	}
	if err := files.NewFolder(temp, -1, -1).Flush(names); err != nil {
		return err
	}
	return os.Rename(temp, to)
}

func (e entry) copyTo(to string) error {
	mode := fs.FileMode(0o755)
	switch {
	case e.link != "":
		return os.Symlink(e.link, to)
	case e.info.IsDir():
		return errors.Join(os.Mkdir(to, mode), os.Chmod(to, mode))
	case files.KindOf(e.info.Mode()) == files.Plain:
		mode = 0o644
	}
	if fault.Weak("read-only") {
		mode = 0o666
	}
	from := io.Reader(bytes.NewReader(e.content))
	if e.content == nil {
		source, err := os.Open(e.source)
		if err != nil {
			return err
		}
		defer source.Close()
		from = source
	}
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Chmod(mode), file.Close(), os.Chtimes(to, e.info.ModTime(), e.info.ModTime()))
}
