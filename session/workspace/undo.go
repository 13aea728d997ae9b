package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/fault"
	"cohort/vm/link/files"
)

// A journal is a numbered folder with what one apply needs, and what undoes it.
// It counts once it has its steps: after journalHeader, three entries for each
// file, which give its agreed version, the host's and the sandbox's.
type journal string

// A shelf is a folder of a journal, with contents named by their versions.
type shelf string

const (
	incoming shelf = "incoming"
	replaced shelf = "replaced"

	stepsFile     = "steps"
	journalHeader = "cohort undo 1\n"
	// keptJournals is how many applies can be undone.
	keptJournals = 20
)

// journals returns the numbers of those that count, oldest first, and deletes the others.
func (p *Pair) journals() (numbers []int, err error) {
	entries, err := os.ReadDir(p.Undo)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		number, notOurs := strconv.Atoi(entry.Name())
		if _, statErr := os.Stat(p.journal(number).path(stepsFile)); notOurs == nil && statErr == nil {
			numbers = append(numbers, number)
		} else if notOurs == nil && errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, p.journal(number).remove())
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

func (p *Pair) journal(number int) journal {
	return journal(filepath.Join(p.Undo, strconv.Itoa(number)))
}

func (p *Pair) newJournal() (journal, error) {
	numbers, err := p.journals()
	for _, old := range numbers[:max(0, len(numbers)-keptJournals+1)] {
		err = errors.Join(err, p.journal(old).remove())
	}
	j := p.journal(slices.Max(append(numbers, 0)) + 1)
	return j, errors.Join(err, os.MkdirAll(j.path(string(incoming)), 0o700), os.MkdirAll(j.path(string(replaced)), 0o700))
}

func (j journal) path(name string) string { return filepath.Join(string(j), name) }

func (s shelf) name(v files.Version) string { return string(s) + "/" + v.String() }

// remove takes the steps first, so that half a journal never counts.
func (j journal) remove() error {
	return errors.Join(os.RemoveAll(j.path(stepsFile)), os.RemoveAll(string(j)))
}

// save puts what write writes on a shelf, unless that fails.
func (j journal) save(on shelf, v files.Version, write func(io.Writer) error) error {
	temp := j.path("saving")
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return os.Rename(temp, j.path(on.name(v)))
}

// start returns enough of an incoming file to judge it by.
func (j journal) start(v files.Version) ([]byte, error) {
	file, err := os.Open(j.path(incoming.name(v)))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxName+1))
}

// put is Folder.Put with content from a shelf.
func (j journal) put(host *files.Folder, from shelf, e files.Entry, old files.Version) error {
	if !e.Exists() {
		return host.Put(e, old, nil)
	}
	content, err := os.Open(j.path(from.name(e.Version)))
	if err != nil {
		return err
	}
	defer content.Close()
	return host.Put(e, old, content)
}

// commit makes the journal count. Both versions of a conflict stay after an undo.
func (j journal) commit(changes []Change) error {
	steps := bytes.NewBufferString(journalHeader)
	var saved []string
	for _, c := range changes {
		if c.Refused != "" || c.Conflict && c.Status != Added {
			continue
		}
		for _, version := range []files.Version{c.agreed, c.host, c.guest} {
			steps.WriteString(files.Entry{Name: c.Path, Version: version}.Line())
		}
		if c.host.Exists() {
			saved = append(saved, replaced.name(c.host))
		}
	}
	if err := files.NewFolder(string(j), -1, -1).Flush(saved); err != nil {
		return err
	}
	return writeDurably(j.path(stepsFile), steps.Bytes())
}

// finish keeps only what an undo needs.
func (j journal) finish(undoable bool) error {
	if !undoable {
		return j.remove()
	}
	return os.RemoveAll(j.path(string(incoming)))
}

func (j journal) steps() (changes []Change, err error) {
	data, err := os.ReadFile(j.path(stepsFile))
	if err != nil {
		return nil, err
	}
	text, known := strings.CutPrefix(string(data), journalHeader)
	var entries []files.Entry
	for line := range strings.Lines(text) {
		e, lineErr := files.ParseEntry(line)
		entries, known = append(entries, e), known && lineErr == nil
	}
	if !known || len(entries)%3 != 0 {
		return nil, fmt.Errorf("%s is damaged, or a newer Cohort wrote it\nThe files that the apply replaced are beside it, in %s", j.path(stepsFile), replaced)
	}
	for e := range slices.Chunk(entries, 3) {
		changes = append(changes, Change{Path: e[0].Name, agreed: e[0].Version, host: e[1].Version, guest: e[2].Version})
	}
	return changes, nil
}

// UndoApply takes back the latest apply that has not been undone, whole or
// interrupted. Its changes wait for review again. A file that has been edited
// since stays, and its earlier version is put beside it as NAME.before.
func (p *Pair) UndoApply(ctx context.Context) (undone Applied, err error) {
	err = p.inTurn(ctx, func(context.Context) error {
		numbers, err := p.journals()
		if err != nil {
			return err
		} else if len(numbers) == 0 {
			return fmt.Errorf("%s has no apply to undo", p.Name)
		}
		j := p.journal(numbers[len(numbers)-1])
		changes, err := j.steps()
		if err != nil {
			return err
		}
		// The ledger goes back first. Else the old files would flow in as edits, over the sandbox's work.
		if err := p.disagree(changes); err != nil {
			return err
		}
		fault.Point("undo-begun")
		slices.SortStableFunc(changes, func(a, b Change) int { return files.DeletionsFirst(a.host, b.host) })
		for _, c := range changes {
			if err := p.takeBack(j, c, &undone); err != nil {
				undone.Skipped = append(undone.Skipped, Skipped{c.Path, cause(err)})
			}
		}
		if err := p.host.Flush(pathsOf(changes)); err != nil || len(undone.Skipped) > 0 {
			return err // The journal stays, for another try.
		}
		return j.remove()
	})
	return undone, err
}

func (p *Pair) disagree(changes []Change) error {
	var earlier []files.Entry
	var ids []string
	for _, c := range changes {
		if p.ledger.Get(c.Path) == c.guest {
			earlier = append(earlier, files.Entry{Name: c.Path, Version: c.agreed})
		}
		ids = append(ids, changeID(c.Path, c.guest))
	}
	return errors.Join(p.ledger.stand(func(s *standing) { s.Held = append(s.Held, ids...) }), p.ledger.agree(earlier))
}

func (p *Pair) takeBack(j journal, c Change, undone *Applied) error {
	before := files.Entry{Name: c.Path, Version: c.host}
	if p.host.Look(c.Path) == c.host {
		return nil // The apply did not get this far.
	}
	switch err := j.put(p.host, replaced, before, c.guest); {
	case err == nil:
		undone.Files++
		return nil
	case !errors.Is(err, files.ErrChanged) && !errors.Is(err, files.ErrInTheWay):
		return err
	case !before.Exists():
		undone.Kept = append(undone.Kept, c.Path)
		return nil
	}
	as, err := p.putBeside(j, replaced, before, ".before")
	if err == nil {
		undone.KeptBoth = append(undone.KeptBoth, KeptAs{c.Path, as})
	}
	return err
}
