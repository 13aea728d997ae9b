//go:build linux && long

package test

import (
	"crypto/rand"
	"fmt"
	"os"
	"syscall"
	"testing"

	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/jail/cgroup"
)

// crumbs fills memory with processes that are each smaller than the guest.
const crumbs = `sh -c 'for _ in $(seq %d); do
	ready=$(dd if=/dev/zero bs=4M count=1 | { head -c 1; exec sleep 3600 >/dev/null; } & )
done 2>/dev/null; echo held; sleep 3600'`

func TestLongEveryTierSurvivesItsAgent(t *testing.T) {
	for _, backend := range []string{"process", "container", "gvisor", "qemu"} {
		t.Run(backend, func(t *testing.T) {
			s := newBesieged(t, backend, "256MiB")
			processes := "processes"
			count := 65 // a few more than fit, as each is slow to start once memory is full
			if backend == "qemu" {
				count, processes = 38, "zombies" // Live ones would fill its memory first.
			}
			steps := []rig.Step{
				{Name: "memory is named", Run: s.namesMemory},
				{Name: "also in a set-up", Run: s.namesMemoryInSetUp},
				{Name: "cp", Run: s.copiesOnlyFiles},
				s.survives("memory in crumbs", fmt.Sprintf(crumbs, count)),
				s.survives("folders in memory", "python3 hog.py blocks /dev/shm", "sudo python3 hog.py blocks /run"),
			}
			if backend != "gvisor" { // which has no limit on these but its ceiling
				steps = append(steps, s.survives("terminals, descriptors and empty files",
					"sudo python3 hog.py terminals", "python3 hog.py descriptors", "python3 hog.py inodes /dev/shm"))
			}
			if backend == "process" || backend == "container" { // where memory would run out first
				steps = append(steps, rig.Step{Name: "more memory", Run: func(*testing.T) {
					s.configure(smallSandbox("4GiB", "256MiB"))
					s.Run("stop", "app")
					s.Run("resume", "app")
				}})
			}
			s.Steps(append(steps,
				rig.Step{Name: "processes are named", Run: s.namesProcesses},
				s.survives("threads", "python3 hog.py threads", "sudo python3 hog.py threads"),
				s.survives("processes", "sudo python3 hog.py "+processes),
			)...)
		})
	}
}

func TestLongAVMSurvivesAFullDisk(t *testing.T) {
	s := newBesieged(t, "qemu", "256MiB")
	s.Steps(
		s.survives("blocks", "sudo python3 hog.py blocks /var"),
		rig.Step{Name: "room again", Run: func(*testing.T) { s.Sh("app", "sudo rm /var/hog*") }},
		rig.Step{Name: "most inodes go, which takes longer than a pane is waited for", Run: func(*testing.T) {
			s.Sh("app", `mkdir ~/many; cd ~/many; python3 -c 'import os; [os.mknod(str(n)) for n in range(os.statvfs(".").f_ffree - 500)]'`)
		}},
		s.survives("inodes", "sudo python3 hog.py inodes /var"),
		rig.Step{Name: "files still go in", Run: func(*testing.T) { s.Run("cp", s.dir, "app:/home/dev/"); s.Sh("app", "test -s ~/app/hog.py") }},
		rig.Step{Name: "both, with no reserve", Run: func(t *testing.T) {
			s.Sh("app", "echo last >a; "+dropReserve)
			s.noReserve = true
			s.while("sudo python3 hog.py inodes /var")
			s.Run("resume", "app")
			s.Sh("app", "echo last >a; ! sudo sh -c 'cat /dev/zero >>/var/hog-rest'")
			for range 2 {
				s.Run("stop", "app")
				s.Run("resume", "app")
			}
			s.getsWorkOut("app", "last")
		}},
	)
}

func TestLongTheEndOfAVMIsNamed(t *testing.T) {
	s := newBesieged(t, "qemu", "256MiB")
	endsBy := func(cause string, end func(vmm int)) rig.Step {
		return rig.Step{Name: cause, Run: func(t *testing.T) {
			end(s.VMs()[0])
			s.WaitState("app", "stopped")
			rig.Contains(t, s.Run("ls"), cause)
			s.Run("resume", "app")
		}}
	}
	steps := []rig.Step{
		endsBy("its kernel panicked: sysrq", func(int) {
			rig.Contains(t, s.Try("exec", "app", "--", "sudo", "sh", "-c", "echo c >/proc/sysrq-trigger").Stderr, "its kernel panicked")
		}),
		endsBy("a program in it restarted it", func(int) {
			s.Try("exec", "app", "--", "sudo", "python3", "-c", "import ctypes; ctypes.CDLL(None).reboot(0x1234567)")
		}),
		endsBy("SIGTERM", func(vmm int) { rig.Must(t, syscall.Kill(vmm, syscall.SIGTERM)) }),
		endsBy("SIGKILL", func(vmm int) { s.Kill(vmm) }),
	}
	if small := cgroup.Place("cohort-test-" + rand.Text()); os.Getuid() == 0 && len(small.Unenforced()) == 0 {
		steps = append(steps, endsBy("the host ran out of memory", func(vmm int) {
			t.Cleanup(func() { rig.Must(t, small.Remove()) })
			rig.Must(t, small.Create(vm.Resources{CPUs: 1}, true))
			rig.Must(t, small.Limit(".", 100, 16<<20))
			rig.Must(t, small.Add(vmm))
			s.Try("exec", "app", "--", "sh", "-c", glutton)
		}))
	}
	s.Steps(steps...)
}
