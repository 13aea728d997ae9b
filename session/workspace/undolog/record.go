package undolog

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cohort/session/workspace/ledger"
	"cohort/vm/hostfs"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A Record is a folder with what one apply needs, and what undoes it. It counts once
// it has its steps: after a header, an entry for each version of each Step.
type Record struct {
	number int
	dir    string
	time   time.Time
	bytes  int64
	// onlySandboxes means that earlier applies wrote all that this one replaced.
	onlySandboxes bool
}

// A Step is what an apply does to one file.
type Step struct {
	Name string
	// These are from before the apply. Users is as in the ledger.
	Agreed, Users, Host, Guest files.Version
	// Written is what the host gets, which differs from Guest after a merge.
	Written files.Version
}

// A Shelf is a folder of a record, with contents named by their versions.
type Shelf string

// The shelves. Incoming lasts only as long as the apply.
const (
	Incoming Shelf = "incoming"
	Replaced Shelf = "replaced"
)

const (
	stepsFile         = "steps"
	onlySandboxesFile = "only-sandboxes"

	header = "cohort undo 2\n"
	// Version 1 has Agreed, Host and Guest alone.
	header1 = "cohort undo 1\n"

	blockSize = 4096
)

func (r *Record) path(name string) string { return filepath.Join(r.dir, name) }

// File is where a version is on a shelf.
func (r *Record) File(on Shelf, v files.Version) string { return r.path(on.name(v)) }

func (s Shelf) name(v files.Version) string { return string(s) + "/" + v.String() }

// remove takes the steps first, so that half a record never counts.
func (r *Record) remove() error {
	return errors.Join(os.RemoveAll(r.path(stepsFile)), os.RemoveAll(r.dir))
}

func (r *Record) measure() error {
	steps, err := os.Stat(r.path(stepsFile))
	if err != nil {
		return err
	}
	_, err = os.Stat(r.path(onlySandboxesFile))
	r.time, r.bytes, r.onlySandboxes = steps.ModTime(), steps.Size()+3*blockSize, err == nil
	saved, _ := os.ReadDir(r.path(string(Replaced))) // What cannot be listed shows at an undo.
	for _, entry := range saved {
		if info, err := entry.Info(); err == nil {
			r.bytes += max(info.Size(), blockSize)
		}
	}
	return nil
}

// Save puts content on a shelf, and returns files.ErrChanged if it is not the version's.
func (r *Record) Save(on Shelf, v files.Version, content io.Reader) error {
	return ledger.WriteVersion(r.File(on, v), v, content)
}

// Put is Folder.Put with content from a shelf.
func (r *Record) Put(host *files.Folder, from Shelf, e files.Entry, old files.Version) error {
	if !e.Exists() {
		return host.Put(e, old, nil)
	}
	content, err := os.Open(r.File(from, e.Version))
	if err != nil {
		return err
	}
	defer content.Close()
	return host.Put(e, old, content)
}

// Commit makes the record count with these steps, once what they replace is on disk.
func (r *Record) Commit(steps []Step, onlySandboxes bool) error {
	var saved []string
	for _, s := range steps {
		saved = append(saved, Replaced.name(s.Host))
		if s.Guest != s.Written {
			saved = append(saved, Replaced.name(s.Guest))
		}
	}
	if onlySandboxes {
		if err := os.WriteFile(r.path(onlySandboxesFile), nil, 0o600); err != nil {
			return err
		}
	}
	if err := files.NewFolder(r.dir, -1, -1).Flush(saved); err != nil {
		return err
	}
	return r.SetSteps(steps)
}

// SetSteps replaces the steps, as after some have been undone.
func (r *Record) SetSteps(steps []Step) error {
	text := bytes.NewBufferString(header)
	for _, s := range steps {
		for _, version := range []files.Version{s.Agreed, s.Host, s.Guest, s.Users, s.Written} {
			text.WriteString(files.Entry{Name: s.Name, Version: version}.Line())
		}
	}
	return hostfs.WritePrivate(r.path(stepsFile), text.Bytes())
}

// Steps reads what the apply did, or was about to do.
func (r *Record) Steps() (steps []Step, err error) {
	data, err := os.ReadFile(r.path(stepsFile))
	if err != nil {
		return nil, err
	}
	text, known := strings.CutPrefix(string(data), header)
	perStep := 5
	if !known {
		text, known = strings.CutPrefix(text, header1)
		perStep = 3
	}
	var entries []files.Entry
	for line := range strings.Lines(text) {
		e, lineErr := files.ParseEntry(line)
		entries, known = append(entries, e), known && lineErr == nil
	}
	if !known || len(entries)%perStep != 0 {
		return nil, problem.New("%s is damaged, or a newer Cohort wrote it", r.path(stepsFile)).Hint("The files that the apply replaced are beside it, in %s", Replaced)
	}
	for e := range slices.Chunk(entries, perStep) {
		if len(e) == 3 {
			e = append(e, e[0], e[2])
		}
		steps = append(steps, Step{Name: e[0].Name, Agreed: e[0].Version, Host: e[1].Version, Guest: e[2].Version, Users: e[3].Version, Written: e[4].Version})
	}
	return steps, nil
}
