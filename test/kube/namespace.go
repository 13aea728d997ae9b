package kube

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"cohort/test/rig"
)

// Options describe a namespace and its user.
type Options struct {
	// Level is the Pod Security level to enforce: "privileged", "baseline" or, by default, "restricted".
	Level string
	// Quota holds the hard limits of a ResourceQuota named "quota", such as "pods": "2". Without any there is none.
	Quota map[string]string
	// Role is given to Grant. Without one the user has no rights.
	Role string
	// ExecPlugin makes the kubeconfig get its token from a program.
	ExecPlugin bool
}

// Namespace is one test's part of the cluster, with a user who has rights nowhere else.
type Namespace struct {
	Name string
	// Kubeconfig is the path of the user's. Its context "test" has this namespace, and leads through Relay.
	Kubeconfig string
	Relay      *Relay

	t       testing.TB
	cluster *Cluster
	dir     string   // of the user's files
	given   []string // the objects that the test did not make
}

// rigNamespace holds users and neighbours, each labelled with the test's namespace.
const rigNamespace = "rig"

// Namespace makes a namespace that is deleted when the test ends.
// Call it before making what must reach the cluster in its own clean-up.
func (c *Cluster) Namespace(t testing.TB, options Options) *Namespace {
	t.Helper()
	ns := &Namespace{Name: "test-" + randomName(), Relay: newRelay(t, c), t: t, cluster: c, dir: t.TempDir(),
		given: []string{"serviceaccount/default", "configmap/kube-root-ca.crt"}}
	ns.Apply(fmt.Sprintf(`{kind: Namespace, apiVersion: v1, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: %s}}}`,
		ns.Name, cmp.Or(options.Level, "restricted")))
	t.Cleanup(ns.remove)
	ns.makeUser(options.ExecPlugin)
	if options.Role != "" {
		ns.Grant(options.Role)
	}
	if len(options.Quota) > 0 {
		ns.setQuota(options.Quota)
	}
	// No pod is admitted before it.
	ns.waitFor("get", "serviceaccount", "default")
	return ns
}

func randomName() string { return strings.ToLower(rand.Text()[:8]) }

func (ns *Namespace) setQuota(limits map[string]string) {
	ns.t.Helper()
	hard, err := json.Marshal(limits)
	rig.Must(ns.t, err)
	ns.given = append(ns.given, ns.Apply(fmt.Sprintf(`{kind: ResourceQuota, apiVersion: v1, metadata: {name: quota}, spec: {hard: %s}}`, hard))...)
	// A quota holds only once its controller has counted.
	ns.waitFor("wait", "resourcequota/quota", "--for=jsonpath={.status.used}")
}

func (ns *Namespace) remove() {
	if ns.t.Failed() {
		out, _ := ns.Try("get", "pods,persistentvolumeclaims,events")
		ns.t.Logf("In the namespace %s:\n%s", ns.Name, out)
	}
	ns.Kubectl("delete", "namespace", ns.Name, "--wait=false")
	ns.Kubectl("delete", "--namespace", rigNamespace, "pods,serviceaccounts,roles,rolebindings", "--selector", "for="+ns.Name, "--wait=false")
}

// rigMetadata is the metadata of an object that lives in rigNamespace for as long as the test.
func (ns *Namespace) rigMetadata(name string) string {
	return fmt.Sprintf("{name: %s, namespace: %s, labels: {for: %s}}", name, rigNamespace, ns.Name)
}

// Kubectl runs kubectl in the namespace as the administrator, and returns its trimmed output. It ends the test on an error.
func (ns *Namespace) Kubectl(args ...string) string {
	ns.t.Helper()
	out, err := ns.Try(args...)
	rig.Must(ns.t, err)
	return out
}

// Try is Kubectl for what may fail. The error holds what kubectl said.
func (ns *Namespace) Try(args ...string) (string, error) {
	return ns.cluster.kubectl("", append([]string{"--namespace", ns.Name}, args...)...)
}

func (ns *Namespace) waitFor(args ...string) {
	ns.t.Helper()
	waitFor(ns.t, "kubectl to succeed", func() error {
		_, err := ns.Try(args...)
		return err
	})
}

// Apply makes or changes the objects of a YAML manifest as the administrator, and returns their names as kind/name.
func (ns *Namespace) Apply(manifest string) []string {
	ns.t.Helper()
	return ns.applyIn(ns.Name, manifest)
}

func (ns *Namespace) applyIn(namespace, manifest string) []string {
	ns.t.Helper()
	// The dashes keep kubectl from taking YAML that starts with a brace for JSON.
	out, err := ns.cluster.kubectl("---\n"+manifest, "apply", "--namespace", namespace, "--output=name", "--filename=-")
	rig.Must(ns.t, err)
	return strings.Fields(out)
}

// Objects lists, as sorted kind/name, all that has been made in the namespace, and the volumes of its claims.
// It leaves out events, and what every namespace, Options and Grant bring. What is being deleted still counts.
func (ns *Namespace) Objects() []string {
	ns.t.Helper()
	kinds := slices.DeleteFunc(strings.Fields(ns.Kubectl("api-resources", "--namespaced", "--verbs=list", "--output=name")),
		func(kind string) bool { return strings.HasPrefix(kind, "events") })
	objects := strings.Fields(ns.Kubectl("get", strings.Join(kinds, ","), "--output=name"))
	volumes := fmt.Sprintf(`jsonpath={range .items[?(@.spec.claimRef.namespace==%q)]}persistentvolume/{.metadata.name} {end}`, ns.Name)
	objects = append(objects, strings.Fields(ns.Kubectl("get", "persistentvolumes", "--output", volumes))...)
	objects = slices.DeleteFunc(objects, func(object string) bool { return slices.Contains(ns.given, object) })
	if len(objects) == 0 {
		return nil
	}
	slices.Sort(objects)
	return objects
}
