package test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"cohort/test/rig"
)

func TestChangesOfAStoppedSandbox(t *testing.T) {
	t.Parallel()
	checkChangesAtRest(t, "container", "stop", "stopped")
}

func checkChangesAtRest(t *testing.T, backend, command, state string) {
	d := newDeveloper(t, backend, "a", "0\n", "b", "0\n", "cohort.toml", `start = ["echo boot >>~/boots"]`)
	d.Sh("app", "echo agent >a")
	d.Run(command, "app")
	d.onHost("echo host >b")
	rig.Contains(t, d.Run("diff", "app"), "+agent")
	d.Run("apply", "app", "--yes")
	rig.Equal(t, "the host's file", d.onHost("cat a"), "agent")
	rig.Contains(t, d.Try("sync", "app").Stderr, "Updated 1 file")
	rig.Equal(t, "the state afterwards", d.Sandboxes()["app"].State, state)

	d.Run("resume", "app")
	boots := map[string]string{"stopped": "2", "suspended": "1"}[state]
	rig.Equal(t, "the files, and how often start has run", d.Sh("app", "cat a b; wc -l <~/boots"), "agent\nhost\n"+boots)
	rig.Equal(t, "the changes", d.changed("app"), "[]")
}

// The sandbox has hashes from the copy, and a fork and the next boot find them on its disk.
func TestAnEditThatKeepsSizeAndTimeIsAChange(t *testing.T) {
	t.Parallel()
	d := newDeveloper(t, "container", manyFiles(1500)...)
	edit := func(sandbox, file string) {
		d.Sh(sandbox, "f="+file+"; touch -r $f /tmp/time; printf F 1<>$f; touch -r /tmp/time $f")
	}
	edit("app", "src/9/499.txt") // the last to be written
	rig.Equal(t, "right after up", d.changed("app"), "[{src/9/499.txt modified}]")
	d.Sh("app", "test -s /var/tmp/cohort-hashes")
	d.Run("fork", "app", "twin")
	edit("twin", "src/0/0.txt")
	rig.Equal(t, "in a fork", d.changed("twin"), "[{src/0/0.txt modified} {src/9/499.txt modified}]")
	edit("app", "src/0/1.txt")
	d.Run("stop", "app")
	rig.Equal(t, "after a boot", d.changed("app"), "[{src/0/1.txt modified} {src/9/499.txt modified}]")
}

func TestAProjectThatGoesAndComesBack(t *testing.T) {
	t.Parallel()
	d := newDeveloper(t, "container", "a", "0\n", "cohort.toml", "[env]\nWORD = \"first\"\n")
	d.Run("stop", "app")
	d.Script(d.Dir, "mv app away")
	d.Run("resume", "app")
	rig.Contains(t, d.Run("ls"), "the project is missing")
	rig.Equal(t, "the file and the setting", d.Sh("app", "cat a; echo $WORD"), "0\nfirst")
	d.Script(d.Dir, "mv away app")
	d.Run("sync", "app")
	d.onHost("echo 1 >a")
	d.waitInGuest("a", "1")

	if os.Getuid() != 0 {
		return
	}
	// No event tells of a mount.
	rig.Must(t, exec.Command("mount", "-t", "tmpfs", "none", d.dir).Run())
	unmount := sync.OnceFunc(func() { rig.Must(t, exec.Command("umount", "--lazy", d.dir).Run()) })
	defer unmount()
	d.waitUntil(func() string { return fmt.Sprint(strings.Contains(d.Run("ls"), "the project is missing")) }, "true")
	rig.Equal(t, "the file and the setting", d.Sh("app", "cat a; echo $WORD"), "1\nfirst")
	unmount()
	d.onHost("echo 2 >a")
	d.waitInGuest("a", "2")
}
