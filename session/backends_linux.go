package session

import (
	"context"
	"os"
	"slices"

	"cohort/session/home"
	"cohort/vm"
	"cohort/vm/container"
	"cohort/vm/firecracker"
	"cohort/vm/image"
	"cohort/vm/jail"
	"cohort/vm/process"
	"cohort/vm/qemu"
	"cohort/vm/vmm"
)

func newBackends(h home.Home) (backends, error) {
	guest, err := guestBinary()
	if err != nil {
		return nil, err
	}
	options := func(name string) vmm.Options {
		return vmm.Options{Dir: h.Machines(name), Images: image.NewCache(h.Cache), Guest: guest}
	}
	jailed := func(name string) jail.Options { return jail.Options{Options: options(name), Trees: treePlaces(h)} }
	userHome, _ := os.UserHomeDir() // without one, there is none to hide
	return backends{
		firecracker.New(options("firecracker")),
		qemu.New(options("qemu")),
		container.NewKata(jailed("kata")),
		container.NewGVisor(jailed("gvisor")),
		container.New(jailed("container")),
		process.New(jailed("process"), userHome, h.Config, h.State, h.Cache),
	}, nil
}

func sharesKernel(backend vm.Backend) bool {
	_, jailed := backend.(*jail.Backend)
	return jailed
}

// caveat is what `doctor` says of a back end, whether or not it works.
func caveat(backend vm.Backend) string {
	if _, isKata := backend.(*container.Kata); isKata {
		return container.KataCaveat
	}
	return ""
}

func treePlaces(h home.Home) []string { return []string{h.Cache, h.State} }

// PruneUnpacked frees the unpacked form of each image that has left the cache,
// unless a sandbox runs on it. A stopped one unpacks its own copy again.
func PruneUnpacked(ctx context.Context, h home.Home) error {
	cached := image.NewCache(h.Cache).List()
	return jail.Prune(ctx, treePlaces(h), func(id string) bool {
		return slices.ContainsFunc(cached, func(e image.Entry) bool { return e.ID == id })
	})
}
