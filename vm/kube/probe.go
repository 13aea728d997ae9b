package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// A footing is what a back end's pods ask of the cluster, and what they must then find.
type footing struct {
	runtimeClass string
	kvm          string // a resource's name
	isolation    vm.Isolation
}

const (
	// footingLasts spares the cluster the same questions from fifty sandboxes that start together.
	footingLasts = 30 * time.Second
	// bootFailureLasts is how long `auto` passes over a back end that has failed its self-test in a pod.
	bootFailureLasts = time.Hour
)

// probes remembers what was found of each back end.
type probes struct {
	mu     sync.Mutex
	found  map[string]probed
	failed sync.Map // of bootFailure
}

type probed struct {
	footing
	settings string
	at       time.Time
}

type bootFailure struct {
	err error
	at  time.Time
}

// Probe starts no pod. It says what a pod is to give, and one that gives less is refused.
func (b backend) Probe(ctx context.Context) (vm.Isolation, error) {
	f, err := b.footing(ctx)
	if last, failed := b.probes.failed.Load(b.traits.Name); err == nil && failed && time.Since(last.(bootFailure).at) < bootFailureLasts {
		err = last.(bootFailure).err
	}
	return f.isolation, err
}

func (b backend) footing(ctx context.Context) (footing, error) {
	a, err := b.reach(ctx)
	if err != nil {
		return footing{}, err
	}
	b.probes.mu.Lock()
	defer b.probes.mu.Unlock()
	settings := fmt.Sprint(b.options.Settings())
	if last := b.probes.found[b.traits.Name]; last.settings == settings && time.Since(last.at) < footingLasts {
		return last.footing, nil
	}
	f, err := b.findFooting(ctx, a)
	if err != nil {
		return footing{}, err
	}
	if b.probes.found == nil {
		b.probes.found = map[string]probed{}
	}
	b.probes.found[b.traits.Name] = probed{f, settings, time.Now()}
	return f, nil
}

func (b backend) findFooting(ctx context.Context, a *api) (footing, error) {
	name, f := b.traits.Name, footing{isolation: vm.Isolation{Tier: b.traits.Tier}}
	if usualClasses[name] == nil && b.traits.SharesKernel() {
		return f, problem.New("a pod that shares its node's kernel is no sandbox").Hint("Use a VM, or backend = \"gvisor\"")
	}
	installed, err := b.installed()
	if err != nil {
		return f, err
	}
	if usualClasses[name] != nil {
		return b.findClass(ctx, a, f)
	}
	if f.kvm, err = b.findKVM(ctx, a); err != nil {
		return f, err
	}
	switch f.isolation.Emulated = f.kvm == ""; {
	case b.traits.Tier < vm.TierMicroVM: // It can emulate.
	case f.kvm == "":
		return f, problem.New("no node is known to offer KVM").Hint("If a device plugin offers it, name its resource as `kvm` under %s in your config.toml", b.section())
	case !installed.Firecracker:
		return f, problem.New("the pod's image has no Firecracker").Hint("Run `cohort host install %s` where it can be downloaded", b.Cluster.Name())
	}
	return f, b.wouldAdmit(ctx, a, f)
}

// findClass needs no right to list the RuntimeClasses, which belong to no namespace.
func (b backend) findClass(ctx context.Context, a *api, f footing) (footing, error) {
	names := usualClasses[b.traits.Name]
	if own := b.options.Settings().RuntimeClasses[b.traits.Name]; own != "" {
		names = []string{own}
	}
	for _, f.runtimeClass = range names {
		if err := b.wouldAdmit(ctx, a, f); !lacksRuntimeClass(err) {
			return f, err
		}
	}
	return f, problem.New("the cluster has no RuntimeClass named %s", strings.Join(names, " or ")).
		Hint("If it has one by another name, give that as `%s` under %s in your config.toml", b.traits.Name, b.section())
}

func (b backend) findKVM(ctx context.Context, a *api) (string, error) {
	if own := b.options.Settings().KVM; own == NoKVM {
		return "", nil
	} else if own != "" {
		return own, nil
	}
	bound, err := b.binding()
	if err != nil || bound.KVM != "" {
		return bound.KVM, err
	}
	if bound.KVM, err = a.kvmOnOffer(ctx, selector(b.nodeSelector())); err != nil || bound.KVM == "" {
		return "", err
	}
	return bound.KVM, statedir.ReplaceRecord(b.bindingFile(), bound)
}

// kvmOnOffer is also "" for a user who may not list the nodes, as most may not.
func (a *api) kvmOnOffer(ctx context.Context, labels string) (string, error) {
	for next, more := "", true; more; more = next != "" {
		var nodes core.NodeList
		request := a.client.Verb(http.MethodGet).AbsPath("/api/v1/nodes").Param("limit", "200").Param("continue", next).Param("labelSelector", labels)
		if err := a.do(ctx, request, nil, &nodes); err != nil && !apierrors.IsForbidden(err) {
			return "", err
		}
		for _, node := range nodes.Items {
			for name, count := range node.Status.Allocatable {
				if strings.HasSuffix(string(name), "/kvm") && !count.IsZero() {
					return string(name), nil
				}
			}
		}
		next = nodes.Continue
	}
	return "", nil
}

// wouldAdmit lets the cluster judge a pod that is not made. A full quota is only a reason to wait.
func (b backend) wouldAdmit(ctx context.Context, a *api, f footing) error {
	name := "cohort-probe-" + string(vm.NewID())
	installed, err := b.installed()
	if err == nil {
		err = a.try(ctx, pods, b.newPod(b.newClaim(name, "", vm.Spec{}), podPlan{footing: f, image: installed.Repository, size: choreSize}), nil)
	}
	if overQuota(err) {
		return nil
	}
	return err
}

// section is the cluster's table in the user's config.
func (c *Cluster) section() string {
	context, _ := split(c.Name())
	return fmt.Sprintf("[kube.%q]", context)
}
