//go:build linux

package hostproc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/vm/hostfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestAProcessIsMoreThanItsPID(t *testing.T) {
	program := filepath.Join(t.TempDir(), "a) b) c") // a name that looks like the end of a name
	check(os.WriteFile(program, must(os.ReadFile("/bin/sh")), 0o700))
	cmd := &exec.Cmd{Path: program, Args: []string{"sh"}}
	defer must(cmd.StdinPipe()).Close()
	check(cmd.Start())
	p := must(Identify(cmd.Process.Pid))

	later, rebooted := p, p
	later.Start++
	rebooted.BootID = "another"
	for _, stranger := range []Process{later, rebooted, {}} {
		check(stranger.Kill())
	}
	if p.WaitFor(50 * time.Millisecond) {
		t.Fatal("it was killed in another's name")
	}
	check(p.Kill())
	if hostfs.Exists(fmt.Sprint("/proc/", p.PID)) {
		t.Error("it is still there, or a zombie")
	}
}

func TestTheDrainKeepsTheEndOfAFlood(t *testing.T) {
	dir := t.TempDir()
	drain, w, err := StartDrain(dir, nil)
	check(err)
	must(w.WriteString(strings.Repeat("flood\n", consoleBytes) + "the end\n"))
	if w.Close(); !drain.WaitFor(2 * time.Minute) {
		t.Fatal("it outlives its input")
	}
	size := 0
	for _, path := range hostfs.Children(dir) {
		size += len(must(os.ReadFile(path)))
	}
	if console := ReadConsole(dir); size > 64<<10 || !strings.HasSuffix(console, "flood\nthe end") {
		t.Errorf("the console takes %d bytes, and ends in %q", size, console)
	}
}

func TestTheDrainKeepsReadingWhenItCannotWrite(t *testing.T) {
	dir := t.TempDir()
	check(os.Mkdir(filepath.Join(dir, consoleFile), 0o700))
	drain, w, err := StartDrain(dir, nil)
	check(err)
	must(w.Write(make([]byte, 1<<20)))
	if w.Close(); !drain.WaitFor(time.Minute) {
		t.Error("it outlives its input")
	}
}
