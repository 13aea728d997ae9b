//go:build linux

// Package jail is what the back ends without a virtual machine share: machines'
// folders, unpacked images, namespaces, limits and copies. A Driver adds what
// runs in the namespaces.
//
// A machine is one helper process (see userns) that follows a stage.Plan and then turns
// into a runtime or the guest. Every mount is in that process's own namespace and
// every process descends from it, so killing it leaves nothing but its cgroups.
// No part of a machine, the runtime included, is ever the host's root.
//
// All state is on disk, so that a later process can take over at any instant:
//
//	images/ID/     the state folder's own copy of an image
//	machines/ID/   see folder
//	layers/ID/     what copies share; see package layers
//
// and unpacked images are apart; see trees. A Backend also remembers which
// runtime works. Each Machine has one goroutine that waits for it to end, and one
// that follows its guard (see diskguard).
package jail

import (
	"cohort/vm"
	"cohort/vm/jail/stage"
	"cohort/vm/statedir"
)

// Options is what a back end needs from its host.
type Options struct {
	statedir.Options
	// Trees lists folders in which to unpack images. The first that this user can
	// write is used, so a cache goes before the state folder.
	Trees []string
}

// A Driver is one kind of jail.
type Driver struct {
	Name string
	Tier vm.Tier
	// HostTools means that machines have no image, and one user where others
	// have a whole system's.
	HostTools bool
	// SharesLayers means that a copy runs on the layers that it shares, which its plan
	// mounts as Boot.Lower. Otherwise its first start copies them.
	SharesLayers bool
	// Runtimes lists what is installed, the preferred first. missing says how to
	// install one more, and is shown if none of them works.
	Runtimes func() (installed []Runtime, missing error)
}

// A Runtime is one way to run a Driver's machines.
type Runtime struct {
	Name string
	// GuestListens means that the guest cannot inherit the link's listening socket
	// as descriptor 3, and makes its own in Boot.LinkDir. It has a kernel of its own,
	// and so no use for the cgroups' files, which others get at reserve.HandoverFD.
	GuestListens bool
	Plan         func(Boot) (stage.Plan, error)
}

// Boot is one start of a machine. Its paths are the host's.
type Boot struct {
	vm.Spec
	Root    string   // the unpacked image
	Lower   []string // the layers between that and the disk, the top one first
	Guest   string   // cohort-guest
	LinkDir string
	// Trial means that the guest is to exit as soon as it could serve.
	Trial bool
}

// MaxPTYs is an option of devpts. By default, all of a host's sandboxes have 3,072 terminals between them.
const MaxPTYs = "max=1024"

// UserID is the sandbox's ordinary user.
const UserID = 1000
