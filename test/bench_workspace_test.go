package test

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"cohort/test/rig"
)

// manyFiles returns pairs of name and text, fifty to a folder.
func manyFiles(count int) (files []string) {
	for i := range count {
		files = append(files, fmt.Sprintf("src/%d/%d.txt", i/50, i), fmt.Sprintln("file", i))
	}
	return files
}

// BenchmarkLargeProject sets a new sandbox of 50,000 tracked files beside a clone, and
// its first diff beside git's status of the same edit in a checkout whose index is fresh.
func BenchmarkLargeProject(b *testing.B) {
	u := rig.NewUser(b)
	project := u.Project("app", manyFiles(50_000)...)
	u.Script(project, "git init -q -b main; git add -A; git -c gc.auto=0 -c user.name=A -c user.email=a@example.com commit -qm one; git gc -q; echo edit >>src/1/50.txt; git status")
	round := 0 // Nothing is deleted between rounds, as that slows the next files that ext4 makes.
	name := func(stem string) string { return fmt.Sprint(stem, round) }
	flushed := func(program string, args ...string) time.Duration {
		syscall.Sync() // Neither pays for what the other has written.
		return timed(u, program, args...)()
	}
	firstDiff := func(sandbox string) time.Duration {
		u.Sh(sandbox, "echo "+sandbox+" >>src/2/100.txt")
		began := time.Now()
		rig.Contains(b, u.Run("diff", sandbox), "+"+sandbox)
		return time.Since(began)
	}
	ms := inTurns(b,
		func() time.Duration { round++; return flushed("git", "clone", "--quiet", project, name("clone")) },
		func() time.Duration {
			return flushed("cohort", "up", project, "--name", name("app"), "--backend", "container", "--yes")
		},
		func() time.Duration { return firstDiff(name("app")) },
		timed(u, "git", "-C", project, "status"),
		func() time.Duration {
			u.Run("fork", name("app"), name("fork"))
			defer u.Run("stop", name("app"))
			defer u.Run("stop", name("fork"))
			return firstDiff(name("fork"))
		})
	for i, unit := range []string{"clone-ms", "up-ms", "diff-ms", "status-ms", "fork-diff-ms"} {
		b.ReportMetric(ms[i], unit)
	}
	b.ReportMetric(ms[1]/ms[0], "up/clone")
	b.ReportMetric(ms[2]/ms[3], "diff/status")
	b.ReportMetric(ms[4]/ms[3], "fork-diff/status")
}

// BenchmarkWorkspace shows what one edit costs in projects of two sizes, on a native tier.
func BenchmarkWorkspace(b *testing.B) {
	for _, count := range []int{5_000, 50_000} {
		b.Run(fmt.Sprint(count, "files"), func(b *testing.B) {
			d := newDeveloper(b, "container", manyFiles(count)...)
			d.Run("sync", "app")
			d.Run("diff", "app")
			b.Run("host edit to guest", func(b *testing.B) { d.benchmarkHostEdit(b, ":", ":") })
			b.Run("merged edit", func(b *testing.B) { d.benchmarkHostEdit(b, "echo agent >>src/0/0.txt", ":") })
			b.Run("edit after a commit", func(b *testing.B) { d.benchmarkHostEdit(b, ":", "git commit -qam saved") })
			b.Run("diff", func(b *testing.B) {
				d.Sh("app", "echo edit >> src/1/50.txt")
				for b.Loop() {
					rig.Contains(b, d.Run("diff", "app"), "+edit")
				}
			})
			b.Run("sync", func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					d.Write(filepath.Join(d.dir, "src/2/100.txt"), fmt.Sprintln(i))
					d.Run("sync", "app")
				}
			})
			b.Run("sync all", func(b *testing.B) {
				for b.Loop() {
					d.Run("sync", "app", "--all")
				}
			})
		})
	}
}

// benchmarkHostEdit times a save on the host until a program in the sandbox has said that it sees it.
// The agent's script runs once, and the user's before each save.
func (d *developer) benchmarkHostEdit(b *testing.B, agent, user string) {
	d.onHost("sed -i 1s/end/again/ src/0/0.txt")
	d.Run("sync", "app")
	watch := d.Command("cohort", "exec", "app", "--", "perl", "-e",
		`$|=1; while (1) { open F, "src/0/0.txt"; $now = <F>; print $now if $now ne $was; $was = $now; exit if $now eq "end\n"; select undef, undef, undef, 0.001 }`)
	output, err := watch.StdoutPipe()
	rig.Must(b, err)
	rig.Must(b, watch.Start())
	seen := bufio.NewScanner(output)
	save := func(text string) {
		rig.Must(b, os.WriteFile(filepath.Join(d.dir, "src/0/0.txt"), []byte(text+"\nand\nthe rest\n"), 0o644))
		for seen.Scan() && seen.Text() != text {
		}
		rig.Equal(b, "what the sandbox saw", seen.Text(), text)
	}
	save("start")
	d.Sh("app", agent)
	var worst time.Duration
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		d.onHost(user)
		b.StartTimer()
		start := time.Now()
		save(fmt.Sprint(i))
		worst = max(worst, time.Since(start))
	}
	b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
	save("end")
	rig.Must(b, watch.Wait())
}
