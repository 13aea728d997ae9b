package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"cohort/vm/hostfs"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A Place is where one machine's ledger is kept.
type Place struct {
	// Log is a file. After its header, each line is a prefix and an entry, or "= " and
	// the standing as JSON. Later lines win.
	Log string
	// Contents is a folder, with the Store's files and the turns.
	Contents string
}

const (
	header = "cohort ledger 2\n"
	// Version 1 has only agreed entries, and less in its standing.
	header1 = "cohort ledger 1\n"

	agreedLine   = ""
	usersLine    = "u "
	draftLine    = "d "
	branchedLine = "b "
	standingLine = "= "
)

// forgotten takes a name off a list in which an absent file counts.
var forgotten = files.Version{Kind: files.Unknown}

func (s Standing) line() string {
	text, _ := json.Marshal(s) // It is only strings.
	return standingLine + string(text) + "\n"
}

// New returns a ledger in which nothing is agreed. Save replaces what is at the place.
func New(at Place) *Ledger {
	return &Ledger{
		file: at.Log, Contents: &Store{dir: at.Contents}, torn: true,
		users: map[string]files.Version{}, drafts: map[string][]files.Version{}, branched: map[string]files.Version{},
	}
}

// Open reads a ledger, and writes it anew if it is torn, old, or long for what it
// says. It takes a missing file for a ledger in which nothing is agreed.
func Open(at Place) (*Ledger, error) {
	l, err := read(at)
	if err != nil {
		return nil, err
	}
	return l, l.Save()
}

func read(at Place) (*Ledger, error) {
	l := New(at)
	data, err := os.ReadFile(at.Log)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	log, current := strings.CutPrefix(string(data), header)
	log, old := strings.CutPrefix(log, header1)
	if !current && !old {
		return nil, problem.New("%s is damaged, or a newer Cohort wrote it", at.Log).Hint("Upgrade Cohort, or delete the file: each file that differs then shows as a conflict")
	}
	lines, whole := 0, true
	for line := range strings.Lines(log) {
		if whole = strings.HasSuffix(line, "\n") && l.take(line) == nil; !whole {
			break
		}
		lines++
	}
	if l.TurnsInGuest = l.TurnsInGuest || old; old && l.Head != (Head{}) {
		l.Bases, l.Origins = []Base{{Head: l.Head}}, map[string]string{".": l.Head.Commit}
	}
	l.torn = old || !whole || lines >= 2*(l.agreed.Len()+len(l.users)+len(l.drafts)+len(l.branched))+100
	return l, nil
}

func (l *Ledger) take(line string) error {
	if text, ok := strings.CutPrefix(line, standingLine); ok {
		var next Standing
		err := json.Unmarshal([]byte(text), &next)
		if err == nil {
			l.Standing = next
		}
		return err
	}
	prefix := agreedLine
	for _, other := range []string{usersLine, draftLine, branchedLine} {
		if strings.HasPrefix(line, other) {
			prefix = other
		}
	}
	e, err := files.ParseEntry(line[len(prefix):])
	if err == nil {
		l.set(prefix, strings.Clone(e.Name), e.Version)
	}
	return err
}

func (l *Ledger) set(prefix, name string, version files.Version) {
	list := l.users
	if prefix == branchedLine {
		list = l.branched
	}
	switch {
	case prefix == agreedLine:
		l.agreed.Set(name, version)
	case prefix == draftLine && version == forgotten:
		delete(l.drafts, name)
	case prefix == draftLine:
		l.drafts[name] = Newest(version, l.drafts[name])
	case version == forgotten:
		delete(list, name)
	default:
		list[name] = version
	}
}

func entryLine(prefix, name string, version files.Version) string {
	return prefix + files.Entry{Name: name, Version: version}.Line()
}

// note makes a change, which the next Save stores.
func (l *Ledger) note(prefix, name string, version files.Version) {
	if l.set(prefix, name, version); !l.torn {
		l.unsaved = append(l.unsaved, entryLine(prefix, name, version))
	}
}

// Save makes the changes so far outlast a power cut.
func (l *Ledger) Save() (err error) {
	defer func() { l.torn, l.unsaved = err != nil, nil }()
	if l.torn {
		return l.writeTo(l.file)
	} else if len(l.unsaved) == 0 {
		return nil
	}
	file, err := os.OpenFile(l.file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(strings.Join(l.unsaved, ""))
	return errors.Join(err, file.Sync(), file.Close())
}

func (l *Ledger) writeTo(file string) error {
	text := bytes.NewBufferString(header + l.line())
	for name, version := range l.agreed.Under(".") {
		text.WriteString(entryLine(agreedLine, name, version))
	}
	for prefix, list := range map[string]map[string]files.Version{usersLine: l.users, branchedLine: l.branched} {
		for name, version := range list {
			text.WriteString(entryLine(prefix, name, version))
		}
	}
	for name, versions := range l.drafts {
		for _, version := range slices.Backward(versions) {
			text.WriteString(entryLine(draftLine, name, version))
		}
	}
	return hostfs.WritePrivate(file, text.Bytes())
}

// Remove deletes a ledger, if it is there.
func Remove(at Place) error {
	return errors.Join(hostfs.Remove(at.Log), os.RemoveAll(at.Contents))
}
