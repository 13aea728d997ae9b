package vm

import (
	"context"
	"errors"
)

// A Descriptor says what a back end is like. It is known on every platform, and
// while the back end's host is out of reach.
type Descriptor struct {
	// Name is the value of `backend` in cohort.toml.
	Name string
	// Tier is the most that it gives. Backend.Probe says what it gives on one host.
	Tier Tier
	// SavesMemory means that it is a Suspender, and that its copies hold running programs.
	SavesMemory bool
	// NeedsNoImage means that it runs the host's own programs.
	NeedsNoImage bool
	// Caveat says how far it is known to work on any host.
	Caveat string
	// Host is set if it runs on another machine, and so may be unreachable.
	Host Host
}

// SharesKernel reports whether no VM stands between a sandbox and the host's kernel.
func (d Descriptor) SharesKernel() bool { return d.Tier < TierVM }

// HostName is empty for a back end on this machine.
func (d Descriptor) HostName() string {
	if d.Host == nil {
		return ""
	}
	return d.Host.Name()
}

// ErrUnreachable is in the error of each call that a Host did not answer. Such a
// call may have been done, or not.
var ErrUnreachable = errors.New("cannot reach")

// A Host is another machine that runs back ends.
type Host interface {
	Name() string
	// Arch is its processor, as GOARCH spells it. It is empty until the host has answered.
	Arch() string
	// Trouble says why the host is out of reach. It is nil while connected, and before the first attempt.
	Trouble() error
	// Reach makes one attempt to connect, unless there is a connection.
	Reach(ctx context.Context) error
	// KeepDialing blocks until the host is connected, and makes attempts meanwhile.
	KeepDialing(ctx context.Context) error
	// WaitConnected blocks until the host is connected. It does not dial.
	WaitConnected(ctx context.Context) error
}
