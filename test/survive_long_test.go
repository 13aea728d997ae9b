//go:build linux && long

package test

import (
	"testing"

	"cohort/test/rig"
)

// crumbs fills memory with processes that are each smaller than the guest and than git.
const crumbs = `python3 -c '
import os, time
for _ in range(400):
    os.posix_spawn("/bin/sh", ["sh", "-c", "x=$(head -c 1000000 /dev/zero | tr \\\\0 x); read -r y </dev/tty"], os.environ)
    time.sleep(0.05)
'; echo held; sleep 3600`

func TestEveryTierSurvivesItsAgent(t *testing.T) {
	for _, backend := range []string{"process", "container", "gvisor", "qemu"} {
		t.Run(backend, func(t *testing.T) {
			s := newBesieged(t, backend, "256MiB")
			steps := []rig.Step{
				{Name: "memory is named", Run: s.namesMemory},
				{Name: "also in a set-up", Run: s.namesMemoryInSetUp},
				{Name: "cp", Run: s.copiesOnlyFiles},
				s.survives("memory in crumbs", crumbs),
				s.survives("folders in memory", "python3 hog.py blocks /dev/shm", "sudo python3 hog.py blocks /run", "python3 hog.py inodes /dev/shm"),
			}
			if backend != "gvisor" { // which has no limit on either but its memory
				steps = append(steps, s.survives("terminals and descriptors", "sudo python3 hog.py terminals", "python3 hog.py descriptors"))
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
				s.survives("processes", "sudo python3 hog.py processes"),
			)...)
		})
	}
}

func TestAVMSurvivesAFullDisk(t *testing.T) {
	s := newBesieged(t, "qemu", "256MiB")
	s.Steps(
		s.survives("blocks", "sudo python3 hog.py blocks /var"),
		rig.Step{Name: "room again", Run: func(*testing.T) { s.Sh("app", "sudo rm /var/hog*") }},
		s.survives("inodes", "sudo python3 hog.py inodes /var"),
		rig.Step{Name: "files still go in", Run: func(*testing.T) { s.Run("cp", s.dir, "app:/home/dev/"); s.Sh("app", "test -s ~/app/hog.py") }},
		rig.Step{Name: "both, with no reserve", Run: func(t *testing.T) {
			s.Sh("app", "echo last >a; "+dropReserve)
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
