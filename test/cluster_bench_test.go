//go:build cluster && linux

package test

import (
	"bufio"
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/resource"

	"cohort/test/kube"
	"cohort/test/rig"
)

var crowdSize = flag.Int("pods", 0, "how many sandboxes BenchmarkCluster runs at once; by default as many as the node holds")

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
			u.Run("stop", "app-0") // To delete its disk would disturb what follows.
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

			bytes := func(object, path string) int64 {
				quantity := resource.MustParse(u.ns.Kubectl("get", object, "-o", "jsonpath={"+path+".memory}"))
				return quantity.Value()
			}
			fit := bytes("node/node", ".status.allocatable") / bytes("pod/"+u.names("pods", "app")[0], ".spec.containers[0].resources.requests")
			if backend == "gvisor" { // Each idle one takes CPU, and with more a start outlasts the rig's patience.
				fit = min(fit, 6*int64(runtime.NumCPU()))
			}
			began := time.Now()
			var starting errgroup.Group
			starting.SetLimit(runtime.NumCPU())
			for i := 1; i < cmp.Or(*crowdSize, int(fit)); i++ {
				starting.Go(u.Command("cohort", "up", app, "--name", fmt.Sprint("app-", i)).Run)
			}
			rig.Must(b, starting.Wait())
			b.ReportMetric(time.Since(began).Seconds(), "s-crowd")
			b.ReportMetric(float64(len(u.Running())), "pods")
			b.ReportMetric(medianEcho(b, inSandbox("cat")), "ms-echo-in-crowd")
			statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", u.DaemonPID()))
			rig.Must(b, err)
			var pages, resident int
			_, err = fmt.Sscan(string(statm), &pages, &resident)
			rig.Must(b, err)
			b.ReportMetric(float64(resident*os.Getpagesize())/1e6, "MB-daemon")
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
