//go:build linux

package soak

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cohort/test/rig"
)

var steady = flag.Duration("steady", 0, "how long TestSteady runs; histories and logs take 7 minutes to fill")

// A gauge is something of the daemon's that must level off.
type gauge struct {
	name  string
	slack float64 // what it may gain in the last quarter, besides 3%
	// swings is for memory, which jumps between two levels as garbage is made and given back.
	// Its median lands on either, so the lower level is taken, which a leak raises just as much.
	swings  bool
	samples []float64
}

// TestSteady keeps 12 sandboxes and 48 panes busy, with a deck attached.
func TestSteady(t *testing.T) {
	if *steady == 0 {
		t.Skip("`make soak` runs this")
	}
	h := newHost(t, *backend)
	var names []string
	for i := range 12 {
		name := fmt.Sprint("app", i)
		names = append(names, name)
		h.Run("up", "--yes", h.Project(name, "cohort.toml", h.settings))
		pause := "-pause=10s"
		if i < 3 { // These fill their logs, again and again.
			pause = "-pause=25ms"
		}
		h.Run("pane", "new", name, "--", "load", "-lines=5", pause)
		for range 3 {
			h.Run("pane", "new", name, "--", "load", "-lines=5")
		}
	}
	h.attach()

	gauges := []gauge{{name: "resident MiB", swings: true}, {name: "live heap MiB"}, {name: "goroutines"}, {name: "descriptors"}, {name: "threads", slack: 4}, {name: "database MiB"}}
	pid, pace := h.DaemonPID(), time.NewTicker(5*time.Second)
	defer pace.Stop()
	for round := range int(*steady / (5 * time.Second)) {
		h.churn(names[round%len(names)], round)
		<-pace.C
		for i, value := range h.measure(pid) {
			gauges[i].samples = append(gauges[i].samples, value)
		}
	}
	for _, g := range gauges {
		var levels []float64
		percentile := 50
		if g.swings {
			percentile = 10
		}
		for quarter := range 4 {
			sorted := slices.Sorted(slices.Values(g.samples[quarter*len(g.samples)/4 : (quarter+1)*len(g.samples)/4]))
			levels = append(levels, sorted[len(sorted)*percentile/100])
		}
		t.Logf("%-14s percentile %d by quarter %6.1f, peak %.1f", g.name, percentile, levels, slices.Max(g.samples))
		if levels[3] > levels[2]*1.03+g.slack {
			t.Errorf("%s still grows", g.name)
		}
	}
	t.Logf("%d requests arrived, all allowed", h.server.check(t))
	h.checkOwners(len(names), len(names))
	h.checkLog()
	h.checkNothingIsLeft()
}

// churn starts and ends one of each thing that could leak.
func (h *host) churn(name string, round int) {
	h.Write(filepath.Join(h.Dir, name, "edited"), fmt.Sprint(round))
	h.Run("exec", name, "--", "load", "-probe")
	h.Run("pane", "kill", h.Run("pane", "new", name, "--", "sleep", "9999"))
	switch round % 5 {
	case 0:
		h.Run("snapshot", name, "one")
		h.Run("snapshots", name, "--rm", "one", "--yes")
	case 1:
		h.killDeck()
		h.attach()
	case 2:
		h.Run("run", filepath.Join(h.Dir, name), "--", "true")
	}
}

func (h *host) measure(pid int) []float64 {
	var status struct {
		PID        int
		Goroutines float64
		Heap       float64 `json:"heap_bytes"`
	}
	h.JSON(&status, "daemon", "status")
	rig.Equal(h.T, "the daemon", status.PID, pid)
	count := func(folder string) float64 {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/%s", pid, folder))
		rig.Must(h.T, err)
		return float64(len(entries))
	}
	memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	rig.Must(h.T, err)
	var mapped, resident int
	_, err = fmt.Sscan(string(memory), &mapped, &resident)
	rig.Must(h.T, err)
	database, err := os.Stat(filepath.Join(h.Home, "cohort.db"))
	rig.Must(h.T, err)
	const mebibyte = 1 << 20
	return []float64{float64(resident*os.Getpagesize()) / mebibyte, status.Heap / mebibyte, status.Goroutines, count("fd"), count("task"), float64(database.Size()) / mebibyte}
}
