// Package rig drives the real binary as a user would: from a shell, and through
// a real tmux. Each test gets a home of its own, and nothing outlives the test.
package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/image"
	"cohort/vm/vmtest"
)

// Patience is how long any wait may take. An emulated VM on a busy machine is slow.
const Patience = 2 * time.Minute

// Cache is the image cache that all tests share.
func Cache(t testing.TB) string {
	t.Helper()
	dir, err := vmtest.CacheDir()
	Must(t, err)
	return dir
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// User is one person's machine: a home folder, projects in it, and a daemon.
type User struct {
	T    testing.TB
	Dir  string   // HOME
	Home string   // COHORT_HOME
	Env  []string // of every command; later entries win
	// Account, if set, is who the commands run as.
	Account *syscall.Credential

	bin string // the folder of this user's cohort
}

// NewUser makes an empty home. Its path has a space and non-ASCII in it and is
// too long for a unix socket, so every test covers those.
func NewUser(t testing.TB) *User {
	t.Helper()
	dir, err := os.MkdirTemp("", "cohort")
	Must(t, err)
	u := &User{T: t, bin: Bin(t), Dir: dir, Home: filepath.Join(dir, "état, "+strings.Repeat("long ", 20)+"home")}
	u.Env = []string{
		"PATH=" + Bin(t) + ":" + os.Getenv("PATH"),
		"HOME=" + u.Dir,
		"COHORT_HOME=" + u.Home,
		"COHORT_CACHE=" + Cache(t),
		"CLAUDE_CODE_MANAGED_SETTINGS_PATH=" + u.Dir, // in place of this machine's
		"LANG=C.UTF-8",
		"SHELL=/bin/sh",
		"TERM=xterm-256color",
		"GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(dir, raceReport),
	}
	t.Cleanup(u.cleanUp)
	return u
}

// NewOrdinaryUser is NewUser for somebody who is not root, whoever runs the tests.
func NewOrdinaryUser(t testing.TB) *User {
	t.Helper()
	u := NewUser(t)
	if os.Getuid() != 0 {
		return u
	}
	const nobody = 65534
	u.Account = &syscall.Credential{Uid: nobody, Gid: nobody}
	Must(t, os.Chown(u.Dir, nobody, nobody))
	u.OwnCache() // Root's is out of this user's sight.
	return u
}

// OwnCache gives the user a cache with only the default image, to pull into and prune.
func (u *User) OwnCache() {
	img, err := image.NewCache(Cache(u.T)).Default(u.T.Context(), func(vm.Step) {})
	Must(u.T, err)
	cache := filepath.Join(u.Dir, "cache")
	u.Write(filepath.Join(cache, "images", "README"), "")
	_, err = img.Link(filepath.Join(cache, "images", filepath.Base(img.Dir)))
	Must(u.T, err)
	u.Env = append(u.Env, "COHORT_CACHE="+cache)
}

// MoveHome puts COHORT_HOME elsewhere. Call it before the first command.
func (u *User) MoveHome(dir string) {
	u.Home = dir
	u.Env = append(u.Env, "COHORT_HOME="+dir)
}

// raceReport, a dot and a process id name a file of the race detector's.
const raceReport = ".race"

func (u *User) cleanUp() {
	if u.T.Failed() {
		log, _ := os.ReadFile(filepath.Join(u.Home, "run", "daemon.log"))
		u.T.Logf("the daemon's log:\n%s", log)
	}
	u.removeSandboxes()
	u.Try("daemon", "stop")
	for _, pid := range u.VMs() {
		u.T.Errorf("VM %d was left running", pid)
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	races, _ := filepath.Glob(filepath.Join(u.Dir, raceReport+".*"))
	for _, path := range races {
		report, _ := os.ReadFile(path)
		u.T.Errorf("cohort has a data race:\n%s", report)
	}
	if err := os.RemoveAll(u.Dir); err != nil {
		u.T.Error(err)
	}
}

func (u *User) removeSandboxes() {
	var sandboxes []struct{ Name string }
	_ = json.Unmarshal([]byte(u.Try("ls", "--json").Stdout), &sandboxes) // A test may have broken its home.
	for _, sandbox := range sandboxes {
		u.Try("rm", "--yes", sandbox.Name)
	}
}

// Project makes a folder in the user's home from pairs of file name and text.
func (u *User) Project(name string, files ...string) string {
	u.T.Helper()
	dir := filepath.Join(u.Dir, name)
	Must(u.T, os.MkdirAll(dir, 0o755))
	for i := 0; i < len(files); i += 2 {
		u.Write(filepath.Join(dir, files[i]), files[i+1])
	}
	return dir
}

// Write saves a file as editors do, by rename.
func (u *User) Write(path, text string) {
	u.T.Helper()
	Must(u.T, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(u.T, os.WriteFile(path+"~", []byte(text), 0o644))
	Must(u.T, os.Rename(path+"~", path))
	for ; u.Account != nil && strings.HasPrefix(path, u.Dir); path = filepath.Dir(path) {
		Must(u.T, os.Chown(path, int(u.Account.Uid), int(u.Account.Gid)))
	}
}

// Command prepares any program to run as this user, in the home folder.
func (u *User) Command(program string, args ...string) *exec.Cmd {
	if program == "cohort" {
		program = filepath.Join(u.bin, program)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*Patience)
	u.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = u.Dir, u.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.Account}
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Try runs cohort, which may fail.
func (u *User) Try(args ...string) Result { return u.Pipe("", args...) }

// Pipe runs cohort with stdin as its input. It may fail.
func (u *User) Pipe(stdin string, args ...string) Result {
	u.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.Command("cohort", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		Must(u.T, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs cohort, which must succeed, and returns its output without the space around it.
func (u *User) Run(args ...string) string {
	u.T.Helper()
	result := u.Try(args...)
	if result.Status != 0 {
		u.T.Fatalf("cohort %q exited with %d:\n%s%s", args, result.Status, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// Sh runs a shell script in a sandbox. It must succeed.
func (u *User) Sh(sandbox, script string) string {
	u.T.Helper()
	return u.Run("exec", sandbox, "--", "bash", "-ec", script)
}

// Script runs a shell script on the host, in dir. It must succeed.
func (u *User) Script(dir, script string) string {
	u.T.Helper()
	cmd := u.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.T.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// CrashAt runs cohort against a new daemon, which must die at the fault point.
func (u *User) CrashAt(point string, args ...string) {
	u.T.Helper()
	u.Run("daemon", "stop")
	doomed := *u
	doomed.Env = append(slices.Clone(u.Env), fault.Env+"="+point)
	if result := doomed.Try(args...); result.Status != 0 {
		Contains(u.T, result.Stderr, "lost the daemon")
		return
	}
	Eventually(u.T, func() error { // The point may lie in work that goes on behind.
		if u.Try("daemon", "status").Status == 0 {
			return errors.New("the daemon has not reached the point " + point)
		}
		return nil
	})
}

// JSON runs cohort with --json and decodes its output into result.
func (u *User) JSON(result any, args ...string) {
	u.T.Helper()
	Must(u.T, json.Unmarshal([]byte(u.Run(append(args, "--json")...)), result))
}

// Eventually waits until check returns nil, and fails with its last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	began, deadline := time.Now(), time.After(Patience)
	for err := check(); err != nil; err = check() {
		// Most checks start a process. A long wait must leave the CPU to what it waits for.
		pause := min(max(time.Since(began)/40, 50*time.Millisecond), time.Second)
		select {
		case <-deadline:
			t.Fatal(err)
		case <-time.After(pause):
		}
	}
}
