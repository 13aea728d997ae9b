// Package record keeps what sandboxes were given, so that it can be replayed.
// Each has a file of JSON lines. A Recorder guards the files with one mutex, and
// starts no goroutines. A Typist belongs to one pane.
package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/vm/problem"
)

const (
	// MaxText is how much of one command's input, or of its output, is kept.
	MaxText = 256 << 10
	// Past maxSegment a file becomes the older half, in place of the one before.
	maxSegment = 8 << 20
	older      = ".old"
	newer      = ".jsonl"
)

// Kind says what an Entry is.
type Kind string

// The kinds of entry.
const (
	Snapshot Kind = "snapshot"
	Restore  Kind = "restore" // or a reset, with no label
	Command  Kind = "command"
	Prompt   Kind = "prompt"
	Open     Kind = "pane"
	Keys     Kind = "keys"
)

// An Entry is one thing that happened to a sandbox.
type Entry struct {
	Kind Kind      `json:"kind"`
	Time time.Time `json:"time"`
	// Label is a snapshot's, and Panes has those in it.
	Label string `json:"label,omitempty"`
	Panes []int  `json:"panes,omitempty"`

	Command  []string `json:"command,omitempty"`
	Prompt   string   `json:"prompt,omitempty"`
	Continue bool     `json:"continue,omitempty"`
	Pane     int      `json:"pane,omitempty"`
	Agent    bool     `json:"agent,omitempty"`
	// Input is a command's stdin, or one line of keys. Withheld says why it was left out.
	Input    []byte `json:"input,omitempty"`
	Withheld string `json:"withheld,omitempty"`

	Stdout string        `json:"stdout,omitempty"`
	Stderr string        `json:"stderr,omitempty"`
	Status int           `json:"status,omitempty"`
	Took   time.Duration `json:"took_ns,omitempty"`
	// Interrupted means that the command did not end by itself.
	Interrupted bool `json:"interrupted,omitempty"`
}

// A Recorder has the recordings in one folder, by sandbox.
type Recorder struct {
	dir string
	// active is read for every key, so it never waits for the disk.
	active sync.Map
	mu     sync.Mutex
}

// NewRecorder takes up the recordings that dir has.
func NewRecorder(dir string) *Recorder {
	r := &Recorder{dir: dir}
	files, _ := os.ReadDir(dir) // There is none before the first snapshot.
	for _, file := range files {
		r.active.Store(strings.TrimSuffix(file.Name(), filepath.Ext(file.Name())), true)
	}
	return r
}

// Begin starts to record a sandbox.
func (r *Recorder) Begin(sandbox string) { r.active.Store(sandbox, true) }

// Active reports whether a sandbox is being recorded.
func (r *Recorder) Active(sandbox string) bool {
	_, active := r.active.Load(sandbox)
	return active
}

// Sandboxes lists those that are being recorded.
func (r *Recorder) Sandboxes() (names []string) {
	for name := range r.active.Range {
		names = append(names, name.(string))
	}
	return names
}

// Forget ends a recording and deletes it.
func (r *Recorder) Forget(sandbox string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.forget(sandbox)
}

func (r *Recorder) forget(sandbox string) error {
	r.active.Delete(sandbox)
	return errors.Join(os.RemoveAll(r.path(sandbox, older)), os.RemoveAll(r.path(sandbox, newer)))
}

func (r *Recorder) path(sandbox, half string) string { return filepath.Join(r.dir, sandbox+half) }

// Add appends to a recording, if there is one. A recording with a gap would
// replay as something that never happened, so after an error it is dropped.
func (r *Recorder) Add(sandbox string, e Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.Active(sandbox) {
		return nil
	}
	if err := r.append(sandbox, e); err != nil {
		return errors.Join(problem.New("cannot record the input of %s: %w", sandbox, err).Hint("Its snapshots so far can no longer be replayed"), r.forget(sandbox))
	}
	return nil
}

func (r *Recorder) append(sandbox string, e Entry) error {
	line, err := json.Marshal(e)
	if err := errors.Join(err, os.MkdirAll(r.dir, 0o700)); err != nil {
		return err
	}
	path := r.path(sandbox, newer)
	if info, err := os.Stat(path); err == nil && info.Size() > maxSegment {
		if err := os.Rename(path, r.path(sandbox, older)); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// The newline comes first, so that an entry that a crash cut short spoils no other.
	_, err = file.Write(append([]byte{'\n'}, line...))
	return errors.Join(err, file.Close())
}

func (r *Recorder) read(sandbox string) (entries []Entry, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, half := range []string{older, newer} {
		data, err := os.ReadFile(r.path(sandbox, half))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range bytes.Lines(data) {
			var e Entry
			if json.Unmarshal(line, &e) == nil {
				entries = append(entries, e)
			}
		}
	}
	// An entry is written when its command ends, and belongs where that began.
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return entries, nil
}

// The errors of Since.
var (
	ErrNotRecorded = errors.New("nothing was recorded from that snapshot on")
	ErrAbandoned   = errors.New("a restore or a reset has since taken the sandbox to a state that does not come from that snapshot")
)

// A Tape is the way from a snapshot to the present. It starts with that snapshot.
type Tape []Entry

// Since returns what led from a snapshot to the present, without what a restore undid.
func (r *Recorder) Since(sandbox, label string) (Tape, error) {
	entries, err := r.read(sandbox)
	if err != nil {
		return nil, err
	}
	var way Tape
	ways := map[string]Tape{} // to each snapshot
	for _, e := range entries {
		if e.Kind == Restore {
			way = slices.Clip(ways[e.Label])
		}
		if way = append(way, e); e.Kind == Snapshot {
			ways[e.Label] = way
		}
	}
	start := len(ways[label]) - 1
	switch {
	case start < 0:
		return nil, ErrNotRecorded
	case start >= len(way) || !way[start].Time.Equal(ways[label][start].Time):
		return nil, ErrAbandoned
	}
	return way[start:], nil
}

// Inputs leaves out the snapshots and the restores.
func (t Tape) Inputs() []Entry {
	return slices.DeleteFunc(slices.Clone(t), func(e Entry) bool { return e.Kind == Snapshot || e.Kind == Restore })
}

// Covers reports whether an instant is after the snapshot, and was not undone.
func (t Tape) Covers(instant time.Time) bool {
	for i, e := range t {
		if instant.Before(e.Time) {
			return i > 0 && e.Kind != Restore
		}
	}
	return true
}
