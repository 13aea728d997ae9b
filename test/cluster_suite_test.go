//go:build cluster && linux

package test

import (
	"context"
	"slices"
	"testing"

	testkube "cohort/test/kube"
	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/image"
	"cohort/vm/kube"
	"cohort/vm/vmtest"
)

// openCluster returns a function that gives a back end of the cluster, each time as a new daemon would have it.
func (u *clusterUser) openCluster(name string) func() vm.Backend {
	t := u.T
	options := kube.Options{
		Name: u.host, Owner: "0123", Dir: t.TempDir(), Images: image.NewCache(rig.Cache(t)), Changed: func() {},
		Binaries: func(string) string { return rig.Bin(t) }, Kubeconfig: func() string { return u.ns.Kubeconfig }, Settings: func() kube.Settings { return kube.Settings{} },
	}
	// Both are closed last, since the suite removes its machines in cleanups of its own.
	clusters := []*kube.Cluster{kube.NewCluster(context.Background(), options), kube.NewCluster(context.Background(), options)}
	for _, cluster := range clusters {
		t.Cleanup(cluster.Close)
	}
	t.Cleanup(u.awaitEmpty)
	rig.Must(t, clusters[0].Install(t.Context(), u.cluster.Registry()+"/tests/cohort", "", rig.Cache(t), func(vm.Step) {}))
	return func() vm.Backend {
		cluster := clusters[0]
		clusters = clusters[1:]
		return cluster.Backend(backends.All[slices.IndexFunc(backends.All, func(d vm.Descriptor) bool { return d.Name == name })])
	}
}

func TestClusterSuite(t *testing.T) {
	for name, run := range map[string]func(*testing.T, func() vm.Backend){"qemu": vmtest.Run, "gvisor": vmtest.RunInPod} {
		t.Run(name, func(t *testing.T) { run(t, newClusterUser(t, testkube.Options{}).openCluster(name)) })
	}
}
