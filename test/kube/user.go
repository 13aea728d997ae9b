package kube

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"cohort/test/rig"
)

// makeUser writes the kubeconfig of a service account that has the namespace's name, but lives outside it.
func (ns *Namespace) makeUser(execPlugin bool) {
	ns.t.Helper()
	ns.applyIn(rigNamespace, "{kind: ServiceAccount, apiVersion: v1, metadata: "+ns.rigMetadata(ns.Name)+"}")
	token := ns.Kubectl("create", "token", ns.Name, "--namespace", rigNamespace, "--duration=24h")
	user := fmt.Sprintf("{token: %q}", token)
	if execPlugin {
		user = ns.writePlugin(token)
	}
	authority := base64.StdEncoding.EncodeToString([]byte(ns.cluster.read(ns.t, "cert.pem")))
	ns.Kubeconfig = filepath.Join(ns.dir, "kubeconfig")
	rig.Must(ns.t, os.WriteFile(ns.Kubeconfig, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: %s}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority-data: %s}}]
users: [{name: test, user: %s}]
`, ns.Name, ns.Relay.address, authority, user), 0o600))
}

// writePlugin returns the kubeconfig's entry for the user.
func (ns *Namespace) writePlugin(token string) string {
	ns.t.Helper()
	const version = "client.authentication.k8s.io/v1"
	plugin := filepath.Join(ns.dir, "sign-in")
	rig.Must(ns.t, os.WriteFile(plugin, fmt.Appendf(nil, `echo >>"$0.runs"
echo '{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}'
`, version, token), 0o600))
	return fmt.Sprintf("{exec: {apiVersion: %s, command: sh, args: [%q], interactiveMode: Never}}", version, plugin)
}

// SignIns is how often the exec plugin has run.
func (ns *Namespace) SignIns() int {
	runs, _ := os.ReadFile(filepath.Join(ns.dir, "sign-in.runs")) // There is none before the first.
	return len(runs)
}

// AsUser is Try with the user's kubeconfig.
func (ns *Namespace) AsUser(args ...string) (string, error) {
	return ns.cluster.kubectlWith(ns.Kubeconfig, "", args...)
}

// Grant applies the YAML manifest of a Role, gives each Role in it to the user, and waits until that holds.
// A Role with the name of an earlier one replaces it, and so can take rights away.
func (ns *Namespace) Grant(manifest string) {
	ns.t.Helper()
	for _, object := range ns.Apply(manifest) {
		ns.given = append(ns.given, object)
		if role, ok := strings.CutPrefix(object, "role.rbac.authorization.k8s.io/"); ok {
			ns.given = append(ns.given, ns.Apply(ns.binding("{name: user-"+role+"}", role))...)
		}
	}
	// The API server learns of roles and bindings in order. Once it knows a later pair, it knows these.
	marker := "marker-" + randomName()
	metadata := ns.rigMetadata(marker)
	ns.applyIn(rigNamespace, fmt.Sprintf(`{kind: Role, apiVersion: rbac.authorization.k8s.io/v1, metadata: %s,
  rules: [{apiGroups: [""], resources: [configmaps], resourceNames: [%s], verbs: [get]}]}
---
%s`, metadata, marker, ns.binding(metadata, marker)))
	ns.waitFor("auth", "can-i", "get", "configmaps/"+marker, "--namespace", rigNamespace, "--as", "system:serviceaccount:"+rigNamespace+":"+ns.Name)
}

func (ns *Namespace) binding(metadata, role string) string {
	return fmt.Sprintf(`{kind: RoleBinding, apiVersion: rbac.authorization.k8s.io/v1, metadata: %s,
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %q},
  subjects: [{kind: ServiceAccount, namespace: %s, name: %s}]}`, metadata, role, rigNamespace, ns.Name)
}
