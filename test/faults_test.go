package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cohort/test/rig"
	"cohort/vm/fault"
)

// survivor is a sandbox whose shell and disk each hold a word: "old" in the
// snapshot "old", and "new" since. Whatever is cut short, the two must agree.
type survivor struct {
	*rig.User
	checks int
}

func newSurvivor(u *rig.User) *survivor {
	s := &survivor{User: u}
	u.Run("up", u.Project("app", "cohort.toml", "[sandbox]\nmemory = \"256MiB\"\ncpus = 1\n"), "--yes")
	u.Run("pane", "new", "app")
	s.set("old")
	u.Run("snapshot", "app", "old")
	s.set("new")
	return s
}

func (s *survivor) set(word string) {
	s.T.Helper()
	s.Run("pane", "send", s.Panes("app")[0], "word="+word+"; echo $word > file", "Enter")
	rig.Equal(s.T, "the word", s.word("app"), word)
}

// word returns what a sandbox's memory and disk hold, which resumes it if it must.
func (s *survivor) word(sandbox string) string {
	s.T.Helper()
	s.checks++
	pane := s.Panes(sandbox)[0]
	s.Run("pane", "send", pane, fmt.Sprintf(`echo "$word=$(<file) in check $((%d))."`, s.checks), "Enter")
	label := fmt.Sprintf(" in check %d.", s.checks)
	screen := s.WaitPane(pane, label)
	for _, word := range []string{"old", "new"} {
		if strings.Contains(screen, word+"="+word+label) {
			return word
		}
	}
	s.T.Fatalf("%s is neither whole old nor whole new:\n%s", sandbox, screen)
	return ""
}

func (s *survivor) labels(sandbox string) []string {
	_, labels := snapshotsOf(s.User, sandbox)
	return labels
}

// checkWhole finds that every sandbox works, and that every machine and VM has an owner.
func (s *survivor) checkWhole() {
	s.T.Helper()
	sandboxes := s.Sandboxes()
	owners := len(sandboxes)
	for name := range sandboxes {
		s.word(name)
		owners += len(s.labels(name))
	}
	awaitMachines(s.User, owners)
	rig.Equal(s.T, "VMs", len(s.VMs()), len(sandboxes))
}

// tidy goes back to one sandbox that says "new", and the snapshot "old".
func (s *survivor) tidy() {
	s.T.Helper()
	if _, forked := s.Sandboxes()["twin"]; forked {
		s.Run("rm", "--yes", "twin")
	}
	for _, label := range s.labels("app")[1:] {
		s.Run("snapshots", "app", "--rm", label, "--yes")
	}
	if s.word("app") == "old" {
		s.set("new")
	}
}

func TestKilledDaemon(t *testing.T) {
	t.Parallel()
	s := newSurvivor(rig.NewUser(t))
	var steps []rig.Step
	for _, c := range []struct {
		command []string
		points  []string
	}{
		{[]string{"snapshot", "app", "cut"}, []string{"machine-reserved", "vmm.copy.overlaid", "vmm.copy.paused", "vmm.copy.written", "copy-made", "snapshot-committed"}},
		{[]string{"restore", "app", "old"}, []string{"copy-made", "vmm.suspend.written", "suspend-saved", "snapshot-committed", "machine-replaced", "machine-removed", "vmm.start.invalidated"}},
		{[]string{"fork", "app", "twin"}, []string{"vmm.copy.paused", "fork-leased", "machine-replaced", "vmm.start.spawned"}},
		{[]string{"rm", "--yes", "twin"}, []string{"remove-committed", "vmm.remove.killed", "machine-removed"}},
	} {
		for _, point := range c.points {
			steps = append(steps, rig.Step{Name: c.command[0] + " at " + point, Run: func(t *testing.T) {
				if c.command[0] == "rm" {
					s.Run("fork", "app", "twin", "--from", "old")
					s.Run("snapshot", "twin", "own")
				}
				s.CrashAt(point, c.command...)
				s.checkWhole()
				if s.word("app") == "old" {
					rig.Equal(t, "the snapshots", s.labels("app"), []string{"old", "before-restore"})
				}
				s.tidy()
			}})
		}
	}
	s.Steps(steps...)
}

// userOnSmallDisk has a home on a file system of its own, and leave sets how much of that is free.
func userOnSmallDisk(t *testing.T) (u *rig.User, leave func(spare int64)) {
	if os.Getuid() != 0 {
		t.Skip("mounting a small file system takes root")
	}
	disk := t.TempDir()
	rig.Must(t, exec.Command("mount", "-t", "tmpfs", "-o", "size=3G", "tmpfs", disk).Run())
	t.Cleanup(func() { rig.Must(t, exec.Command("umount", "--lazy", disk).Run()) })
	u = rig.NewUser(t)
	u.MoveHome(disk)
	return u, func(spare int64) {
		rig.Eventually(u.T, func() error { // A sandbox may write between the two calls.
			var stats syscall.Statfs_t
			rig.Must(u.T, syscall.Statfs(disk, &stats))
			used := int64((stats.Blocks - stats.Bfree) * uint64(stats.Bsize))
			return exec.Command("mount", "-o", fmt.Sprintf("remount,size=%d", used+spare), disk).Run()
		})
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	u, leave := userOnSmallDisk(t)
	s := newSurvivor(u)

	var steps []rig.Step
	for _, spare := range []int64{0, 30 << 20} { // The first write fails, or one in the middle does.
		for _, command := range [][]string{{"snapshot", "app", "cut"}, {"restore", "app", "old"}, {"fork", "app", "twin"}, {"suspend", "app"}} {
			steps = append(steps, rig.Step{Name: fmt.Sprintf("%s with %d MiB", command[0], spare>>20), Run: func(t *testing.T) {
				leave(spare)
				result := s.Try(command...)
				leave(1 << 30)
				rig.Equal(t, "the exit status", result.Status, 1)
				rig.Contains(t, strings.ToLower(result.Stderr), "space")
				s.checkWhole()
				rig.Equal(t, "the word", s.word("app"), "new")
				rig.Equal(t, "the snapshots", s.labels("app"), []string{"old"})
			}})
		}
	}
	s.Steps(append(steps, rig.Step{Name: "rm makes room", Run: func(t *testing.T) {
		leave(0)
		s.Run("rm", "--yes", "app")
		s.checkWhole()
	}})...)
}

func TestACrashedBootIsTriedAgain(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, fault.Env+"=weak:boot")
	up := u.Try("up", u.Project("app", "notes.txt", "whole\n"), "--backend", "qemu")
	if strings.Contains(up.Stderr, "did not come up") && !strings.Contains(u.Run("doctor"), "emulated") {
		t.Skip("only an emulated guest gets another try")
	}
	rig.Equal(t, "the project's file", u.Sh("app", "cat notes.txt"), "whole")
	log, err := os.ReadFile(filepath.Join(u.Home, "run", "daemon.log"))
	rig.Must(t, err)
	rig.Contains(t, string(log), "booting again")
}
