//go:build linux

package soak

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cohort/test/rig"
)

// keptSnapshots is how many a sandbox takes into the next round.
const keptSnapshots = 2

// verify holds the product to all that it has acknowledged, and tidies up for the next round.
func (s *soak) verify() {
	sandboxes := s.Sandboxes()
	for name := range sandboxes {
		if strings.Contains(name, "-fork") {
			// One that was never finished may vanish by itself. What stays is found below.
			s.Try("rm", "--yes", name)
		}
	}
	machines := len(s.workers)
	for _, w := range s.workers {
		if w.unsettled || sandboxes[w.name].State != "running" {
			s.Run("resume", w.name)
		}
		w.unsettled = false
		w.verifySnapshots()
		w.verifyFiles()
		w.verifyPanes()
		machines += len(w.snapshots)
	}
	s.server.check(s.T)
	s.checkOwners(len(s.workers), machines)
}

func (w *worker) verifySnapshots() {
	var listed []struct{ Label string }
	w.JSON(&listed, "snapshots", w.name)
	missing := maps.Clone(w.snapshots)
	for i, snapshot := range listed {
		if slices.Contains(w.deleted, snapshot.Label) {
			w.T.Fatalf("the deleted snapshot %s of %s is back", snapshot.Label, w.name)
		}
		delete(missing, snapshot.Label)
		if w.snapshots[snapshot.Label] == nil || i < len(listed)-keptSnapshots {
			w.delete(snapshot.Label)
		}
	}
	rig.Equal(w.T, "the lost snapshots of "+w.name, slices.Collect(maps.Keys(missing)), nil)
}

func (w *worker) verifyFiles() {
	for _, file := range w.files {
		text, err := os.ReadFile(filepath.Join(w.project, "files", file))
		rig.Must(w.T, err)
		rig.Equal(w.T, "the host's file", string(text), file+"\n")
	}
	rig.Eventually(w.T, func() error { // The host's edits take a moment.
		lines := strings.Split(w.Run("exec", w.name, "--", "sh", "-ec", "cat /word; load -probe; cat files/*"), "\n")
		if !slices.Contains(w.word, lines[0]) {
			w.T.Fatalf("%s has %q, not one of %q", w.name, lines[0], w.word)
		}
		if sent := lines[1] == "200"; sent && !w.maySend() || !sent && w.mustSend() {
			w.T.Fatalf("a request of %s got %s, with cut off %v and revoked %v", w.name, lines[1], w.cutOff, w.revoked)
		}
		for _, file := range w.files {
			if !slices.Contains(lines[2:], file) {
				return fmt.Errorf("the file %s never reached %s", file, w.name)
			}
		}
		return nil
	})
}

var tick = regexp.MustCompile(`tick (\w+) (\d+)\.`)

func (w *worker) verifyPanes() {
	open := w.Panes(w.name)
	for id, wanted := range w.panes {
		rig.Equal(w.T, fmt.Sprintf("whether %s has pane %s", w.name, id), slices.Contains(open, id), wanted)
	}
	for _, id := range open {
		if id != w.ticker {
			w.Run("pane", "kill", id)
			w.panes[id] = false
		}
	}

	var before string
	rig.Eventually(w.T, func() error {
		run, last := w.readTicks()
		if w.run != "" && (run != w.run || last < w.lastTick) {
			w.T.Fatalf("the pane of %s was at %s %d, and is now at %s %d", w.name, w.run, w.lastTick, run, last)
		}
		// After a restart, only a line that is seen to arrive is surely of the new run.
		now := fmt.Sprint(run, last)
		if run == "" || w.run == "" && (before == "" || before == now) || w.run != "" && last == w.lastTick {
			before = now
			return fmt.Errorf("the pane of %s stands still at %s %d:\n%s", w.name, run, last, w.Run("pane", "capture", w.ticker))
		}
		w.run, w.lastTick = run, last
		return nil
	})
}

// readTicks finds no line of a run missing or doubled, and returns the last.
func (w *worker) readTicks() (run string, last int) {
	for _, line := range tick.FindAllStringSubmatch(w.Run("pane", "capture", w.ticker, "--history"), -1) {
		n, err := strconv.Atoi(line[2])
		rig.Must(w.T, err)
		if line[1] == run && n != last+1 {
			w.T.Fatalf("in the pane of %s, line %d follows line %d", w.name, n, last)
		}
		run, last = line[1], n
	}
	return run, last
}
