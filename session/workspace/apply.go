package workspace

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"cohort/vm/fault"
	"cohort/vm/link/files"
)

// Applied is what an apply, or the undoing of one, did to the project.
type Applied struct {
	Files int `json:"files"` // written or deleted
	// KeptBoth has the files of which the project now has two versions.
	KeptBoth []KeptAs `json:"kept_both,omitempty"`
	// Kept has the files that the sandbox deleted and the host has edited.
	Kept    []string  `json:"kept,omitempty"`
	Skipped []Skipped `json:"skipped,omitempty"`
}

// KeptAs says where the other version of a file is.
type KeptAs struct {
	Path string `json:"path"`
	As   string `json:"as"`
}

// Skipped is a change that was not made.
type Skipped struct {
	Path string `json:"path"`
	Why  string `json:"why"`
}

// Warnings tells of all that was not simply written. Names are quoted.
func (a Applied) Warnings() (warnings []string) {
	for _, kept := range a.KeptBoth {
		warnings = append(warnings, fmt.Sprintf("%q has your edits and stays. The other version is %q", kept.Path, kept.As))
	}
	for _, name := range a.Kept {
		warnings = append(warnings, fmt.Sprintf("%q has your edits, so it was not deleted", name))
	}
	for _, skipped := range a.Skipped {
		warnings = append(warnings, fmt.Sprintf("%q was skipped: %s", skipped.Path, skipped.Why))
	}
	return warnings
}

// Apply brings back the changes with the ids. It replaces a file only if the host
// has not edited that; else the sandbox's is put beside it as NAME.sandbox. Each
// file is replaced in one step, after all that Undo needs is on disk.
func (p *Pair) Apply(ctx context.Context, ids []string) (applied Applied, err error) {
	err = p.inTurn(ctx, func(ctx context.Context) error {
		changes, err := p.chosen(ctx, ids)
		if err == nil {
			applied, err = p.apply(ctx, changes, false)
			p.deletions = deletions{}
		}
		return err
	})
	return applied, err
}

// apply passes over a file that is being written if it runs unasked, since another turn will come.
func (p *Pair) apply(ctx context.Context, changes []Change, unasked bool) (applied Applied, err error) {
	if len(changes) == 0 {
		return applied, nil
	}
	var total int64
	for _, e := range toFetch(changes) {
		total += e.Size
	}
	if err := p.limits.checkApplied(total); err != nil {
		return applied, err
	}
	j, err := p.newJournal()
	if err != nil {
		return applied, err
	}
	defer func() { err = errors.Join(err, j.finish(applied.Files > 0)) }()
	if changes, err = p.stage(ctx, j, changes, unasked); err != nil {
		return applied, err
	}
	fault.Point("apply-staged")
	if err := j.commit(changes); err != nil {
		return applied, fmt.Errorf("cannot keep a way to undo: %w\nNothing was changed. Check that there is room in %s", err, p.Undo)
	}
	fault.Point("apply-journaled")
	slices.SortStableFunc(changes, func(a, b Change) int { return files.DeletionsFirst(a.guest, b.guest) })
	var agreed []files.Entry
	touched := pathsOf(changes)
	for _, c := range changes {
		if err := p.place(j, c, unasked, &applied); err == nil {
			agreed = append(agreed, files.Entry{Name: c.Path, Version: c.guest})
		} else if !unasked || !errors.Is(err, files.ErrChanged) {
			applied.Skipped = append(applied.Skipped, Skipped{c.Path, cause(err)})
		}
		fault.Point("apply-file-written")
	}
	for _, kept := range applied.KeptBoth {
		touched = append(touched, kept.As)
	}
	if err := p.host.Flush(touched); err != nil {
		return applied, err
	}
	fault.Point("apply-written")
	// The sandbox's side of a conflict is safe now, so the host's counts as a later edit of it.
	p.retry(touched)
	return applied, p.ledger.agree(agreed)
}

// cause is an error's words without the name of a temporary file.
func cause(err error) string {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return err.Error()
}

// toFetch returns the sandbox's files that the changes would write.
func toFetch(changes []Change) (wanted []files.Entry) {
	for _, c := range changes {
		if c.Refused == "" && c.guest.Exists() {
			wanted = append(wanted, files.Entry{Name: c.Path, Version: c.guest})
		}
	}
	return wanted
}

// stage fetches the new content and saves the old, and returns the changes for which it could.
func (p *Pair) stage(ctx context.Context, j journal, changes []Change, unasked bool) ([]Change, error) {
	stale := map[string]bool{}
	check := func(name string, err error) error {
		if errors.Is(err, files.ErrChanged) {
			if stale[name] = true; unasked {
				return nil
			}
			return p.errStale()
		}
		return err
	}
	err := p.guest.Read(ctx, toFetch(changes), true, func(e files.Entry, content io.Reader) error {
		return check(e.Name, j.save(incoming, e.Version, func(w io.Writer) error { return files.Copy(w, content, e.Version) }))
	})
	for i, c := range changes {
		if err != nil || stale[c.Path] || c.Refused != "" {
			continue
		}
		if c.refusable() {
			var start []byte
			start, err = j.start(c.guest)
			changes[i].Refused = p.contentRefusal(c, start)
		}
		if c.host.Exists() && !c.Conflict && err == nil {
			err = check(c.Path, j.save(replaced, c.host, func(w io.Writer) error { return p.readHost(w, c.Path, c.host) }))
		}
	}
	return slices.DeleteFunc(changes, func(c Change) bool { return stale[c.Path] }), err
}

// refusable reports whether the content has a say in whether the change is safe.
func (c *Change) refusable() bool {
	return c.guest.Kind == files.Symlink || c.guest.Exists() && sameName(path.Base(c.Path), "HEAD")
}

func (p *Pair) contentRefusal(c Change, start []byte) string {
	if !c.refusable() {
		return ""
	}
	header := &tar.Header{Typeflag: tar.TypeReg}
	if c.guest.Kind == files.Symlink {
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(start)
	}
	if kind, refused := refuse(c.Path, header, bufio.NewReader(bytes.NewReader(start))); refused && kind == Protected {
		return refusedProtected
	} else if refused {
		return refusedLink
	}
	root, err := os.OpenRoot(p.Project)
	if err != nil {
		return err.Error()
	}
	defer root.Close()
	if header.Linkname != "" && leadsOut(root, c.Path, header.Linkname) {
		return refusedLink
	}
	return ""
}

// place makes one change on the host.
func (p *Pair) place(j journal, c Change, unasked bool, applied *Applied) error {
	switch {
	case c.Refused != "":
		return errors.New(c.Refused)
	case c.Conflict && c.Status == Deleted:
		applied.Kept = append(applied.Kept, c.Path)
		return nil
	case !c.Conflict || c.Status == Added:
		err := j.put(p.host, incoming, files.Entry{Name: c.Path, Version: c.guest}, c.host)
		if err == nil {
			applied.Files++
		}
		if !errors.Is(err, files.ErrInTheWay) || unasked {
			return err
		}
	}
	as, err := p.putBeside(j, incoming, files.Entry{Name: c.Path, Version: c.guest}, ".sandbox")
	if err == nil {
		applied.KeptBoth = append(applied.KeptBoth, KeptAs{c.Path, as})
	}
	return err
}

// putBeside gives e the first free name that a suffix makes of it, or of the
// file that stands where it needs a folder.
func (p *Pair) putBeside(j journal, from shelf, e files.Entry, suffix string) (string, error) {
	stem := e.Name
	for _, err := p.host.Lstat(stem); errors.Is(err, files.ErrInTheWay); _, err = p.host.Lstat(stem) {
		stem = path.Dir(stem)
	}
	for n := 1; n <= maxVersions; n++ {
		name := stem + suffix
		if n > 1 {
			name += fmt.Sprint("-", n)
		}
		name += strings.TrimPrefix(e.Name, stem)
		if p.ledger.Get(name).Exists() && p.host.Look(name) != e.Version {
			continue // The sandbox has a file of that name, or had.
		}
		if err := j.put(p.host, from, files.Entry{Name: name, Version: e.Version}, files.Version{}); !errors.Is(err, files.ErrChanged) && !errors.Is(err, files.ErrInTheWay) {
			return name, err
		}
	}
	return "", fmt.Errorf("there are %d versions of it already", maxVersions)
}
