package kube

import (
	"fmt"
	"testing"

	"cohort/test/rig"
)

// Evict asks for a pod's eviction, as draining its node would. It does not wait for the pod to end.
func (ns *Namespace) Evict(pod string) {
	ns.t.Helper()
	eviction := fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod)
	_, err := ns.cluster.kubectl(eviction, "create", "--raw", "/api/v1/namespaces/"+ns.Name+"/pods/"+pod+"/eviction", "--filename=-")
	rig.Must(ns.t, err)
}

// Neighbour starts a pod that answers HTTP requests with "neighbour", and returns its host and port once it listens.
// The pod is in another namespace, so it counts toward neither the quota nor Objects.
func (ns *Namespace) Neighbour(t testing.TB) string {
	t.Helper()
	name := "neighbour-" + randomName()
	ns.applyIn(rigNamespace, fmt.Sprintf(`{kind: Pod, apiVersion: v1, metadata: %s, spec: {terminationGracePeriodSeconds: 1,
  containers: [{name: httpd, image: %q, command: [sh, -c, "echo neighbour >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]}]}}`,
		ns.rigMetadata(name), Busybox))
	ns.waitFor("wait", "--namespace", rigNamespace, "pod/"+name, "--for=condition=Ready")
	address := ns.Kubectl("get", "--namespace", rigNamespace, "pod/"+name, "--output=jsonpath={.status.podIP}") + ":8080"
	waitFor(t, "the neighbour to listen", func() error {
		conn, err := ns.cluster.Dial(address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return address
}
