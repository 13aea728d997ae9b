package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/test/rig"
)

// copiedData makes ignored data in a sandbox: 10,000 files, or 200 MiB of one.
var copiedData = []struct{ name, script string }{
	{"files", `perl -e 'for $d (1..200) { mkdir $d; for (1..50) { open F, ">$d/$_.js"; print F "x" x 3000 } }'`},
	{"large", `head -c 10M /dev/urandom >/dev/shm/piece; cat $(yes /dev/shm/piece | head -n 20) >>../large; rm /dev/shm/piece`},
}

// diskBytes is what the state folder takes, apart from saved memory.
func diskBytes(u *rig.User) float64 {
	kib, _, _ := strings.Cut(u.Script(u.Home, "du -sk --exclude=memory --exclude=cohort.db* . 2>/dev/null || true"), "\t")
	n, err := strconv.ParseFloat(kib, 64)
	rig.Must(u.T, err)
	return n * 1024
}

// BenchmarkCopies snapshots and forks two sandboxes in turn. One has 10,000 files or 200 MiB, and the other ten times that.
func BenchmarkCopies(b *testing.B) {
	for _, backend := range []string{"container", "qemu"} {
		for _, data := range copiedData {
			b.Run(backend+"/"+data.name, func(b *testing.B) { benchmarkCopies(b, backend, data.script) })
		}
	}
}

func benchmarkCopies(b *testing.B, backend, fill string) {
	u := rig.NewUser(b)
	project := u.Project("app", ".gitignore", "node_modules\n", "cohort.toml", "[sandbox]\nmemory = \"2GiB\"\n")
	var longestPause time.Duration
	snapshot := func(name string) time.Duration {
		u.Sh(name, "date +%N >>edited")
		var taken struct {
			Pause time.Duration `json:"pause_ns"`
		}
		began := time.Now()
		u.JSON(&taken, "snapshot", name)
		longestPause = max(longestPause, taken.Pause)
		return time.Since(began)
	}
	fork := func(name string) time.Duration {
		u.Sh(name, "date +%N >>edited")
		defer u.Run("rm", "--yes", "twin")
		return timed(u, "cohort", "fork", name, "twin")()
	}
	var whole float64
	var first time.Duration
	for i, name := range []string{"small", "big"} {
		u.Run("up", project, "--name", name, "--backend", backend, "--yes")
		whole = -diskBytes(u)
		for step := range 1 + 9*i { // One command would outlast the rig's patience in an emulated guest.
			u.Sh(name, fmt.Sprintf("mkdir -p node_modules/%d; cd node_modules/%[1]d; %s; sync", step, fill))
		}
		whole += diskBytes(u)
		first = snapshot(name)
	}
	ms := inTurns(b,
		func() time.Duration { return snapshot("small") }, func() time.Duration { return snapshot("big") },
		func() time.Duration { return fork("small") }, func() time.Duration { return fork("big") })
	before := diskBytes(u)
	snapshot("big")
	between := diskBytes(u)
	u.Run("fork", "big", "twin")
	for unit, value := range map[string]float64{
		"snapshot-ms": ms[0], "snapshot-10x-ms": ms[1], "snapshot-10x/1x": ms[1] / ms[0],
		"fork-ms": ms[2], "fork-10x-ms": ms[3], "fork-10x/1x": ms[3] / ms[2],
		"snapshot-disk-%": 100 * (between - before) / whole, "fork-disk-%": 100 * (diskBytes(u) - between) / whole,
		"first-10x-ms": first.Seconds() * 1000, "longest-pause-ms": longestPause.Seconds() * 1000,
	} {
		b.ReportMetric(value, unit)
	}
	b.ReportMetric(timed(u, "cohort", "rm", "--yes", "big")().Seconds()*1000, "rm-10x-ms")
}

// BenchmarkTasks starts one task and eight, from a sandbox that has been set up. The memory is that of the tasks' VMs.
func BenchmarkTasks(b *testing.B) {
	for _, backend := range []string{"container", "qemu"} {
		b.Run(backend, func(b *testing.B) {
			s := newOwnAgentStory(b)
			s.Write(filepath.Join(s.project, "cohort.toml"), "agent = \"scripted\"\nsetup = [\"touch ~/prepared\"]\n[sandbox]\nmemory = \"1GiB\"\n")
			s.SetSecret("scripted", modelKey, "model.example.com")
			s.Run("up", s.project, "--backend", backend, "--yes")
			parent, megabytes := s.VMs(), map[string]float64{}
			tasks := func(count string) func() time.Duration {
				return func() time.Duration {
					began := time.Now()
					names := s.Run("task", s.project, "-n", count, "true")
					took := time.Since(began)
					megabytes[count] = proportionalMB(b, slices.DeleteFunc(s.VMs(), func(pid int) bool { return slices.Contains(parent, pid) }))
					for name := range strings.FieldsSeq(names) {
						s.Run("rm", "--yes", name)
					}
					return took
				}
			}
			ms := inTurns(b, tasks("1"), tasks("8"))
			b.ReportMetric(ms[0], "one-ms")
			b.ReportMetric(ms[1], "eight-ms")
			b.ReportMetric(ms[1]/ms[0], "eight/one")
			if backend == "qemu" {
				b.ReportMetric(megabytes["1"], "one-MB")
				b.ReportMetric(megabytes["8"]/megabytes["1"], "memory-eight/one")
			}
		})
	}
}

func proportionalMB(b *testing.B, pids []int) (total float64) {
	for _, pid := range pids {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		rig.Must(b, err)
		_, rest, _ := strings.Cut(string(rollup), "\nPss:")
		var kib float64
		_, err = fmt.Sscan(rest, &kib)
		rig.Must(b, err)
		total += kib * 1024 / 1e6
	}
	return total
}

// BenchmarkResume sets `cohort resume` and a first `exec` beside an `up` that finds no template.
func BenchmarkResume(b *testing.B) {
	u := rig.NewUser(b)
	project := u.Project("app", "cohort.toml", "[sandbox]\nmemory = \"1GiB\"\n")
	u.Run("up", project, "--backend", "qemu", "--yes")
	ms := inTurns(b, func() time.Duration {
		u.Run("suspend", "app")
		return timed(u, "cohort", "resume", "app")() + timed(u, "cohort", "exec", "app", "--", "true")()
	}, func() time.Duration {
		rig.Must(b, os.RemoveAll(filepath.Join(u.Home, "machines", "qemu", "templates")))
		defer u.Run("rm", "--yes", "cold")
		return timed(u, "cohort", "up", project, "--name", "cold", "--backend", "qemu", "--yes")()
	})
	b.ReportMetric(ms[0], "resume-ms")
	b.ReportMetric(ms[1], "cold-up-ms")
	b.ReportMetric(ms[0]/ms[1], "resume/cold")
}
