//go:build cluster && linux

package test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"cohort/test/kube"
	"cohort/test/rig"
)

// clusterJob is the main job on a cluster, and then all that can befall a pod.
type clusterJob struct {
	*mainJob
	u       *clusterUser
	backend string
}

func TestClusterMainJob(t *testing.T) {
	for _, backend := range isolations {
		t.Run(backend, func(t *testing.T) {
			u := newClusterUser(t, kube.Options{ExecPlugin: true})
			job := clusterJob{newMainJob(u.User), u, backend}
			if job.hardware = u; backend == "gvisor" {
				job.user, job.promptEnd = "root", "#"
			}
			u.install(backend, "")
			job.Steps(slices.Concat(job.fiveSteps(), []rig.Step{
				{Name: "what is in the cluster", Run: job.lookAtObjects},
				{Name: "review and ports", Run: job.reviewAndForward},
				{Name: "a broken stream", Run: job.breakStreams},
				{Name: "an eviction and a deletion", Run: job.losePods},
				{Name: "snapshots and forks", Run: job.travelInTime},
				{Name: "rm leaves nothing", Run: job.remove},
			})...)
		})
	}
}

func (job clusterJob) lookAtObjects(t *testing.T) {
	u, pod := job.u, job.u.names("pods", "api")[0]
	for _, kind := range []string{"pvc", "networkpolicies"} {
		rig.Equal(t, kind, u.names(kind), u.names("pods"))
	}
	rig.Equal(t, "objects without an owner's label", u.ns.Kubectl("get", "pods,pvc,networkpolicies,jobs", "-l", "!cohort/owner", "-o", "name"), "")
	memory := map[string]string{"qemu": "1280Mi", "gvisor": "896Mi"}[job.backend]
	rig.Equal(t, "the token, ports, volumes and requests", u.ns.Kubectl("get", "pod", pod, "-o",
		"jsonpath={.spec.automountServiceAccountToken} {.spec.containers[*].ports} {.spec.volumes[*].name} {.spec.containers[*].resources.requests}"),
		`false  disk {"cpu":"1","memory":"`+memory+`"}`)
	rig.Equal(t, "the policy", u.ns.Kubectl("get", "networkpolicy", pod, "-o", "jsonpath={.spec.policyTypes}{.spec.ingress}{.spec.egress}"), `["Ingress","Egress"]`)
	rig.Equal(t, "the pod's log", u.ns.Kubectl("logs", pod), "")
	rig.Equal(t, "volumes with the secret", u.FilesWith(githubSecret), nil)
	if u.ns.SignIns() == 0 {
		t.Error("the kubeconfig's plugin has not run")
	}
}

func (job clusterJob) reviewAndForward(t *testing.T) {
	job.Sh("web", "echo from the pod >index.html; setsid python3 -m http.server 8000 >/dev/null 2>&1 </dev/null &")
	rig.Contains(t, job.Run("diff", "web"), "+from the pod")
	job.Run("apply", "web", "--yes")
	applied, err := os.ReadFile(filepath.Join(job.web, "index.html"))
	rig.Must(t, err)
	rig.Equal(t, "the applied file", string(applied), "from the pod\n")
	address := job.Run("forward", "web", "8000")
	rig.Eventually(t, func() error {
		response, err := http.Get("http://" + address)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, err := io.ReadAll(response.Body); err != nil || string(body) != "from the pod\n" {
			return fmt.Errorf("got %q, %w", body, err)
		}
		return nil
	})
}

// breakStreams has a command echo numbered lines through each kind of break.
func (job clusterJob) breakStreams(t *testing.T) {
	u, pods := job.u, job.u.Running()
	cat := job.Command("cohort", "exec", "api", "--", "cat")
	stdin, err := cat.StdinPipe()
	rig.Must(t, err)
	stdout, err := cat.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cat.Start())
	echoed, sent := bufio.NewScanner(stdout), 0
	across := func(fault func()) {
		t.Helper()
		const lines = 1000
		for i := range lines {
			if fmt.Fprintln(stdin, sent+i); i == lines/2 {
				fault()
			}
		}
		for range lines {
			echoed.Scan()
			rig.Equal(t, "the next line", echoed.Text(), fmt.Sprint(sent))
			sent++
		}
	}
	across(func() {})
	across(func() { rig.Equal(t, "there were connections to cut", u.ns.Relay.Cut() > 0, true) })
	across(func() {
		u.ns.Relay.Down()
		job.WaitState("api", "unreachable")
		job.term.Wait("Reconnecting to kube:test")
		u.ns.Relay.Up()
	})
	across(func() { u.cluster.RestartAPIServer(t) })
	rig.Must(t, stdin.Close())
	rig.Must(t, cat.Wait())
	job.WaitState("api", "running")
	rig.Equal(t, "the pods", u.Running(), pods)
}

func (job clusterJob) losePods(t *testing.T) {
	u, pane := job.u, job.Panes("web")[0]
	for cause, end := range map[string]func(pod string){
		"Eviction API": u.ns.Evict,
		"was deleted":  func(pod string) { u.ns.Kubectl("delete", "pod", pod, "--wait=false") },
	} {
		job.Run("pane", "send", pane, `clear; kept="`+cause+`"; echo "$kept" >unsynced; echo "written: $kept"`, "Enter")
		job.WaitPane(pane, "written: "+cause)
		before := u.Running()
		end(u.names("pods", "web")[0])
		rig.Eventually(t, func() error {
			if now := u.Running(); len(now) != len(before) || slices.Equal(now, before) {
				return fmt.Errorf("the pods were %v, and are %v", before, now)
			}
			return nil
		})
		job.term.Wait("web is starting again with its files", cause)
		job.WaitState("web", "running")
		rig.Equal(t, "the file that was never synced", job.Sh("web", "cat unsynced"), cause)
		if job.backend == "qemu" {
			job.Run("pane", "send", pane, `echo "same shell: $kept"`, "Enter")
			job.WaitPane(pane, "same shell: "+cause)
		}
	}
}

func (job clusterJob) travelInTime(t *testing.T) {
	u := job.u
	job.Run("stop", "api")
	job.Sh("web", "echo first >note")
	job.Run("snapshot", "web", "first")
	job.Sh("web", "echo second >note")
	job.Run("fork", "web", "old", "--from", "first")
	job.Run("fork", "web", "new")
	rig.Equal(t, "the forks' files", job.Sh("old", "cat note")+" "+job.Sh("new", "cat note; echo third >note"), "first second")
	rig.Equal(t, "claims and pods", []int{len(u.names("pvc")), len(u.names("pods"))}, []int{4, 3})
	job.Run("restore", "web", "first")
	rig.Equal(t, "the restored file", job.Sh("web", "cat note"), "first")

	halt := map[string]string{"qemu": "suspend", "gvisor": "stop"}[job.backend]
	job.Run(halt, "new")
	rig.Equal(t, "its pods and claims", []int{len(u.names("pods", "new")), len(u.names("pvc", "new"))}, []int{0, 1})
	job.Run("snapshot", "new", "idle")
	job.Run("rm", "web", "old", "--yes")
	u.awaitCount("pods", 0)
	u.awaitCount("pvc", 2)
	job.Run("daemon", "stop")
	job.WaitState("new", map[string]string{"qemu": "suspended", "gvisor": "stopped"}[job.backend])
	job.Run("resume", "new")
	rig.Equal(t, "a fork's file, once its original has gone", job.Sh("new", "cat note"), "third")
}

func (job clusterJob) remove(*testing.T) {
	job.Run("rm", "api", "new", "--yes")
	job.u.awaitEmpty()
}
