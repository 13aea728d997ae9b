//go:build linux

// Package enclosed runs a sandbox inside a pod whose runtime is already the wall.
package enclosed

import (
	"context"

	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// Backend runs machines inside the pod that this process is in.
type Backend struct {
	options statedir.Options
	name    string
	tier    vm.Tier
}

// NewGVisor returns the back end for a pod on gVisor's kernel. It touches no file.
func NewGVisor(options statedir.Options) *Backend {
	return &Backend{options, "gvisor", vm.TierUserspace}
}

// NewKata returns the back end for a pod in a Kata VM. It touches no file.
func NewKata(options statedir.Options) *Backend { return &Backend{options, "kata", vm.TierVM} }

var errUnbuilt = problem.New("this back end cannot run a sandbox yet").
	Hint("It will need a newer runsc than Debian 12 has: see vm/enclosed/podtest/runsc.sh")

// Name implements vm.Backend.
func (b *Backend) Name() string { return b.name }

// Probe implements vm.Backend.
func (b *Backend) Probe(context.Context) (vm.Isolation, error) {
	return vm.Isolation{Tier: b.tier}, errUnbuilt
}

// Create implements vm.Backend.
func (b *Backend) Create(context.Context, vm.ID, vm.Spec, vm.Progress) error { return errUnbuilt }

// Start implements vm.Backend.
func (b *Backend) Start(context.Context, vm.ID, vm.Spec, vm.Progress) (vm.Machine, error) {
	return nil, errUnbuilt
}

// Adopt implements vm.Backend.
func (b *Backend) Adopt(context.Context, vm.ID) (vm.Machine, error) { return nil, vm.ErrStopped }

// Remove implements vm.Backend.
func (b *Backend) Remove(context.Context, vm.ID) error { return nil }

// Copy implements vm.Copier.
func (b *Backend) Copy(context.Context, vm.ID, vm.ID) (vm.Copied, error) {
	return vm.Copied{}, errUnbuilt
}

// Import implements vm.Importer.
func (b *Backend) Import(context.Context, string, vm.ID) error { return errUnbuilt }
