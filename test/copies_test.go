package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/test/rig"
)

type listedSnapshot struct {
	Label     string
	Bytes     int64
	Frees     *int64
	Automatic bool
}

func snapshotsOf(u *rig.User, sandbox string) (snapshots []listedSnapshot, labels []string) {
	u.JSON(&snapshots, "snapshots", sandbox)
	for _, s := range snapshots {
		labels = append(labels, s.Label)
	}
	return snapshots, labels
}

func TestAutomaticSnapshotsArePruned(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app", "file", "first\n"), "--backend", "container")
	u.Run("snapshot", "app", "before-restore") // The user's own, whatever its label.
	for round := range 5 {
		u.Sh("app", fmt.Sprint("echo >file ", round))
		u.Run("restore", "app", "before-restore")
	}
	// The oldest is spared while it is the one that is restored.
	u.Run("restore", "app", "before-restore-2")
	rig.Equal(t, "the file", u.Sh("app", "cat file"), "0")
	rig.Contains(t, u.Try("reset", "app", "--yes").Stderr, "Deleted before-restore-2, as app keeps its 5 newest", "Deleted before-restore-3")
	rig.Contains(t, u.Try("restore", "app", "before-restore").Stderr, "cohort restore app before-restore-8")
	snapshots, labels := snapshotsOf(u, "app")
	rig.Equal(t, "the snapshots", strings.Join(labels, " "), "before-restore before-restore-5 before-restore-6 before-restore-7 before-reset before-restore-8")
	rig.Equal(t, "the first automatic one", slices.IndexFunc(snapshots, func(s listedSnapshot) bool { return s.Automatic }), 1)
	awaitMachines(u, 1+len(snapshots))
}

func TestSnapshotsSayWhatDeletingThemFrees(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app"), "--backend", "container")
	for _, step := range [][2]string{{"base", "true"}, {"large", "head -c 8M /dev/urandom >large"}, {"after", "rm large"}} {
		u.Sh("app", step[1])
		u.Run("snapshot", "app", step[0])
	}
	megabytes := func() (frees []int64) {
		snapshots, _ := snapshotsOf(u, "app")
		for _, s := range snapshots {
			frees = append(frees, *s.Frees>>20)
		}
		return frees
	}
	rig.Equal(t, "what each frees", megabytes(), []int64{0, 8, 0})
	rig.Contains(t, u.Run("snapshots", "app"), "FREES", "8.0 MiB  8.0 MiB")
	u.Run("fork", "app", "twin", "--from", "large")
	rig.Equal(t, "what each frees beside a fork", megabytes(), []int64{0, 0, 0})
}

// TestKilledDaemonInLayers cuts short each step of a container's copies. Every snapshot and sandbox stays what it was.
func TestKilledDaemonInLayers(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app"), "--backend", "container")
	// Each word replaces a file, a folder and a link, so that a merge has something of each kind to move.
	set := func(word string) {
		u.Sh("app", fmt.Sprintf("rm -rf folder link; mkdir -p folder kept; echo %s | tee folder/%[1]s >kept/word; ln kept/word link", word))
	}
	expect := func(sandbox, word string) {
		u.T.Helper()
		rig.Equal(u.T, "the files of "+sandbox, u.Sh(sandbox, "ls folder; cat folder/* link; test link -ef kept/word"), strings.Repeat("\n"+word, 3)[1:])
	}
	var steps []rig.Step
	for _, c := range []struct {
		command string
		points  []string
	}{
		{"snapshot app now", []string{"jail.copy.paused", "jail.copy.captured", "jail.copy.filled"}},
		{"fork app twin", []string{"jail.start.filled"}},
		{"snapshots app --rm old --yes", []string{"jail.remove.deleted", "jail.fold.decided", "jail.fold.moved"}},
		{"snapshots app --rm new --yes", []string{"jail.layer.emptied"}},
		{"snapshots app --rm old --yes", []string{"jail.shed.decided"}},
	} {
		for _, point := range c.points {
			steps = append(steps, rig.Step{Name: point, Run: func(t *testing.T) {
				for _, word := range []string{"old", "new"} {
					set(word)
					u.Run("snapshot", "app", word)
				}
				set("now")
				if point == "jail.shed.decided" { // which is for layers that are mounted
					u.Run("fork", "app", "twin")
				}
				u.CrashAt(point, strings.Fields(c.command)...)
				expect("app", "now")
				if _, forked := u.Sandboxes()["twin"]; forked {
					u.Run("resume", "twin")
					expect("twin", "now")
					u.Run("rm", "--yes", "twin")
				}
				_, labels := snapshotsOf(u, "app")
				for _, label := range labels {
					expect(u.Run("fork", "app", "check", "--from", label), label)
					u.Run("rm", "--yes", "check")
					u.Run("snapshots", "app", "--rm", label, "--yes")
				}
				u.Run("daemon", "stop") // which waits for what is deleted behind
				layers, err := os.ReadDir(filepath.Join(u.Home, "machines", "container", "layers"))
				rig.Must(t, err)
				rig.Equal(t, "the layers that are left", len(layers), 0)
			}})
		}
	}
	u.Steps(steps...)
}

// TestKilledDaemonInAFirstStart is for a back end whose forks take their files out of the layers.
func TestKilledDaemonInAFirstStart(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app", "file", "whole\n"), "--backend", "process")
	for _, fork := range []string{"moved", "copied"} {
		u.CrashAt("jail.start.filled", "fork", "app", fork)
		u.Run("fork", fork, fork+"-again")
		u.Run("resume", fork)
		rig.Equal(t, "the files", u.Sh(fork, "cat file")+u.Sh(fork+"-again", "cat file"), "wholewhole")
		u.Run("snapshot", "app", fork) // The next fork shares its layer.
	}
	u.Run("restore", "app", "moved")
	rig.Equal(t, "the file", u.Sh("app", "cat file"), "whole")
}
