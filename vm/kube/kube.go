// Package kube runs sandboxes on Kubernetes, with rights in one namespace and nothing
// installed in the cluster.
//
// A sandbox has one volume claim, which holds its machine and its snapshots, and one pod
// of the same name while something runs there. The pod is a remote.Host whose transport
// is an exec stream. So the back ends here only find a machine's claim, give it a pod, and
// pass the call on. What they know of a machine without a pod is in the claim's labels.
//
// A Cluster owns the connection to the API server, one goroutine that watches the
// owner's pods, and one for each throw-away claim, which puts off its deletion. Each
// machine has a goroutine that waits for it, or its pod, to end.
package kube

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cohort/vm/problem"
)

// Prefix starts the name of a host that is a cluster.
const Prefix = "kube:"

// IsCluster reports whether a host's name is a cluster's.
func IsCluster(host string) bool { return strings.HasPrefix(host, Prefix) }

// CheckName refuses what can be no cluster's name, whatever the kubeconfig has.
func CheckName(host string) error {
	rest := strings.TrimPrefix(host, Prefix)
	if rest == "" || len(rest) > 400 || rest[0] == '/' || strings.HasSuffix(rest, "/") || strings.ContainsFunc(rest, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return problem.New("%.80q is not a cluster's name", host).Hint("Write kube:CONTEXT or kube:CONTEXT/NAMESPACE. `kubectl config get-contexts` lists the contexts")
	}
	return nil
}

// FullName adds the context's namespace to a name that has none. Sandboxes are tied to
// the full name, so they are still found after the context has been given another namespace.
// kubeconfig is a value of KUBECONFIG.
func FullName(host, kubeconfig string) (string, error) {
	if err := CheckName(host); err != nil {
		return "", err
	}
	// A context's name may have a slash in it, as on EKS.
	rest := strings.TrimPrefix(host, Prefix)
	config, err := loadKubeconfig(kubeconfig)
	if err == nil && config.Contexts[rest] != nil {
		host += "/" + cmp.Or(config.Contexts[rest].Namespace, "default")
	} else if !strings.Contains(rest, "/") {
		return "", cmp.Or(err, noContext(rest, config))
	}
	if _, namespace := split(host); len(validation.IsDNS1123Label(namespace)) > 0 {
		return "", problem.New("%.80q is not a namespace's name", namespace).Hint("It has at most 63 lower-case letters, digits and dashes")
	}
	return host, nil
}

// split takes a full name apart.
func split(host string) (context, namespace string) {
	rest := strings.TrimPrefix(host, Prefix)
	at := strings.LastIndexByte(rest, '/')
	return rest[:max(at, 0)], rest[at+1:]
}

func loadingRules(kubeconfig string) *clientcmd.ClientConfigLoadingRules {
	return &clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(cmp.Or(kubeconfig, clientcmd.RecommendedHomeFile))}
}

func loadKubeconfig(kubeconfig string) (*clientcmdapi.Config, error) {
	config, err := loadingRules(kubeconfig).Load()
	if err != nil {
		return nil, problem.New("%w", err).Hint("Check that `kubectl config view` works")
	}
	return config, nil
}

func noContext(name string, config *clientcmdapi.Config) error {
	missing := problem.New("your kubeconfig has no context %q", name)
	if config == nil || len(config.Contexts) == 0 {
		return missing.Hint("It has none at all. Set KUBECONFIG, or get ~/.kube/config from the cluster's provider")
	}
	return missing.Hint("It has %s", strings.Join(slices.Sorted(maps.Keys(config.Contexts)), ", "))
}
