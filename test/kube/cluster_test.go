//go:build cluster

package kube

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"cohort/test/rig"
)

// TestTheCluster checks what other tests take for granted, so that none of them passes by a flaw of the cluster.
func TestTheCluster(t *testing.T) {
	c := Open(t)
	// All that follows then also shows that the cluster outlives a restart.
	c.RestartAPIServer(t)
	for name, check := range map[string]func(*testing.T, *Cluster){
		"user": checkUser, "relay": checkRelay, "admission": checkAdmission, "runtimes": checkRuntimes,
		"volume": checkVolume, "memory": checkMemory, "job": checkJob, "registry": checkRegistry,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, c)
		})
	}
}

func role(verb string) string {
	return `{kind: Role, apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: pods},
  rules: [{apiGroups: [""], resources: [pods], verbs: [list, ` + verb + `]}]}`
}

// podSpec passes the restricted level. Its arguments are more fields, each with a comma after it.
func podSpec(image, pod, container string) string {
	return fmt.Sprintf(`{%s automountServiceAccountToken: false, restartPolicy: Never,
  securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000, seccompProfile: {type: RuntimeDefault}},
  containers: [{%s name: main, image: %q, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}`,
		pod, container, image)
}

func startPod(ns *Namespace, name, pod, container string) {
	ns.t.Helper()
	ns.Apply(fmt.Sprintf("{kind: Pod, apiVersion: v1, metadata: {name: %s}, spec: %s}", name, podSpec(Busybox, pod, container)))
	await(ns, "pod/"+name, "condition=Ready")
}

func await(ns *Namespace, object, condition string) {
	ns.t.Helper()
	ns.Kubectl("wait", object, "--for="+condition, "--timeout="+rig.Patience.String())
}

func awaitEmpty(t *testing.T, ns *Namespace) {
	t.Helper()
	waitFor(t, "an empty namespace", func() error {
		if left := ns.Objects(); left != nil {
			return fmt.Errorf("it has %v", left)
		}
		return nil
	})
}

// failure is the text of a command's error.
func failure(_ string, err error) string { return fmt.Sprint(err) }

func checkUser(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{Role: role("get"), ExecPlugin: true})
	rig.Equal(t, "sign-ins", ns.SignIns(), 0)
	rig.Contains(t, failure(ns.AsUser("get", "pod", "none")), "NotFound")
	rig.Equal(t, "signed in", ns.SignIns() > 0, true)
	rig.Contains(t, failure(ns.AsUser("get", "secrets")), "Forbidden")
	rig.Contains(t, failure(ns.AsUser("get", "pods", "--namespace=default")), "Forbidden")
	ns.Grant(role("watch"))
	rig.Contains(t, failure(ns.AsUser("get", "pod", "none")), "Forbidden")
	rig.Equal(t, "objects", ns.Objects(), nil)
}

func checkRelay(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{Role: role("watch")})
	watching := make(chan error, 1)
	go func() {
		_, err := ns.AsUser("get", "--raw", "/api/v1/namespaces/"+ns.Name+"/pods?watch=true")
		watching <- err
	}()
	waitFor(t, "a cut to end the watch", func() error {
		if cut := ns.Relay.Cut(); len(watching) == 0 {
			return fmt.Errorf("it goes on after %d connections were cut", cut)
		}
		return nil
	})
	ns.Relay.Down()
	rig.Contains(t, failure(ns.AsUser("get", "pods")), "refused")
	ns.Relay.Up()
	_, err := ns.AsUser("get", "pods")
	rig.Must(t, err)
}

func checkAdmission(t *testing.T, c *Cluster) {
	run := []string{"run", "root", "--image", Busybox}
	rig.Contains(t, failure(c.Namespace(t, Options{}).Try(run...)), `violates PodSecurity "restricted`)
	rig.Contains(t, failure(c.Namespace(t, Options{Level: "baseline", Quota: map[string]string{"pods": "0"}}).Try(run...)), "exceeded quota")
}

func checkRuntimes(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{})
	neighbour := ns.Neighbour(t)
	// Nothing enforces it.
	ns.Apply("{kind: NetworkPolicy, apiVersion: networking.k8s.io/v1, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}")
	for _, class := range []string{GVisor, GVisorHostinet, Liar} {
		startPod(ns, class, "runtimeClassName: "+class+",", "resources: {limits: {cpu: 8}},")
		log, _ := ns.Try("exec", class, "--", "dmesg") // Under runc it is refused.
		rig.Equal(t, class+" is gVisor", strings.Contains(log, "Starting gVisor"), class != Liar)
		for _, address := range []string{neighbour, NodeAddress, APIServerAddress} {
			host, port, _ := strings.Cut(address, ":")
			_, err := ns.Try("exec", class, "--", "nc", "-w", "10", host, port, "-e", "true")
			rig.Equal(t, class+" reaches "+address, err == nil, class != GVisor)
		}
	}
}

func checkVolume(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{})
	claim := ns.Apply("{kind: PersistentVolumeClaim, apiVersion: v1, metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")[0]
	start := func() {
		startPod(ns, "pod", "runtimeClassName: gvisor, volumes: [{name: disk, persistentVolumeClaim: {claimName: disk}}],", "volumeMounts: [{name: disk, mountPath: /disk}],")
	}
	start()
	ns.Kubectl("exec", "pod", "--", "touch", "/disk/file")
	volume := ns.Kubectl("get", claim, "--output=jsonpath={.spec.volumeName}")
	rig.Equal(t, "objects", ns.Objects(), []string{"persistentvolume/" + volume, claim, "pod/pod"})
	folder := filepath.Join(c.dir, "var/lib/volumes", volume)
	_, err := os.Stat(filepath.Join(folder, "file"))
	rig.Must(t, err)

	ns.Evict("pod")
	await(ns, "pod/pod", "delete")
	start()
	rig.Equal(t, "owners", ns.Kubectl("exec", "pod", "--", "stat", "-c", "%u:%g", "/disk", "/disk/file"), "0:2000\n1000:2000")

	ns.Kubectl("delete", "pod/pod", claim)
	awaitEmpty(t, ns)
	_, err = os.Stat(folder)
	rig.Equal(t, "the folder is gone", os.IsNotExist(err), true)
}

func checkMemory(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{})
	startPod(ns, "pod", "runtimeClassName: gvisor,", "resources: {limits: {memory: 128Mi}},")
	fill := func(size string) []string {
		return []string{"exec", "pod", "--", "dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=" + size}
	}
	ns.Kubectl(fill("16M")...)
	rig.Contains(t, failure(ns.Try(fill("256M")...)), "exit")
	await(ns, "pod/pod", "jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=137")
}

// The Job controller makes the pod, the TTL controller deletes the Job, and the garbage collector the pod.
func checkJob(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{})
	ns.Apply("{kind: Job, apiVersion: batch/v1, metadata: {name: job}, spec: {ttlSecondsAfterFinished: 0, template: {spec: " +
		podSpec(Busybox, "runtimeClassName: gvisor,", `command: ["true"],`) + "}}}")
	awaitEmpty(t, ns)
	rig.Contains(t, ns.Kubectl("get", "events"), "Job completed")
}

func checkRegistry(t *testing.T, c *Cluster) {
	ns := c.Namespace(t, Options{})
	image, err := name.NewTag(c.Registry() + "/" + ns.Name + ":1")
	rig.Must(t, err)
	rig.Must(t, remote.Write(image, busyboxImage(t)))
	ns.Apply("{kind: Pod, apiVersion: v1, metadata: {name: pod}, spec: " + podSpec(image.String(), "", "command: [/busybox, echo, pulled],") + "}")
	await(ns, "pod/pod", "jsonpath={.status.phase}=Succeeded")
	rig.Equal(t, "output", ns.Kubectl("logs", "pod"), "pulled")
}

func busyboxImage(t *testing.T) v1.Image {
	busybox, err := exec.LookPath("busybox")
	rig.Must(t, err)
	archive := filepath.Join(t.TempDir(), "layer.tar")
	rig.Must(t, exec.Command("tar", "-cf", archive, "-C", filepath.Dir(busybox), "busybox").Run())
	layer, err := tarball.LayerFromFile(archive)
	rig.Must(t, err)
	image, err := mutate.AppendLayers(empty.Image, layer)
	rig.Must(t, err)
	return image
}
