//go:build linux

// Package container runs a sandbox from an OCI bundle: in namespaces with crun or
// runc (tier 2), or on gVisor's kernel with runsc (tier 3).
//
// The runtime itself runs inside the jail, as the sandbox's root. So it never has
// a right on the host that a flaw in it could hand over, it needs no cgroup, and
// its state goes with its mounts.
//
// Kata (tier 4) has no use for a jail, and goes through the user's container engine
// instead. It remembers which engine works, and each of its machines has one
// goroutine, which waits for the container to end.
package container

import (
	"os/exec"
	"path/filepath"

	"cohort/vm"
	"cohort/vm/jail"
	"cohort/vm/problem"
)

var (
	crun  = runtime{name: "crun", flags: []string{"--cgroup-manager=disabled"}}
	runc  = runtime{name: "runc", flags: []string{"--rootless=true"}}
	runsc = runtime{name: "runsc", gVisor: true, flags: []string{
		"--network=none", "--ignore-cgroups",
		"--net-raw",         // for iptables, which captures connections
		"--host-uds=create", // for the link; it lets the guest connect to no socket of the host's
		"--overlay2=none",   // or the root's changes would be lost at each stop
		"--file-access-mounts=exclusive",
	}}
)

// New returns the `container` back end. It prefers crun, which starts sooner.
func New(options jail.Options) *jail.Backend {
	return jail.New(options, driver("container", vm.TierContainer, crun, runc))
}

// NewGVisor returns the `gvisor` back end.
func NewGVisor(options jail.Options) *jail.Backend {
	return jail.New(options, driver("gvisor", vm.TierUserspace, runsc))
}

// driver runs on any of the runtimes. The last one is that which works on most hosts.
// gVisor shares no layers, as its guest could not make their folders renameable.
func driver(name string, tier vm.Tier, runtimes ...runtime) jail.Driver {
	return jail.Driver{Name: name, Tier: tier, SharesLayers: tier == vm.TierContainer, Runtimes: func() (found []jail.Runtime, missing error) {
		for _, r := range runtimes {
			if _, missing = r.find(); missing == nil {
				found = append(found, jail.Runtime{Name: r.name, GuestListens: r.gVisor, Plan: r.plan})
			}
		}
		return found, missing
	}}
}

// A runtime is an OCI runtime's program.
type runtime struct {
	name   string
	flags  []string
	gVisor bool
}

func (r runtime) find() (string, error) {
	for _, name := range []string{r.name, "/usr/sbin/" + r.name} { // which is not on a user's PATH
		if path, err := exec.LookPath(name); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", problem.New("%s is not installed", r.name).Hint("Run: sudo apt-get install %s", r.name)
}
