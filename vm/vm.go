// Package vm is the wall around a sandbox: what a back end must do, and how
// strong each one is. It holds no state and starts no goroutines.
package vm

import (
	"context"
	"crypto/rand"
	"io"
	"strings"
	"time"

	"cohort/vm/problem"
)

// ID names one machine's disks and saved memory. The caller chooses it and
// records it before the back end hears of it, so a crash leaves nothing unnamed.
type ID string

// NewID returns an ID that no machine has had.
func NewID() ID { return ID(strings.ToLower(rand.Text()[:16])) }

// Resources is how much of the host a machine may use.
type Resources struct {
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
}

// Spec is what a machine is made of.
type Spec struct {
	Resources
	// Image is an OCI reference or the absolute path of a saved image; empty for
	// the default one. Backend.Start reads it only to replace a damaged one.
	Image string
	// Volumes are set at each boot. A suspended machine keeps those that it had.
	Volumes []Volume
	// ThrowAway means that the machine is removed once it ends, so nothing of it
	// need survive a power cut.
	ThrowAway bool
	// Sandbox names whose machine it is, for a back end that keeps each sandbox's machines apart.
	Sandbox string
}

// A Volume is a folder of the host's that not even the guest's root can change.
type Volume struct {
	// Dir never changes, and its last element is unique to its content, so that a
	// back end can share one form of it among machines. A back end keeps what a
	// running or suspended machine needs: Dir may be deleted once Start returns.
	Dir string
	// At is where the guest sees it.
	At string
	// Public means that it holds nothing of the user's, so that a registry may keep it.
	Public bool
}

// Errors that Backend.Adopt returns for a machine that is not running.
var (
	ErrStopped   = problem.New("the machine is stopped").Kind(problem.Stopped)
	ErrSuspended = problem.New("the machine is suspended").Kind(problem.Suspended)
)

// ErrEvicted comes with one of those, once, if the machine's host has ended it against its owner's wish.
var ErrEvicted = problem.New("the cluster ended its pod").Kind(problem.Evicted)

// ErrDamaged marks stored files that are not as they were written.
var ErrDamaged = problem.New("damaged").Kind(problem.Damaged)

// ErrNotReady marks a Probe that failed for a reason that the user can mend, on
// a host that has what the back end needs.
var ErrNotReady = problem.New("this host could run it").Kind(problem.NotReady)

// ErrCannotBoot is in the error of a new machine's Start if the back end has failed its
// self-test. For a while Probe returns it too, together with the Isolation.
var ErrCannotBoot = problem.New("it failed its self-test on this host").Kind(problem.CannotBoot)

// ErrDiskOnly is what a Suspender returns if its self-test could not save and restore a guest.
var ErrDiskOnly = problem.New("its memory cannot be saved on this host").Kind(problem.DiskOnly)

// A Backend runs machines on one kind of isolation. Calls about different
// machines may overlap; calls about one machine do not. Every call may be cut
// short by a crash: Adopt and Remove then put things right.
type Backend interface {
	// Name is the value of `backend` in cohort.toml.
	Name() string
	// Probe finds what this host really gives. An error says why the back end
	// cannot run here and, on its later lines, how to get it. Slow work goes to
	// ProgressOf(ctx).
	Probe(ctx context.Context) (Isolation, error)
	// Create makes a stopped machine with an empty private disk, and builds the
	// image first if it must. The machine keeps that image for life.
	Create(ctx context.Context, id ID, spec Spec, report Progress) error
	// Start boots a stopped machine or continues a suspended one, which keeps
	// the size that it had. If saved memory cannot be used, Start boots the disk
	// and reports a warning. The machine outlives ctx and this process.
	Start(ctx context.Context, id ID, spec Spec, report Progress) (Machine, error)
	// Adopt finds a machine that an earlier process started, and sets it going
	// if that process left it paused. Else it returns ErrStopped or ErrSuspended.
	Adopt(ctx context.Context, id ID) (Machine, error)
	// Remove kills the machine and deletes its files, whole or half made.
	// Removing an unknown machine is no error.
	Remove(ctx context.Context, id ID) error
}

// A Machine is one running sandbox.
type Machine interface {
	// Isolation is what the machine really runs under.
	Isolation() Isolation
	// Dial opens the byte stream under the link, waiting for the guest if it is
	// still booting. Call it again when the stream breaks.
	Dial(ctx context.Context) (io.ReadWriteCloser, error)
	// Done is closed once the machine has ended, for whatever reason.
	Done() <-chan struct{}
	// Console returns the last lines of the console. The guest wrote them.
	Console() string
	// Kill ends the machine as a power cut would, and waits until it is gone.
	Kill() error
	// Release stops watching the machine and leaves it as it is.
	Release()
}

// A Capped is a Machine whose programs are the host's own, under the host's limits.
type Capped interface {
	// Unenforced names those of "CPU", "memory" and "processes" that have no limit.
	Unenforced() []string
}

// An Explained is a Machine that may know why it has ended.
type Explained interface {
	// Cause is nil while the machine runs, and if the cause is not known.
	Cause() error
}

// CauseOf returns m's Cause, if it has one.
func CauseOf(m Machine) error {
	if explained, ok := m.(Explained); ok {
		return explained.Cause()
	}
	return nil
}

// A Suspender is a Backend that can put a machine's memory on disk.
type Suspender interface {
	// Suspend saves a running machine durably and ends it. After an error the
	// machine is still running.
	Suspend(ctx context.Context, id ID) error
}

// A Scheduler is a Backend whose machines may have to wait for a place to run.
type Scheduler interface {
	// Schedule waits, for as long as ctx lasts, until Start would not have to. It reports why it waits.
	Schedule(ctx context.Context, id ID, spec Spec, report Progress) error
}

// An Expirer is a Backend that deletes throw-away machines, and their copies, once their owner has been away for long.
type Expirer interface {
	// Keep exempts a machine from that.
	Keep(ctx context.Context, id ID) error
}

// A Copier is a Backend that can copy a machine. A snapshot is a copy that is
// never started; a restore and a fork are copies that are.
type Copier interface {
	// Copy makes to an independent machine in the state that from has at one
	// instant. The copy of a running or suspended machine is suspended if it
	// has memory. A running machine goes on, even after an error; to must then be removed.
	Copy(ctx context.Context, from, to ID) (Copied, error)
}

// A Sharer is a Copier whose copies take less space together than each would alone.
type Sharer interface {
	// Frees says how much space removing each of the machines would give back, if all the others stayed.
	Frees(ctx context.Context, machines []ID) ([]int64, error)
}

// An Importer is a Copier that can take a copy over from another state folder of its kind.
type Importer interface {
	// Import makes the copy id in dir, which has never been started, an independent machine
	// here, under the same id. It only reads dir. After an error, id must be removed here.
	Import(ctx context.Context, dir string, id ID, spec Spec) error
}

// Copied describes the result of Copier.Copy.
type Copied struct {
	Bytes     int64         // space on the host that the copy has added
	HasMemory bool          // false if only the disk was copied
	Pause     time.Duration // how long the original stood still
}
