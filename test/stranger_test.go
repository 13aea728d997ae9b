package test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cohort/test/rig"
)

// TestAnotherUserReachesNothing gives the stranger every advantage: a home that all
// may enter, a daemon with no umask, and the name of every file.
func TestAnotherUserReachesNothing(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		t.Skip("playing two users takes root")
	}
	u := rig.NewUser(t)
	u.MoveHome(u.Project("home"))
	rig.Must(t, os.Chmod(u.Dir, 0o755))
	rig.Must(t, u.Command("sh", "-c", "umask 0; cohort ls").Run())
	u.SetSecret("github", githubSecret)
	for _, backend := range []string{"qemu", "container"} {
		u.Run("up", "--yes", "--backend", backend, u.Project(backend, "cohort.toml", "[sandbox]\nmemory = \"256MiB\"\ncpus = 1\n"))
		u.Sh(backend, "echo private >notes; chmod 777 . notes")
		u.Run("apply", "--yes", backend)
		u.Run("snapshot", backend, "one")
	}
	u.Run("egress", "allow", "qemu", "private.test")

	stranger := *u
	stranger.Account = &syscall.Credential{Uid: 54321, Gid: 54321}
	control := filepath.Join(u.Dir, "qemu", "cohort.toml")
	paths := []string{control}
	rig.Must(t, filepath.WalkDir(u.Home, func(path string, _ fs.DirEntry, _ error) error {
		if path != u.Home {
			paths = append(paths, path)
		}
		return nil
	}))
	for _, pid := range append(u.VMs(), u.DaemonPID()) {
		for _, door := range []string{"root", "cwd", "mem", "environ", "fd/*"} {
			found, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", pid, door))
			paths = append(paths, found...)
		}
	}
	list := strings.Join(paths, "\n") + "\n"
	rig.Contains(t, list, "/daemon.sock\n", "/secrets.json\n", "/cohort.db.spare\n", "/grants.toml\n", "/memory/state\n", "/disk\n", "/workspace/notes\n", "/mem\n")
	try := stranger.Command("sh", "-c", `while read -r path; do if test -r "$path" -o -w "$path"; then echo "$path"; fi; done`)
	try.Stdin = strings.NewReader(list)
	reached, err := try.Output()
	rig.Must(t, err)
	rig.Equal(t, "what the stranger can open", string(reached), control+"\n")

	for _, args := range [][]string{{"ls"}, {"daemon", "stop"}, {"daemon", "repair"}} {
		result := stranger.Try(args...)
		rig.Equal(t, "the status", result.Status, 1)
		rig.Contains(t, result.Stderr, "COHORT_HOME")
	}

	// With the modes lost too, each end still checks the other.
	socket := filepath.Join(u.Home, "run", "daemon.sock")
	rig.Must(t, os.Chmod(filepath.Dir(socket), 0o755))
	rig.Must(t, os.Chmod(socket, 0o777))
	rig.Contains(t, stranger.Try("ls").Stderr, "belongs to user 0")
	_ = stranger.Command("curl", "-s", "--unix-socket", socket, "http://daemon").Run() // It is hung up on.
	rig.Eventually(t, func() error {
		log, err := os.ReadFile(filepath.Join(u.Home, "run", "daemon.log"))
		if refused := strings.Count(string(log), "belongs to user 54321"); refused != 2 {
			return fmt.Errorf("the daemon has refused %d of 2 connections (%w)", refused, err)
		}
		return nil
	})
}
