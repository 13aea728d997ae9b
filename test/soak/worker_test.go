//go:build linux

package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A belief is the values that something may have. An acknowledged change leaves
// one; a change that failed adds its own to those there were.
type belief[T comparable] []T

func (b *belief[T]) change(acknowledged bool, to ...T) {
	if acknowledged {
		*b = nil
	}
	*b = slices.Concat(*b, to)
}

// A worker uses one sandbox, a command at a time, and remembers what it was promised.
type worker struct {
	*soak
	random  *rand.Rand
	name    string
	project string
	lease   string
	ticker  string // the pane that prints
	serial  int
	// unsettled means that a command has failed, whose work may go on or have stopped the sandbox.
	unsettled bool

	word      belief[string]            // in a file outside the workspace
	snapshots map[string]belief[string] // the word in each that must exist
	deleted   []string                  // snapshots that must not
	panes     map[string]bool           // whether each must exist or must not
	files     []string                  // on the host, and so in the sandbox
	cutOff    belief[bool]
	revoked   belief[bool]
	run       string // of the ticker; empty if that may have been restarted
	lastTick  int
}

func (s *soak) newWorker(name string) *worker {
	w := &worker{
		soak: s, random: rand.New(rand.NewPCG(s.random.Uint64(), 0)), name: name, files: []string{"first"},
		project:   s.Project(name, "cohort.toml", s.settings, "files/first", "first\n"),
		snapshots: map[string]belief[string]{}, panes: map[string]bool{}, cutOff: belief[bool]{false}, revoked: belief[bool]{false},
	}
	s.Run("up", "--yes", w.project)
	w.lease, w.ticker = s.Lease(name).ID, s.Run("pane", "new", name, "--", "load", "-pause=150ms")
	w.writeWord()
	return w
}

func (w *worker) next(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

// work does one thing at random, and reports whether that was acknowledged.
func (w *worker) work() bool {
	jobs := []func() bool{
		w.writeWord, w.writeWord, w.snapshot, w.snapshot, w.restore, w.deleteSnapshot, w.fork, w.edit, w.edit, w.apply,
		w.switchCutOff, w.switchLease, w.openPane, w.restart, w.throwAway,
	}
	return jobs[w.random.IntN(len(jobs))]()
}

func (w *worker) ok(args ...string) bool { return w.command(w, args...).Status == 0 }

func (w *worker) sh(script string) bool { return w.ok("exec", w.name, "--", "sh", "-ec", script) }

func (w *worker) writeWord() bool {
	word := w.next("word")
	ok := w.sh("echo " + word + " >/word.new; sync /word.new; mv /word.new /word; sync /")
	w.word.change(ok, word)
	return ok
}

func (w *worker) snapshot() bool {
	label := w.next("snapshot")
	ok := w.ok("snapshot", w.name, label)
	if ok {
		w.snapshots[label] = w.word
	}
	return ok
}

func (w *worker) anySnapshot() string {
	labels := slices.Sorted(maps.Keys(w.snapshots))
	return labels[w.random.IntN(len(labels))]
}

var undoHint = regexp.MustCompile(`To undo: cohort restore \S+ (\S+)`)

func (w *worker) restore() bool {
	if len(w.snapshots) == 0 {
		return w.snapshot()
	}
	return w.restoreTo(w.anySnapshot()).Status == 0
}

func (w *worker) restoreTo(label string) outcome {
	w.run = ""
	clear(w.panes)                                                           // A snapshot has its own.
	maps.DeleteFunc(w.snapshots, func(other string, _ belief[string]) bool { // These may be pruned.
		return other != label && strings.HasPrefix(other, "before-restore")
	})
	result := w.command(w, "restore", w.name, label)
	if result.Status == 0 {
		w.snapshots[undoHint.FindStringSubmatch(result.Stderr)[1]] = w.word
	}
	w.deleted = slices.DeleteFunc(w.deleted, func(label string) bool { return strings.HasPrefix(label, "before-restore") })
	w.word.change(result.Status == 0, w.snapshots[label]...)
	return result
}

func (w *worker) deleteSnapshot() bool {
	return len(w.snapshots) == 0 || w.delete(w.anySnapshot())
}

func (w *worker) delete(label string) bool {
	delete(w.snapshots, label)
	ok := w.ok("snapshots", w.name, "--rm", label, "--yes")
	if ok {
		w.deleted = append(w.deleted, label)
	}
	return ok
}

func (w *worker) fork() bool {
	fork := w.next(w.name + "-fork")
	if !w.ok("fork", w.name, fork) {
		return false
	}
	result := w.command(w, "exec", fork, "--", "cat", "/word")
	if word := strings.TrimSpace(result.Stdout); result.Status == 0 && !slices.Contains(w.word, word) {
		w.T.Errorf("%s has %q, not one of %q", fork, word, w.word)
	}
	return result.Status == 0 && w.ok("rm", "--yes", fork)
}

func (w *worker) edit() bool {
	file := w.next("edited")
	w.Write(filepath.Join(w.project, "files", file), file+"\n")
	w.files = append(w.files, file)
	return w.random.IntN(2) == 0 || w.ok("sync", w.name)
}

func (w *worker) apply() bool {
	file := w.next("applied")
	ok := w.sh(fmt.Sprintf("echo %s >/new; mv /new files/%[1]s; sync files/%[1]s files", file)) && w.ok("apply", "--yes", w.name, "files/"+file)
	if ok {
		w.files = append(w.files, file)
	}
	return ok
}

func (w *worker) switchCutOff() bool {
	return w.toggle(&w.cutOff, []string{"egress", "cut", w.name}, []string{"egress", "cut", w.name, "--undo"})
}

func (w *worker) switchLease() bool {
	return w.toggle(&w.revoked, []string{"lease", "revoke", w.lease}, []string{"lease", "renew", w.lease})
}

// toggle closes or opens one of the two bars to the sandbox's requests.
func (w *worker) toggle(bar *belief[bool], closing, opening []string) bool {
	closed := !slices.Contains(*bar, true)
	bar.change(false, closed)
	w.server.expect(w.name, w.maySend())
	ok := w.ok(map[bool][]string{true: closing, false: opening}[closed]...)
	bar.change(ok, closed)
	w.server.expect(w.name, w.maySend())
	return ok
}

func (w *worker) maySend() bool {
	return slices.Contains(w.cutOff, false) && slices.Contains(w.revoked, false)
}

func (w *worker) mustSend() bool {
	return !slices.Contains(w.cutOff, true) && !slices.Contains(w.revoked, true)
}

func (w *worker) openPane() bool {
	result := w.command(w, "pane", "new", w.name, "--", "sleep", "9999")
	id := strings.TrimSpace(result.Stdout)
	if !stored(result) {
		return false
	} else if w.random.IntN(2) == 0 {
		w.panes[id] = true
		return true
	}
	ok := stored(w.command(w, "pane", "kill", id))
	if ok {
		w.panes[id] = false
	}
	return ok
}

// stored is false for a command that worked, but warned that a crash would undo it.
func stored(result outcome) bool {
	return result.Status == 0 && !strings.Contains(result.Stderr, "Until it can be stored")
}

func (w *worker) restart() bool {
	if w.isVM() && w.random.IntN(2) == 0 {
		return w.ok("suspend", w.name) && w.ok("resume", w.name)
	}
	w.run = ""
	return w.ok("stop", w.name) && w.ok("resume", w.name)
}

func (w *worker) throwAway() bool { return w.ok("run", w.project, "--", "true") }
