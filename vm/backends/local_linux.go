package backends

import (
	"context"
	"fmt"
	"os"
	"slices"

	"cohort/vm"
	"cohort/vm/container"
	"cohort/vm/firecracker"
	"cohort/vm/image"
	"cohort/vm/jail"
	"cohort/vm/process"
	"cohort/vm/qemu"
)

// Local returns this machine's back ends. guest is the path of cohort-guest.
func Local(in Folders, guest string) (all List, err error) {
	for _, d := range All {
		driver, err := open(d.Name, in, guest)
		if err != nil {
			return nil, err
		}
		all = append(all, Backend{d, driver})
	}
	return all, nil
}

func open(name string, in Folders, guest string) (vm.Backend, error) {
	options := in.options(name, guest)
	jailed := jail.Options{Options: options, Trees: in.trees()}
	switch name {
	case "firecracker":
		return firecracker.New(options), nil
	case "qemu":
		return qemu.New(options), nil
	case "kata":
		return container.NewKata(jailed), nil
	case "gvisor":
		return container.NewGVisor(jailed), nil
	case "container":
		return container.New(jailed), nil
	case "process":
		userHome, _ := os.UserHomeDir() // Without one, there is none to hide.
		return process.New(jailed, userHome, in.Config, in.State, in.Cache), nil
	}
	return nil, fmt.Errorf("the back end %s has no driver", name)
}

// trees lists the folders in which an image may be unpacked.
func (in Folders) trees() []string { return []string{in.Cache, in.State} }

// PruneUnpacked frees the unpacked form of each image that has left the cache,
// unless a sandbox runs on it. A stopped sandbox unpacks its own copy again.
func PruneUnpacked(ctx context.Context, in Folders) error {
	cached := image.NewCache(in.Cache).List()
	return jail.Prune(ctx, in.trees(), func(id string) bool {
		return slices.ContainsFunc(cached, func(e image.Entry) bool { return e.ID == id })
	})
}
