package hosts

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/vm/backends"
	"cohort/vm/kube"
	"cohort/vm/problem"
)

// Kubeconfig is this process's KUBECONFIG, as another can use it.
func Kubeconfig() string {
	paths := filepath.SplitList(os.Getenv("KUBECONFIG"))
	for i, path := range paths {
		if absolute, err := filepath.Abs(path); err == nil && path != "" {
			paths[i] = absolute
		}
	}
	return strings.Join(paths, string(filepath.ListSeparator))
}

// UseKubeconfig makes the next connection to a cluster use a client's Kubeconfig, as the daemon outlives the shell that started it.
func (h *Hosts) UseKubeconfig(paths string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kubeconfig = paths
}

func (h *Hosts) latestKubeconfig() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kubeconfig
}

// FullName is kube.FullName for any host.
func FullName(host, kubeconfig string) (string, error) {
	if !kube.IsCluster(host) {
		return host, nil
	}
	return kube.FullName(host, kubeconfig)
}

// A ClusterDoctor is the name of a cluster to diagnose.
type ClusterDoctor string

// Diagnose checks the user's rights, and then starts a pod for each back end. It needs no daemon.
func (name ClusterDoctor) Diagnose(ctx context.Context, at home.Home, selfTest bool) (diagnosis Diagnosis, err error) {
	full, nameErr := kube.FullName(string(name), Kubeconfig())
	user, userErr := config.LoadUser(at.Config)
	if err := errors.Join(nameErr, userErr, at.Create()); err != nil {
		return diagnosis, err
	}
	h := &Hosts{Context: context.WithoutCancel(ctx), Home: at, Events: new(events.Hub), User: func() config.User { return user }, kubeconfig: Kubeconfig()}
	defer h.Close()
	all, err := h.backendsOn(full)
	if err != nil {
		return diagnosis, err
	}
	cluster := all[0].Host.(*kube.Cluster)
	diagnosis = Diagnosis{Backends: []BackendCheck{}, Problems: []string{}, Role: cluster.Role()}
	for _, err := range cluster.Problems(ctx) {
		diagnosis.Problems = append(diagnosis.Problems, problem.Text(err))
	}
	if len(diagnosis.Problems) > 0 {
		return diagnosis, ctx.Err()
	}
	for _, backend := range all {
		check := checkBackend(ctx, backend, selfTest)
		if check.Works && !selfTest {
			err := cluster.Try(ctx, backend.Descriptor, config.DefaultResources())
			check.Works, check.Reason = err == nil, problem.Text(err)
		}
		if check.Caveat = ""; check.Works && diagnosis.Auto == "" && backends.AutoMayPick(check.Isolation) {
			diagnosis.Auto = check.Name
		}
		diagnosis.Backends = append(diagnosis.Backends, check)
	}
	return diagnosis, ctx.Err()
}
