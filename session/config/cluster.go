package config

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"cohort/session/config/tomlfile"
	"cohort/vm/kube"
	"cohort/vm/remote"
)

// CheckHost refuses what can name no other machine and no cluster.
func CheckHost(name string) error {
	if kube.IsCluster(name) {
		return kube.CheckName(name)
	}
	return remote.CheckName(name)
}

// Cluster is one [kube.CONTEXT] table. See kube.Settings.
type Cluster struct {
	KVM          string            `toml:"kvm"`
	GVisor       string            `toml:"gvisor"`
	Kata         string            `toml:"kata"`
	StorageClass string            `toml:"storage_class"`
	PullSecret   string            `toml:"pull_secret"`
	NodeSelector map[string]string `toml:"node_selector"`
	Tolerate     []string          `toml:"tolerate"`
	AbandonAfter Duration          `toml:"abandon_after"`
}

// leastAbandon leaves time for a heartbeat to arrive.
const leastAbandon = 20 * time.Second

func checkClusters(file *tomlfile.File, clusters map[string]Cluster) error {
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		cluster := clusters[name]
		switch after := time.Duration(cluster.AbandonAfter); {
		case kube.IsCluster(name):
			return file.Errorf(tomlfile.Key("kube", name), "a cluster's table is named after its context alone").Hint("Write [kube.%q]", strings.TrimPrefix(name, kube.Prefix))
		case after != 0 && after < leastAbandon:
			return file.Errorf(tomlfile.Key("kube", name, "abandon_after"), "abandon_after is under %v", leastAbandon).Hint("A sandbox that is in use would be deleted. Leave it out for an hour")
		case slices.Contains(cluster.Tolerate, ""):
			return file.Errorf(tomlfile.Key("kube", name, "tolerate"), "an empty key would tolerate every taint").Hint("List the keys, as in %s", `["dedicated"]`)
		}
	}
	return nil
}

// ClusterSettings returns the table for a cluster's namespace, or else that for its context.
func (u User) ClusterSettings(fullName string) kube.Settings {
	name := strings.TrimPrefix(fullName, kube.Prefix)
	c, found := u.Clusters[name]
	if !found {
		c = u.Clusters[strings.TrimSuffix(name, "/"+path.Base(name))]
	}
	return kube.Settings{
		KVM: c.KVM, RuntimeClasses: map[string]string{"gvisor": c.GVisor, "kata": c.Kata}, StorageClass: c.StorageClass,
		PullSecret: c.PullSecret, NodeSelector: c.NodeSelector, Tolerate: c.Tolerate, AbandonAfter: time.Duration(c.AbandonAfter),
	}
}
