package vm

import "context"

// A Guarded is a Machine that is paused before it takes too much of its host's
// disk, whether or not anybody follows it. See package diskguard.
type Guarded interface {
	// NextShortage returns the state as soon as that differs from last.
	NextShortage(ctx context.Context, last Shortage) (Shortage, error)
	// Instruct passes an order on, and does not wait for its effect.
	Instruct(ctx context.Context, order GuardOrder) error
}

// A Shortage says why a machine is paused, if it is.
type Shortage struct {
	// OverDisk means that its files take Used bytes, which is more than Limit.
	// Of those, Deleted are in files that have no name and are still open.
	OverDisk             bool
	Used, Deleted, Limit int64
	// HostFull means that the host's disk must have Wanted bytes free again.
	HostFull bool
	Wanted   int64
	// Frozen means that not even the guest runs. If MayAdmit, an order can change that.
	Frozen, MayAdmit bool
	// FrozenAt is when it was last Frozen, in Unix nanoseconds, so that no time goes unseen.
	FrozenAt int64
}

// Paused reports whether there is a shortage.
func (s Shortage) Paused() bool { return s.OverDisk || s.HostFull }

// A GuardOrder changes how a machine is guarded.
type GuardOrder struct {
	// DiskBytes, if set, is the new limit of a disk that has no size of its own.
	DiskBytes int64
	// Admit lets a frozen machine run until it has written a little more. That is
	// for its guest to stop its programs, and to serve a user who makes room.
	Admit bool
}
