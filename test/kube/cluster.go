// Package kube gives tests the Kubernetes cluster that the script beside it starts.
//
// The tests stay in this machine's own namespaces, and reach the cluster through loopback
// ports. Each Relay runs a goroutine that accepts, and two for each connection. They end
// with the test that made its Namespace.
package kube

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cohort/test/rig"
)

// What a pod with a network can reach. Each takes TCP connections.
const (
	NodeAddress      = "10.88.0.1:10250" // the kubelet
	APIServerAddress = "10.96.0.1:443"   // as in KUBERNETES_SERVICE_HOST
)

// The cluster's RuntimeClasses.
const (
	// GVisor is runsc with its own network stack, which has only a loopback.
	GVisor = "gvisor"
	// GVisorHostinet is runsc with the node's sockets, and so with the pod's network.
	GVisorHostinet = "gvisor-hostinet"
	// Liar is runc, under a handler whose name suggests runsc.
	Liar = "liar"
)

// Busybox is an image that the node has. Its command waits until it is stopped.
const Busybox = "cohort.test/busybox:1"

// Cluster is a running test cluster. Tests may share it.
type Cluster struct {
	dir      string
	nodePID  string // of the node's first process
	registry string
}

// Open finds the cluster that COHORT_TEST_CLUSTER names, and ends the test if there is none.
func Open(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{dir: os.Getenv("COHORT_TEST_CLUSTER")}
	if c.dir == "" {
		t.Fatal("This test needs a cluster. Run `make test-cluster`, or set COHORT_TEST_CLUSTER and run `test/kube/cluster up`.")
	}
	if _, err := c.kubectl("", "get", "--raw", "/livez/ping"); err != nil {
		t.Fatalf("No cluster is up in %s: %v", c.dir, err)
	}
	c.nodePID, c.registry = c.read(t, "node.pid"), c.read(t, "registry")
	return c
}

// Registry is the host and port of a plain-HTTP registry, for both the node and this machine.
func (c *Cluster) Registry() string { return c.registry }

// AdminKubeconfig is the path of a kubeconfig that may do anything. Its context is "test".
func (c *Cluster) AdminKubeconfig() string { return filepath.Join(c.dir, "admin.kubeconfig") }

// RestartAPIServer kills the API server, and waits until its successor is ready.
// Every test of the cluster feels that, so the caller should not be parallel.
func (c *Cluster) RestartAPIServer(t testing.TB) {
	t.Helper()
	old := c.read(t, "apiserver.pid")
	if out, err := exec.Command("nsenter", "--target", c.nodePID, "--pid", "kill", "-KILL", old).CombinedOutput(); err != nil {
		t.Fatalf("killing the API server: %v: %s", err, out)
	}
	waitFor(t, "a new API server", func() error {
		if c.read(t, "apiserver.pid") == old {
			return fmt.Errorf("it is still process %s", old)
		}
		_, err := c.kubectl("", "get", "--raw", "/readyz")
		return err
	})
}

func (c *Cluster) read(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(c.dir, name))
	rig.Must(t, err)
	return strings.TrimSpace(string(text))
}

// kubectl runs as the administrator.
func (c *Cluster) kubectl(input string, args ...string) (string, error) {
	return c.kubectlWith(c.AdminKubeconfig(), input, args...)
}

func (c *Cluster) kubectlWith(kubeconfig, input string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(c.Kubectl(), args...)
	// Its cache goes with the cluster, and the user's own settings stay out.
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + c.dir, "PATH=" + os.Getenv("PATH")}
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), err
}

// waitFor tries until there is no error, and ends the test with the last one if that takes too long.
func waitFor(t testing.TB, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(rig.Patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// VolumeDir is where this machine sees the files of a persistent volume.
func (c *Cluster) VolumeDir(volume string) string {
	return filepath.Join(c.dir, "var", "lib", "volumes", volume)
}

// Kubectl is the path of that program.
func (c *Cluster) Kubectl() string { return filepath.Join(c.dir, "kubectl") }
