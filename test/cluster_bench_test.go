//go:build cluster && linux

package test

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cohort/test/kube"
	"cohort/test/rig"
)

var crowdSize = flag.Int("pods", 24, "how many sandboxes BenchmarkCluster runs at once")

// BenchmarkCluster times a sandbox beside `kubectl exec` into its pod, which is the link's carrier alone.
func BenchmarkCluster(b *testing.B) {
	for _, backend := range isolations {
		b.Run(backend, func(b *testing.B) {
			u := newClusterUser(b, kube.Options{})
			u.install(backend, "")
			app := u.Project("app", "README.md", "")
			u.Run("run", app, "--", "true") // The node pulls the image.
			seconds := func(unit string, args ...string) {
				began := time.Now()
				u.Run(args...)
				b.ReportMetric(time.Since(began).Seconds(), unit)
			}
			seconds("s-first-command", "up", app)
			seconds("s-fork", "fork", "app", "app-0")
			seconds("s-stop", "stop", "app-0")
			seconds("s-resume", "resume", "app-0")
			u.Run("rm", "app-0", "--yes")
			inSandbox := func(argv ...string) *exec.Cmd {
				return u.Command("cohort", append([]string{"exec", "app", "--"}, argv...)...)
			}
			inPod := func(argv ...string) *exec.Cmd {
				return u.Command(u.cluster.Kubectl(), append([]string{"exec", "-i", u.names("pods", "app")[0], "--"}, argv...)...)
			}
			for name, command := range map[string]func(...string) *exec.Cmd{"": inSandbox, "-kubectl": inPod} {
				b.ReportMetric(medianEcho(b, command("cat")), "ms-echo"+name)
				b.ReportMetric(throughput(b, command), "MB/s"+name)
			}

			began := time.Now()
			var starting errgroup.Group
			starting.SetLimit(4)
			for i := 1; i < *crowdSize; i++ {
				starting.Go(u.Command("cohort", "up", app, "--name", fmt.Sprint("app-", i)).Run)
			}
			rig.Must(b, starting.Wait())
			b.ReportMetric(time.Since(began).Seconds(), "s-crowd")
			b.ReportMetric(float64(len(u.Running())), "pods")
			b.ReportMetric(medianEcho(b, inSandbox("cat")), "ms-echo-in-crowd")
		})
	}
}

// medianEcho sends lines through a cat, one at a time.
func medianEcho(b *testing.B, cat *exec.Cmd) (milliseconds float64) {
	stdin, err := cat.StdinPipe()
	rig.Must(b, err)
	stdout, err := cat.StdoutPipe()
	rig.Must(b, err)
	rig.Must(b, cat.Start())
	echoed, times := bufio.NewScanner(stdout), make([]float64, 300)
	for i := range times {
		began := time.Now()
		fmt.Fprintln(stdin, "x")
		rig.Equal(b, "it has echoed", echoed.Scan(), true)
		times[i] = time.Since(began).Seconds() * 1000
	}
	rig.Must(b, stdin.Close())
	rig.Must(b, cat.Wait())
	slices.Sort(times)
	return times[len(times)/2]
}

func throughput(b *testing.B, command func(...string) *exec.Cmd) (megabytesPerSecond float64) {
	const size = 200_000_000
	head := command("head", "-c", fmt.Sprint(size), "/dev/zero")
	stdout, err := head.StdoutPipe()
	rig.Must(b, err)
	began := time.Now()
	rig.Must(b, head.Start())
	got, err := io.Copy(io.Discard, stdout)
	rig.Must(b, err)
	rig.Must(b, head.Wait())
	rig.Equal(b, "the bytes", got, size)
	return size / 1e6 / time.Since(began).Seconds()
}
