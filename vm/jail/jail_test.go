//go:build linux

package jail_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/container"
	"cohort/vm/guest/reserve"
	"cohort/vm/jail"
	"cohort/vm/jail/cgroup"
	"cohort/vm/jail/tree"
	"cohort/vm/problem"
	"cohort/vm/process"
	"cohort/vm/vmtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, s *vmtest.Sandbox, script, want string) {
	t.Helper()
	if got := s.Shell(script); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

// run is what the tests read of a machine's run.json.
type run struct {
	First, Drain struct{ PID int }
	Cgroup       cgroup.Group
}

func readRun(t *testing.T, o jail.Options, s *vmtest.Sandbox) (r run) {
	data, err := os.ReadFile(filepath.Join(o.Dir, "machines", string(s.ID()), "run", "run.json"))
	must(t, err)
	must(t, json.Unmarshal(data, &r))
	return r
}

// processes returns the status of each process in first's user namespace or below it.
func processes(first int) (statuses map[string]string) {
	statuses = map[string]string{}
	var visit func(pid string)
	visit = func(pid string) {
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		statuses[pid] = string(status)
		lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			for _, child := range strings.Fields(string(children)) {
				visit(child)
			}
		}
	}
	visit(fmt.Sprint(first))
	return statuses
}

func TestEveryTier(t *testing.T) {
	options := vmtest.JailOptions(t)
	for _, backend := range []*jail.Backend{process.New(options), container.New(options), container.NewGVisor(options)} {
		t.Run(backend.Name(), func(t *testing.T) {
			// A descriptor that is open across exec, as a daemon may inherit one.
			stray, err := syscall.Open(os.DevNull, syscall.O_RDONLY, 0)
			must(t, err)
			defer syscall.Close(stray)
			s := vmtest.Boot(t, backend, vmtest.Small)
			r := readRun(t, options, s)
			checkWalls(t, s)
			checkLimits(t, s, r)

			s.Shell("setsid sleep 1000 >/dev/null 2>&1 &")
			running := processes(r.First.PID)
			if len(running) < 2 {
				t.Errorf("found only %d of its processes", len(running))
			}
			for pid, status := range running {
				if strings.Contains(status, "\nUid:\t0\t") || strings.Contains(status, "\nGid:\t0\t") {
					t.Errorf("process %s is the host's root:\n%s", pid, status)
				}
			}
			must(t, backend.Remove(t.Context(), s.ID()))
			left := []string{filepath.Join(options.Dir, "machines", string(s.ID())), fmt.Sprint("/proc/", r.Drain.PID)}
			for pid := range running {
				left = append(left, "/proc/"+pid)
			}
			for _, folder := range r.Cgroup.Folders {
				left = append(left, folder)
			}
			for _, path := range left {
				if _, err := os.Stat(path); err == nil {
					t.Errorf("%s is left", path)
				}
			}
			if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), string(s.ID())) {
				t.Errorf("a mount is left:\n%s", mounts)
			}
		})
	}
}

func checkWalls(t *testing.T, s *vmtest.Sandbox) {
	home, err := os.UserHomeDir()
	must(t, err)
	note, err := os.CreateTemp(home, ".cohort-test")
	must(t, err)
	defer os.Remove(note.Name())
	must(t, note.Close())
	server, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	defer server.Close()

	expect(t, s, "test -e '"+note.Name()+"' || echo hidden", "hidden")
	expect(t, s, fmt.Sprintf("bash -c ': </dev/tcp/127.0.0.1/%d' 2>&1 | grep -om1 refused", server.Addr().(*net.TCPAddr).Port), "refused")
	expect(t, s, "bash -c 'exec 3<>/dev/tcp/203.0.113.7/80; head -n 1 <&3'", "203.0.113.7:80")
	expect(t, s, "grep -o '[a-z0-9]*:' /proc/net/dev | grep -v '^lo:' | grep -c '^e' || true", "0")
	expect(t, s, "mount -t tmpfs none /tmp 2>/dev/null || echo refused", "refused")
	expect(t, s, "ls /proc/self/fd", "0\n1\n2\n3")
	if s.Machine().Isolation().Tier < vm.TierUserspace {
		expect(t, s, "grep ^Seccomp: /proc/self/status; unshare --user true 2>/dev/null || echo refused", "Seccomp:\t2\nrefused")
	}
}

func checkLimits(t *testing.T, s *vmtest.Sandbox, r run) {
	if missing := r.Cgroup.Unenforced(); len(missing) > 0 {
		if warnings := strings.Join(s.Warnings(), "\n"); !strings.Contains(warnings, "no limit on "+missing[0]) {
			t.Errorf("%q are not limited, and the warnings are %q", missing, warnings)
		}
		return
	}
	member, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", r.First.PID))
	must(t, err)
	tasks := cgroup.MaxTasks + 4*reserve.TaskStep
	if s.Machine().Isolation().Tier == vm.TierUserspace {
		tasks = 16 * reserve.MaxWatchedTasks
	}
	for controller, want := range map[string]any{"cpu": 100_000, "memory": cgroup.Ceiling(vmtest.Small.MemoryBytes), "pids": tasks} {
		folder, limit := r.Cgroup.Folders[controller], []byte(nil)
		for _, file := range []string{".max", ".cfs_quota_us", ".limit_in_bytes"} {
			data, _ := os.ReadFile(filepath.Join(folder, controller+file))
			limit = append(limit, data...)
		}
		if !strings.HasPrefix(string(limit), fmt.Sprint(want)) || strings.Count(string(member), filepath.Base(folder)) != map[bool]int{true: 1, false: 3}[r.Cgroup.Unified] {
			t.Errorf("%s: the limit is %q, and the machine is in:\n%s", controller, limit, member)
		}
	}
	expect(t, s, "head -c 1G /dev/zero | tail -n 1 >/dev/null 2>&1 || echo $?", "137")
}

func TestAHostileDiskIsCopiedAndRemovedSafely(t *testing.T) {
	options := vmtest.JailOptions(t)
	backend := container.New(options)
	s := vmtest.Boot(t, backend, vmtest.Small)
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/canary", []byte("alive"), 0o666))
	s.Shell(`ln -s ` + outside + ` link; ln -s ../../../../.. up; mkfifo fifo
		mkdir closed; echo secret >closed/file; chown -R 4242:4243 closed; chmod 0 closed
		cp /bin/true setuid; chmod 6755 setuid; ln setuid /workspace/twin; truncate -s 100G sparse
		python3 -c 'import os; os.setxattr("setuid", "user.note", b"kept")'; touch -d 2001-02-03 setuid "$(printf 'odd\n\377')"
		rm /usr/bin/vim.basic; rm -r /usr/share/vim; mkdir /usr/share/vim; echo gone >/tmp/scratch`)
	const list = `find . -printf '%p %y %m %U:%G %l %TY' ! -type d -printf ' %n' , -printf '\n' | sort | cat -v; cat closed/file; stat -c %s sparse
		python3 -c 'import os; print(os.getxattr("twin", "user.note"))'; ls -A /usr/share/vim; test -e /usr/bin/vim.basic || echo deleted`
	fork, copied := s.Fork()
	expect(t, fork, list, s.Shell(list))
	expect(t, fork, "ls /tmp", "")
	if copied.Bytes > 10<<20 || copied.HasMemory {
		t.Errorf("copy: %+v", copied)
	}

	const dig = `python3 -c 'import os
for _ in range(%d): os.mkdir("%s"); os.chdir("%[2]s")'`
	s.Shell(fmt.Sprintf(dig, tree.MaxDepth-1, strings.Repeat("long", 20))) // /workspace is the first
	fork, _ = s.Fork()
	expect(t, fork, "find long* | wc -l", fmt.Sprint(tree.MaxDepth-1))

	s.Shell(fmt.Sprintf(dig, 3000, "d"))
	failed := vm.NewID()
	if _, err := backend.Copy(t.Context(), s.ID(), failed); err == nil || !strings.Contains(problem.Text(err), "nest more than") {
		t.Errorf("copying too deep a tree: %v", err)
	}
	expect(t, s, "echo runs on", "runs on")
	must(t, backend.Remove(t.Context(), failed))
	must(t, backend.Remove(t.Context(), s.ID()))
	if data, err := os.ReadFile(outside + "/canary"); string(data) != "alive" {
		t.Errorf("the canary: %q, %v", data, err)
	}
}

func TestACopyIsOfOneInstant(t *testing.T) {
	s := vmtest.Boot(t, container.New(vmtest.JailOptions(t)), vmtest.Small)
	// Two counters that are never more than one apart, at both ends of a long copy.
	s.Shell(`mkdir many; (cd many; seq 2000 | xargs touch); : >/first; : >/workspace/many/second
		setsid sh -c 'while :; do echo >>/first; echo >>/workspace/many/second; done' >/dev/null 2>&1 &`)
	fork, _ := s.Fork()
	expect(t, fork, `apart=$(($(wc -c </first) - $(wc -c <many/second))); test -s /first && test $apart = 0 -o $apart = 1 && echo together || echo $apart`, "together")
	s.Shell(`size=$(wc -c </first); while test $(wc -c </first) = $size; do :; done`)
}
