package workspace

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"cohort/vm/link/files"
)

// A ledger is the last agreed state. Its file is a log: after ledgerHeader, each
// line is an entry, or "= " and the standing as JSON, and later lines win.
//
// A file enters it only after both sides have it on disk. So a ledger that is
// behind, after a crash or in a copy, can show a false conflict but lose nothing.
type ledger struct {
	files.Listing
	standing
	file string
	torn bool // an append has failed, so the file lacks lines or ends in half of one
}

// standing is all that a ledger holds besides versions.
type standing struct {
	// Head is where the host's git stood when the sandbox last followed it.
	Head head `json:"head"`
	// Copied means that the sandbox was restored, and Held does not know it yet.
	Copied bool `json:"copied,omitempty"`
	// Held has the ids of changes that live mode leaves for review.
	Held []string `json:"held,omitempty"`
	// Brought is the commit that last came back on a branch.
	Brought string `json:"brought,omitempty"`
}

const ledgerHeader = "cohort ledger 1\n"

func (s standing) line() string {
	text, _ := json.Marshal(s) // It is only strings.
	return "= " + string(text) + "\n"
}

func versionOf(kind files.Kind, content []byte) files.Version {
	return files.Version{Kind: kind, Size: int64(len(content)), Hash: sha256.Sum256(content)}
}

// readLedger takes a missing file for a ledger in which nothing is agreed. A
// log that is torn, or long for what it says, is not tidy.
func readLedger(file string) (l *ledger, tidy bool, err error) {
	l = &ledger{file: file}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return l, false, nil
	} else if err != nil {
		return nil, false, err
	}
	log, known := strings.CutPrefix(string(data), ledgerHeader)
	if !known {
		return nil, false, fmt.Errorf("%s is damaged, or a newer Cohort wrote it\nUpgrade Cohort, or delete the file: each file that differs then shows as a conflict", file)
	}
	lines := 0
	for line := range strings.Lines(log) {
		lines++
		if text, ok := strings.CutPrefix(line, "= "); ok {
			var next standing
			if err = json.Unmarshal([]byte(text), &next); err == nil {
				l.standing = next
			}
		} else {
			var e files.Entry
			if e, err = files.ParseEntry(line); err == nil {
				l.Set(strings.Clone(e.Name), e.Version)
			}
		}
		if err != nil || !strings.HasSuffix(line, "\n") {
			return l, false, nil
		}
	}
	return l, lines < 2*l.Len()+100, nil
}

func openLedger(file string) (*ledger, error) {
	l, tidy, err := readLedger(file)
	if err == nil && !tidy {
		err = writeLedger(file, &l.Listing, l.standing)
	}
	return l, err
}

func writeLedger(file string, agreed *files.Listing, s standing) error {
	text := bytes.NewBufferString(ledgerHeader + s.line())
	for name, version := range agreed.Under(".") {
		text.WriteString(files.Entry{Name: name, Version: version}.Line())
	}
	return writeDurably(file, text.Bytes())
}

// writeDurably replaces a file of Cohort's own in one step.
func writeDurably(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	folder, name := files.NewFolder(filepath.Dir(file), -1, -1), filepath.Base(file)
	if err := errors.Join(os.WriteFile(file+".new", data, 0o600), folder.Flush([]string{name + ".new"})); err != nil {
		return err
	}
	return errors.Join(os.Rename(file+".new", file), folder.Flush([]string{name}))
}

// CopyLedger gives a copy of a machine the ledger of its original. Call it
// before the machine is copied, so that the ledger is never ahead.
func CopyLedger(from, to string) error {
	l, _, err := readLedger(from)
	if err != nil {
		return err
	}
	l.Copied = true
	return writeLedger(to, &l.Listing, l.standing)
}

// agree notes versions that both sides have.
func (l *ledger) agree(entries []files.Entry) error {
	var lines []string
	for _, e := range entries {
		if l.Get(e.Name) != e.Version {
			l.Set(e.Name, e.Version)
			lines = append(lines, e.Line())
		}
	}
	return l.append(lines...)
}

// stand changes the standing.
func (l *ledger) stand(change func(*standing)) error {
	before := l.line()
	if change(&l.standing); l.line() == before {
		return nil
	}
	return l.append(l.line())
}

func (l *ledger) append(lines ...string) (err error) {
	defer func() { l.torn = err != nil }()
	if l.torn {
		return writeLedger(l.file, &l.Listing, l.standing)
	} else if len(lines) == 0 {
		return nil
	}
	file, err := os.OpenFile(l.file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	for _, line := range lines {
		_, _ = w.WriteString(line) // Flush reports it.
	}
	return errors.Join(w.Flush(), file.Sync(), file.Close())
}
