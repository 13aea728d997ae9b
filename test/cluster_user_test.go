//go:build cluster && linux

package test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/kube"
	"cohort/test/rig"
	"cohort/vm/pipe"
)

// isolations are the two kinds that run here: a VM in the pod, and a RuntimeClass.
var isolations = []string{"qemu", "gvisor"}

// A clusterUser has a namespace that enforces `restricted`, and only the Role that `cohort doctor` prints.
type clusterUser struct {
	*rig.User
	cluster *kube.Cluster
	ns      *kube.Namespace
	host    string // in full
}

// newClusterUser starts no daemon. Its sandboxes must leave nothing in the namespace.
func newClusterUser(t testing.TB, options kube.Options) *clusterUser {
	u := &clusterUser{cluster: kube.Open(t)}
	u.ns = u.cluster.Namespace(t, options)
	u.User, u.host = rig.NewUser(t), "kube:test/"+u.ns.Name
	u.Env = append(u.Env, "KUBECONFIG="+u.ns.Kubeconfig, "NO_PROXY=127.0.0.1")
	var diagnosis struct{ Role string }
	rig.Must(t, json.Unmarshal([]byte(u.Try("doctor", "--host", "kube:test", "--json").Stdout), &diagnosis))
	u.ns.Grant(diagnosis.Role)
	return u
}

// install makes the cluster the usual host. more goes at the end of config.toml, under [sandbox].
func (u *clusterUser) install(backend, more string) {
	u.configure(backend, more)
	u.Run("host", "install", "kube:test", "--registry", u.cluster.Registry()+"/tests/cohort")
}

func (u *clusterUser) configure(backend, more string) {
	u.Write(filepath.Join(u.Home, "config.toml"), fmt.Sprintf("host = \"kube:test\"\n[sandbox]\nbackend = %q\ncpus = 1\nmemory = \"768MiB\"\n%s", backend, more))
}

// names lists the objects of a kind that have a sandbox's label, or all of them.
func (u *clusterUser) names(kind string, sandbox ...string) []string {
	selector := strings.Join(append([]string{"cohort/sandbox"}, sandbox...), "=")
	return strings.Fields(u.ns.Kubectl("get", kind, "-l", selector, "-o", "jsonpath={.items[*].metadata.name}"))
}

func (u *clusterUser) awaitCount(kind string, want int) {
	u.T.Helper()
	rig.Eventually(u.T, func() error {
		if got := u.names(kind); len(got) != want {
			return fmt.Errorf("the %s are %v, and there should be %d", kind, got, want)
		}
		return nil
	})
}

func (u *clusterUser) awaitEmpty() {
	u.T.Helper()
	rig.Eventually(u.T, func() error {
		if left := u.ns.Objects(); len(left) > 0 {
			return fmt.Errorf("these are left: %v", left)
		}
		return nil
	})
}

// Running implements hardware.
func (u *clusterUser) Running() []string {
	return strings.Fields(u.ns.Kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.uid}"))
}

// FilesWith implements hardware.
func (u *clusterUser) FilesWith(text string) (found []string) {
	for _, volume := range strings.Fields(u.ns.Kubectl("get", "pvc", "-o", "jsonpath={.items[*].spec.volumeName}")) {
		found = append(found, rig.FilesWith(u.T, u.cluster.VolumeDir(volume), text)...)
	}
	return found
}

// CutPower implements hardware.
func (u *clusterUser) CutPower() { u.ns.Kubectl("delete", "pods", "--all", "--grace-period=1") }

// A background is a command that runs while the test goes on.
type background struct {
	*exec.Cmd
	t      testing.TB
	output pipe.Tail
}

func (u *clusterUser) start(args ...string) *background {
	b := &background{Cmd: u.Command("cohort", args...), t: u.T}
	b.Stdout, b.Stderr = &b.output, &b.output
	rig.Must(u.T, b.Start())
	u.T.Cleanup(b.kill)
	return b
}

func (b *background) says(texts ...string) {
	b.t.Helper()
	rig.Eventually(b.t, func() error {
		for _, text := range texts {
			if said := b.output.Lines(50); !strings.Contains(said, text) {
				return fmt.Errorf("%v has not said %q:\n%s", b.Args, text, said)
			}
		}
		return nil
	})
}

func (b *background) succeeds() {
	b.t.Helper()
	if err := b.Wait(); err != nil {
		b.t.Fatalf("%v: %v\n%s", b.Args, err, b.output.Lines(50))
	}
}

func (b *background) kill() {
	if b.Process.Kill() == nil {
		_ = b.Wait() // It was killed.
	}
}
