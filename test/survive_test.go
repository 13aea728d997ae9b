//go:build linux

package test

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"cohort/test/rig"
	"cohort/vm/jail/cgroup"
)

//go:embed testdata/hog.py
var hog string

const (
	// glutton takes 700 MiB at once.
	glutton     = `python3 -c 'x = b"x" * (700 << 20)'`
	memoryCause = "ran out of memory"
	memoryHint  = "Raise `memory` under [sandbox]"
	diskHint    = "raise `disk` under [sandbox]"
)

// besieged is a developer whose agent takes all that it can.
type besieged struct {
	*developer
	backend string
	edits   int
	// noReserve means that the disk is as release 0.1 made it.
	noReserve bool
}

func newBesieged(t *testing.T, backend, memory string) *besieged {
	if missing := cgroup.Place("test").Unenforced(); backend != "qemu" && len(missing) > 0 {
		t.Skipf("this user has no cgroup for %v", missing)
	}
	return &besieged{backend: backend, developer: newDeveloper(t, backend, "a", "0\n", "hog.py", hog, "cohort.toml", smallSandbox(memory, "256MiB"))}
}

func smallSandbox(memory, disk string) string {
	return fmt.Sprintf("[sandbox]\ncpus = 1\nmemory = %q\ndisk = %q\n", memory, disk)
}

func (s *besieged) configure(settings string) {
	s.Write(filepath.Join(s.dir, "cohort.toml"), settings)
	s.Run("trust", "--yes", s.dir)
}

// while checks that the work can be got out while hogs run, each in a pane. Those
// that start with sudo run without it where there is none.
func (s *besieged) while(hogs ...string) {
	s.T.Helper()
	s.edits++
	work := fmt.Sprint("work", s.edits)
	s.Sh("app", "echo "+work+" >a")
	for _, command := range hogs {
		if s.backend == "gvisor" || s.backend == "process" {
			command = strings.TrimPrefix(command, "sudo ")
		}
		pane := s.Run("pane", "new", "app", "--", "sh", "-c", "exec "+command)
		defer s.Run("pane", "kill", pane)
		s.WaitPane(pane, "held")
	}
	s.getsWorkOut("app", work)
	s.Run("apply", "--yes", "app")
	rig.Equal(s.T, "the host's file", s.onHost("cat a"), work)
	s.Run("snapshot", "app", work)
	if warnings := s.Try("fork", "app", "twin").Stderr; strings.Contains(warnings, "could not be written") && !s.noReserve {
		s.T.Errorf("the fork had no room for its name: %s", warnings)
	}
	rig.Equal(s.T, "the fork's file", s.Sh("twin", "cat a"), work)
	s.Run("rm", "--yes", "twin")
	rig.Equal(s.T, "the warnings of stop", s.Try("stop", "app"), rig.Result{})
}

func (s *besieged) getsWorkOut(sandbox, work string) {
	s.T.Helper()
	rig.Equal(s.T, "a command's output", s.Sh(sandbox, "cat a | cat"), work)
	pane := s.Run("pane", "new", sandbox, "--", "sh", "-c", "cat a | cat")
	s.WaitPane(pane, work)
	s.Run("pane", "kill", pane)
	rig.Contains(s.T, s.Run("diff", sandbox), "+"+work)
	copied := filepath.Join(s.T.TempDir(), "copied")
	s.Run("cp", sandbox+":a", copied)
	rig.Equal(s.T, "the copy", s.Script(s.Dir, "cat "+copied), work)
}

// survives is while, and a start afterwards.
func (s *besieged) survives(name string, hogs ...string) rig.Step {
	return rig.Step{Name: name, Run: func(t *testing.T) {
		s.while(hogs...)
		s.Run("resume", "app")
		rig.Equal(t, "the file after a start", s.Sh("app", "cat a"), fmt.Sprint("work", s.edits))
	}}
}

func (s *besieged) namesMemory(t *testing.T) {
	deck := s.Terminal(160, 30)
	defer deck.Close()
	pane := s.Run("pane", "new", "app")
	defer s.Run("pane", "kill", pane)
	deck.Line("cohort")
	deck.Wait("app")

	killed := s.Try("exec", "app", "--", "sh", "-c", "exec "+glutton)
	rig.Equal(t, "the status", killed.Status, 137)
	rig.Contains(t, killed.Stderr, memoryCause, memoryHint)
	deck.Wait(memoryCause)
	rig.Contains(t, s.Try("exec", "app", "--", "sh", "-c", glutton+"; true").Stderr, memoryHint)

	rig.Equal(t, "a plain kill", s.Try("exec", "app", "--", "sh", "-c", "kill -9 $$"), rig.Result{Status: 137})
	s.Run("pane", "send", pane, "sh -c 'kill -9 $$'; echo status$?", "Enter")
	if text := s.WaitPane(pane, "status137"); strings.Contains(text, memoryCause) {
		t.Errorf("a plain kill is put down to memory:\n%s", text)
	}
	s.Run("pane", "send", pane, glutton, "Enter")
	rig.Contains(t, s.WaitPane(pane, memoryHint), "Killed")
}

func (s *besieged) namesProcesses(t *testing.T) {
	const crowd = "import threading, time\nthreading.stack_size(32 << 10)\n" +
		"while True: threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()"
	rig.Contains(t, s.Try("exec", "app", "--", "python3", "-c", crowd).Stderr, "limit on processes and threads")
	pane := s.Run("pane", "new", "app", "--", "python3", "-c", crowd)
	defer s.Run("pane", "kill", pane)
	s.WaitPane(pane, "limit on processes and threads")
}

func (s *besieged) namesMemoryInSetUp(t *testing.T) {
	for _, key := range []string{"setup", "start"} {
		if key == "start" && s.backend == "qemu" {
			continue // It may take longer than a start is waited for.
		}
		project := s.Project(key, "cohort.toml", fmt.Sprintf("%s = [%q]\n%s", key, glutton, smallSandbox("256MiB", "256MiB")))
		rig.Contains(t, s.Try("run", "--yes", "--backend", s.backend, project, "--", "true").Stderr, key+": python3", memoryHint)
	}
}

func (s *besieged) keepsTime(t *testing.T) {
	isRight := func(seconds string) error {
		n, err := strconv.ParseInt(seconds, 10, 64)
		if off := time.Since(time.Unix(n, 0)).Abs(); err != nil || off > time.Minute {
			return fmt.Errorf("the guest's clock says %q, which is off by %v", seconds, off)
		}
		return nil
	}
	for _, wrong := range []string{"9 hours ago", "tomorrow"} {
		s.Sh("app", "sudo date -s '"+wrong+"'")
		rig.Must(t, isRight(s.Sh("app", "date +%s")))
	}
	// With no command from outside, it is the program's own output that gets the clock looked at.
	pane := s.Run("pane", "new", "app", "--", "sh", "-c",
		`t=$(date +%s); sudo date -s '9 hours ago'; until [ $(date +%s) -ge $t ]; do echo; sleep 0.2; done; echo "right $(date +%s)."`)
	defer s.Run("pane", "kill", pane)
	_, after, _ := strings.Cut(s.WaitPane(pane, "right "), "right ")
	seconds, _, _ := strings.Cut(after, ".")
	rig.Must(t, isRight(seconds))
}

// dropReserve leaves the disk as release 0.1 made it.
const dropReserve = `sudo sh -ec 'mkdir /run/disk; mount /dev/vda /run/disk; rm -r /run/disk/reserve; umount /run/disk; rmdir /run/disk
	echo 1310 >/sys/fs/ext4/vda/reserved_clusters'`

func (s *besieged) bootsWhenFull(t *testing.T) {
	s.edits++
	work := fmt.Sprint("work", s.edits)
	s.Sh("app", "echo "+work+" >a")
	full := s.Try("exec", "app", "--", "sudo", "sh", "-c", "fallocate -l 1G /var/big; cat /dev/zero >/var/rest")
	rig.Contains(t, full.Stderr, "disk is full", diskHint)
	s.Run("cp", filepath.Join(s.dir, "hog.py"), "app:/home/dev/")
	s.onHost("echo flowed >b")
	s.waitInGuest("b", "flowed")

	s.Sh("app", dropReserve+"; ! sudo sh -c 'cat /dev/zero >>/var/rest'")
	s.Run("stop", "app")
	rig.Equal(t, "the warnings of the start", s.Try("resume", "app"), rig.Result{})
	s.getsWorkOut("app", work)

	s.configure(smallSandbox("256MiB", "512MiB"))
	s.Run("stop", "app")
	s.Run("resume", "app")
	s.Sh("app", "fallocate -l 128M /tmp/fits; sudo rm /tmp/fits /var/big /var/rest")
}

func (s *besieged) copiesOnlyFiles(t *testing.T) {
	s.Sh("app", `mkdir /tmp/odd; cd /tmp/odd; mkfifo fifo; echo kept >file; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'`)
	dir := t.TempDir()
	rig.Must(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	s.Write(dir+"/file", "plain")
	for _, paths := range [][2]string{
		{"app:/dev/zero", dir + "/out"}, {"app:/tmp/odd/fifo", dir + "/out"}, {"app:/tmp/odd/socket", dir + "/out"}, {"app:/dev/stdin", dir + "/out"},
		{"app:a", dir + "/fifo"}, {dir + "/fifo", "app:/tmp/in"}, {"/dev/zero", "app:/tmp/in"}, {"/dev/stdin", "app:/tmp/in"},
		{dir + "/file", "app:/dev/null"}, {dir + "/file", "app:/tmp/odd/fifo"},
	} {
		result := s.Try("cp", paths[0], paths[1])
		refused(t, result, "cannot copy")
		if strings.Contains(result.Stderr, "stayed out") {
			t.Errorf("the cause is given twice: %s", result.Stderr)
		}
	}
	rig.Equal(t, "what is on the host", s.Script(dir, "ls"), "fifo\nfile")
	rig.Contains(t, s.Try("cp", "app:/tmp/odd", dir).Stderr, "stayed out", "odd/fifo", "odd/socket")
	rig.Contains(t, s.Try("cp", dir, "app:/tmp/in").Stderr, "stayed out", "fifo")

	s.Run("cp", "app:/proc/version", dir)
	rig.Equal(t, "the guest's /proc file", s.Script(dir, "cat version"), s.Sh("app", "cat /proc/version"))
	s.Run("cp", "/proc/version", "app:/tmp/version")
	version, err := os.ReadFile("/proc/version")
	rig.Must(t, err)
	rig.Equal(t, "the host's /proc file", s.Sh("app", "cat /tmp/version"), strings.TrimSpace(string(version)))
}

func TestAContainerSurvivesItsAgent(t *testing.T) {
	t.Parallel()
	s := newBesieged(t, "container", "512MiB")
	s.Steps(
		rig.Step{Name: "memory is named", Run: s.namesMemory},
		rig.Step{Name: "also in a set-up", Run: s.namesMemoryInSetUp},
		rig.Step{Name: "cp", Run: s.copiesOnlyFiles},
		s.survives("threads and terminals", "sudo python3 hog.py threads", "python3 hog.py terminals"),
	)
}

func TestGVisorSurvivesItsAgent(t *testing.T) {
	t.Parallel()
	s := newBesieged(t, "gvisor", "256MiB")
	s.Steps(rig.Step{Name: "memory is named", Run: s.namesMemory}, rig.Step{Name: "so are processes", Run: s.namesProcesses})
}

func TestAVMSurvivesItsAgent(t *testing.T) {
	t.Parallel()
	s := newBesieged(t, "qemu", "256MiB")
	s.Steps(
		rig.Step{Name: "memory is named", Run: s.namesMemory},
		rig.Step{Name: "the clock is put right", Run: s.keepsTime},
		rig.Step{Name: "a full disk boots", Run: s.bootsWhenFull},
	)
}
