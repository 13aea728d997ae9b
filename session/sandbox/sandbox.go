// Package sandbox is the life of sandboxes: their phases, and the operations that
// start, stop, copy and remove them. It knows the rest of the session only as Parts.
//
// Sandboxes owns the set of them, and each Sandbox its own state. Neither mu is
// held across I/O or a call to a part, so a part may read them under a lock of its
// own. Only the operation lock and Sandbox.applying are. The goroutines are:
//
//	per machine     one waits for it to end, or for its host to come back; two follow its guard
//	per connection  one waits for the link to break, and one pauses the programs
//	per operation   one, if nobody waits for the result
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"cohort/session/project"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
)

// A Sandbox is one machine of a project, running or not.
type Sandbox struct {
	Name    string
	Project *project.Project

	all       *Sandboxes
	created   time.Time // the record's, which never changes, so that sorting takes no lock
	slots     sync.Map
	shortage  *shortage
	operating chan struct{} // the operation lock, which is full while one runs
	applying  sync.Mutex    // keeps settings coming into force in the order they were read

	mu sync.Mutex
	// Only an operation writes these, so it may read them without mu.
	backend backends.Backend
	record  store.Sandbox
	life

	source   SettingsSource
	settings *project.Settings // nil until it first starts under this daemon
	// failure says why the last start failed, or why the machine ended by itself.
	failure     error
	steps       []vm.Step
	queue       queue
	stopWaiting context.CancelFunc // set while it waits for its host
	room        room
}

func (sb *Sandbox) edit(change func()) { sb.all.Events.Edit(&sb.mu, change) }

// locked reads something of the sandbox's under its lock.
func locked[T any](sb *Sandbox, field *T) T {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return *field
}

// Record returns what is stored of the sandbox.
func (sb *Sandbox) Record() store.Sandbox { return locked(sb, &sb.record) }

// Backend describes the back end that it is on.
func (sb *Sandbox) Backend() vm.Descriptor { return locked(sb, &sb.backend.Descriptor) }

// Phase says where it is in its life.
func (sb *Sandbox) Phase() Phase { return locked(sb, &sb.phase) }

// Conn is nil unless it is PhaseLinked or PhaseReady.
func (sb *Sandbox) Conn() *Conn { return locked(sb, &sb.conn) }

// Busy reports whether an operation runs or waits.
func (sb *Sandbox) Busy() bool {
	_, busy := sb.readyConn()
	return busy
}

// State says whether a sandbox's programs run. It is the user's view of a Phase.
type State string

// The states of a sandbox.
const (
	Running   State = "running"
	Suspended State = "suspended"
	Stopped   State = "stopped"
	// These two are for a sandbox on another host, which may be in any of the states above.
	Unknown     State = "unknown" // the host has yet to be asked
	Unreachable State = "unreachable"
)

// Status is a sandbox at one instant.
type Status struct {
	Record store.Sandbox
	State  State
	// HostProblem says why it is Unreachable.
	HostProblem error
	// Paused says why it is short of disk, if it is.
	Paused string
	// Steps is the work in hand, such as a start; the last one is under way.
	Steps []vm.Step
	// Failure says why the last start failed or the machine ended by itself.
	Failure error
	// Untrusted means that it will start once its cohort.toml is accepted.
	Untrusted bool
}

// Status describes the sandbox.
func (sb *Sandbox) Status() Status {
	paused := sb.shortage.pausedBy()
	sb.mu.Lock()
	defer sb.mu.Unlock()
	status := Status{Record: sb.record, State: sb.phase.state(), Paused: paused, Steps: slices.Clone(sb.steps)}
	if status.Untrusted = errors.Is(sb.failure, project.ErrUntrusted); !status.Untrusted {
		status.Failure = sb.failure
	}
	if host := sb.backend.Host; host != nil && sb.phase.mayRun() {
		if status.HostProblem = host.Trouble(); status.HostProblem != nil {
			status.State = Unreachable
		}
	}
	return status
}

func (sb *Sandbox) setFailure(err error) { sb.edit(func() { sb.failure = err }) }

// CheckPresent fails once the sandbox has been removed.
func (sb *Sandbox) CheckPresent() error {
	if sb.Phase() == PhaseRemoved {
		return sb.NotRunning()
	}
	return nil
}

// NotRunning explains why the sandbox cannot be used, and how to start it.
func (sb *Sandbox) NotRunning() error {
	switch phase := sb.Phase(); phase {
	case PhaseRemoved:
		return fmt.Errorf("%s has been removed", sb.Name)
	case PhaseUnknown:
		return problem.New("%s has not said whether %s runs", sb.Record().Host, sb.Name).Hint("`cohort resume %s` asks again", sb.Name)
	case PhaseStopped, PhaseSuspended:
		return problem.New("%s is %s", sb.Name, phase).Hint("`cohort resume %s` starts it", sb.Name)
	}
	return cmp.Or(sb.checkAnswers(), problem.New("%s runs but does not answer", sb.Name).Hint("`cohort resume %s` tries again, and `cohort stop %[1]s` ends it", sb.Name))
}
