// Package undolog keeps what each apply replaced in the project, so that it can be
// put back. One goroutine at a time may use a Log. The package starts none.
package undolog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"cohort/vm/link/files"
)

// Retention says how long records are kept, and how much room they may take together.
type Retention struct {
	Age   time.Duration
	Bytes int64
}

// A Log is a folder with a numbered folder for each apply.
type Log struct {
	dir     string
	records []*Record // oldest first
}

// Open lists the records that count, and deletes the others.
func Open(dir string) (*Log, error) {
	l := &Log{dir: dir}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	for _, entry := range entries {
		number, notOurs := strconv.Atoi(entry.Name())
		if notOurs != nil {
			continue
		}
		r := l.record(number)
		if measureErr := r.measure(); measureErr == nil {
			l.records = append(l.records, r)
		} else if errors.Is(measureErr, fs.ErrNotExist) {
			err = errors.Join(err, r.remove())
		}
	}
	slices.SortFunc(l.records, func(a, b *Record) int { return a.number - b.number })
	return l, err
}

func (l *Log) record(number int) *Record {
	return &Record{number: number, dir: filepath.Join(l.dir, strconv.Itoa(number))}
}

// Begin starts the record of an apply. End it.
func (l *Log) Begin() (*Record, error) {
	r := l.record(1)
	if n := len(l.records); n > 0 {
		r = l.record(l.records[n-1].number + 1)
	}
	return r, errors.Join(r.remove(), os.MkdirAll(r.path(string(Incoming)), 0o700), os.MkdirAll(r.path(string(Replaced)), 0o700))
}

// End keeps what an undo needs of a record, if its apply did anything.
func (l *Log) End(r *Record, undoable bool) error {
	if !undoable {
		return r.remove()
	}
	l.records = append(l.records, r)
	return errors.Join(os.RemoveAll(r.path(string(Incoming))), r.measure())
}

// Records returns the records, oldest first.
func (l *Log) Records() []*Record { return l.records }

// Remove deletes a record.
func (l *Log) Remove(r *Record) error {
	l.records = slices.DeleteFunc(l.records, func(other *Record) bool { return other == r })
	return r.remove()
}

// Find returns the file that has a version which an apply replaced.
func (l *Log) Find(v files.Version) (file string, found bool) {
	for _, r := range slices.Backward(l.records) {
		if _, err := os.Stat(r.File(Replaced, v)); err == nil {
			return r.File(Replaced, v), true
		}
	}
	return "", false
}

// Prune deletes the records that are too old. To make room, those that replaced only
// the sandbox's own earlier work go first, so that a busy agent cannot push the
// user's files out. The newest record never goes for its size.
func (l *Log) Prune(keep Retention) (err error) {
	var total int64
	for _, r := range l.records {
		total += r.bytes
	}
	now := time.Now()
	for _, usersToo := range []bool{false, true} {
		if len(l.records) == 0 {
			break
		}
		newest := l.records[len(l.records)-1]
		l.records = slices.DeleteFunc(l.records, func(r *Record) bool {
			goes := now.Sub(r.time) > keep.Age || total > keep.Bytes && r != newest && (usersToo || r.onlySandboxes)
			if goes {
				total, err = total-r.bytes, errors.Join(err, r.remove())
			}
			return goes
		})
	}
	return err
}
