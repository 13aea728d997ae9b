package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/test/rig"
)

var nativeTiers = []string{"process", "container", "gvisor"}

// inTurns runs the contenders one after another in each round, so that a change in
// the host's load falls on all alike, and returns each one's median in milliseconds.
func inTurns(b *testing.B, contenders ...func() time.Duration) (medians []float64) {
	times := make([][]time.Duration, len(contenders))
	for _, warmUp := range contenders {
		warmUp()
	}
	for b.Loop() {
		for i, contender := range contenders {
			times[i] = append(times[i], contender())
		}
	}
	for _, all := range times {
		slices.Sort(all)
		medians = append(medians, all[len(all)/2].Seconds()*1000)
	}
	b.ReportMetric(0, "ns/op")
	return medians
}

func output(u *rig.User, program string, args ...string) string {
	cmd := u.Command(program, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		u.T.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func timed(u *rig.User, program string, args ...string) func() time.Duration {
	return func() time.Duration {
		began := time.Now()
		output(u, program, args...)
		return time.Since(began)
	}
}

// installSRT returns the path of Anthropic's sandbox runtime, which it keeps in the cache.
func installSRT(b *testing.B) string {
	dir := filepath.Join(rig.Cache(b), "peers", "srt")
	program := filepath.Join(dir, "node_modules", ".bin", "srt")
	if _, err := os.Stat(program); err != nil {
		if out, err := exec.Command("npm", "install", "--ignore-scripts", "--prefix", dir, "@anthropic-ai/sandbox-runtime").CombinedOutput(); err != nil {
			b.Fatalf("npm install: %v\n%s", err, out)
		}
	}
	return program
}

// BenchmarkTierRun is the whole life of a throw-away sandbox, with a warm daemon.
func BenchmarkTierRun(b *testing.B) {
	srt := installSRT(b)
	runsc := []string{"--network=none", "--ignore-cgroups", "do", "true"} // its quickest form
	if os.Geteuid() != 0 {
		runsc = append([]string{"--rootless"}, runsc...)
	}
	for _, backend := range nativeTiers {
		b.Run(backend, func(b *testing.B) {
			u := rig.NewUser(b)
			project := u.Project("job", "README", "a project\n")
			output(u, "git", "init", "--quiet", project)
			ms := inTurns(b, timed(u, "cohort", "run", project, "--backend", backend, "--", "true"), timed(u, srt, "true"), timed(u, "runsc", runsc...))
			b.ReportMetric(ms[0], "cohort-ms")
			b.ReportMetric(ms[1], "srt-ms")
			b.ReportMetric(ms[2], "runsc-ms")
			b.ReportMetric(ms[0]/ms[1], "cohort/srt")
			b.ReportMetric(ms[0]/ms[2], "cohort/runsc")
		})
	}
}

// BenchmarkTierStart is `cohort resume` of a stopped sandbox.
func BenchmarkTierStart(b *testing.B) {
	for _, backend := range nativeTiers {
		b.Run(backend, func(b *testing.B) {
			u := rig.NewUser(b)
			name := u.Run("up", u.Project("job"), "--backend", backend)
			ms := inTurns(b, func() time.Duration {
				u.Run("stop", name)
				return timed(u, "cohort", "resume", name)()
			})
			b.ReportMetric(ms[0], "start-ms")
		})
	}
}

// jobs is one static program, so that the host and the sandbox run the same code.
// It prints how many nanoseconds its job took.
const jobs = `package main

import ("crypto/sha512"; "fmt"; "os"; "time")

func main() {
	began, block := time.Now(), make([]byte, 1<<20)
	for i := range 500 {
		if os.Args[1] == "cpu" {
			block[i] = sha512.Sum512(block)[0]
		} else if os.WriteFile("file", block[:4096], 0o644) != nil || os.Remove("file") != nil {
			os.Exit(1)
		}
	}
	fmt.Println(time.Since(began).Nanoseconds())
}
`

// BenchmarkTierOverhead runs a job that only computes, and one that only makes and
// removes files, in each tier and on the host.
func BenchmarkTierOverhead(b *testing.B) {
	for _, backend := range nativeTiers {
		for _, job := range []string{"cpu", "files"} {
			b.Run(backend+"/"+job, func(b *testing.B) {
				u := rig.NewUser(b)
				project := u.Project("job", "jobs.go", jobs)
				build := exec.Command("go", "build", "jobs.go")
				build.Dir, build.Env = project, append(os.Environ(), "CGO_ENABLED=0")
				rig.Must(b, build.Run())
				name := u.Run("up", project, "--backend", backend)
				reported := func(program string, args ...string) func() time.Duration {
					return func() time.Duration {
						ns, err := strconv.Atoi(output(u, program, args...))
						rig.Must(b, err)
						return time.Duration(ns)
					}
				}
				ms := inTurns(b, reported("cohort", "exec", name, "--", "./jobs", job), reported(filepath.Join(project, "jobs"), job))
				b.ReportMetric(ms[0], "sandbox-ms")
				b.ReportMetric(ms[1], "host-ms")
				b.ReportMetric(ms[0]/ms[1], "sandbox/host")
			})
		}
	}
}
