package workspace

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// foldingCouple has its project on a file system that ignores case as a Mac's disk does.
func foldingCouple(t *testing.T, script string) *couple {
	if os.Geteuid() != 0 {
		t.Skip("mounting a file system takes root")
	}
	top := fixture(t)
	dir := filepath.Join(top, "disk")
	sh(t, top, "mkdir disk store")
	// With no cache, a spelling that was looked up does not outlast its file.
	mount := exec.Command("rclone", "mount", "--config=", "--vfs-case-insensitive", "--attr-timeout=0", "--dir-cache-time=0", "store", "disk")
	mount.Dir = top
	var before syscall.Stat_t
	must(t, errors.Join(syscall.Stat(dir, &before), mount.Start()))
	t.Cleanup(func() {
		must(t, errors.Join(exec.Command("umount", "--lazy", dir).Run(), mount.Process.Kill()))
		_ = mount.Wait() // It was killed.
	})
	(&couple{t: t}).eventually("the mount", func() bool {
		var now syscall.Stat_t
		return syscall.Stat(dir, &now) == nil && now.Dev != before.Dev
	})
	return coupleIn(t, dir, script, ".")
}

func TestARenameThatChangesOnlyCaseLosesNothing(t *testing.T) {
	const before, rename = "mkdir Src; echo a >Button; echo b >Src/main", "mv Button x; mv x button; mv Src x; mv x src"
	after := tree{"button": "a", "src/main": "b"}
	t.Run("in the sandbox", func(t *testing.T) {
		s := foldingCouple(t, before)
		s.agent(rename)
		s.wantChanges("deleted Button", "deleted Src/main", "added button", "added src/main")
		if applied := s.applyAll(); applied.Files != 4 {
			t.Fatalf("got %+v", applied)
		}
		s.sync()
		s.want(s.host, after)
		s.want(s.guest, after)
	})
	t.Run("on the host", func(t *testing.T) {
		s := foldingCouple(t, before)
		s.follow()
		s.user(rename)
		s.waitFor(s.guest, after)
		s.wantChanges()
	})
}

func TestTwoSpellingsOfANameDoNotReplaceEachOther(t *testing.T) {
	s := foldingCouple(t, "mkdir src; echo a >README; echo b >src/main")
	s.agent("cp README readme; mkdir SRC; echo c >SRC/other; echo d >New; echo e >new")
	s.wantChanges("added New", "added SRC/other conflict", "added new", "added readme conflict")
	if applied := s.applyAll(); applied.Files != 1 || len(applied.Conflicts) != 2 || len(applied.Skipped) != 1 {
		t.Errorf("got %+v", applied)
	}
	s.settle(Theirs)
	s.sync()
	s.want(s.host, tree{"README": "a", "src/main": "b", "New": "d"})
	s.want(s.guest, tree{"README": "a", "src/main": "b", "New": "d", "new": "e", "readme": "a", "SRC/other": "c"})
}
