package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cohort/session/agent"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
)

// sandbox is one machine of a project, running or not.
type sandbox struct {
	name    string
	project *project
	// turn is full while an operation runs.
	turn   chan struct{}
	meter  agent.Meter
	signIn signInState

	// Writing these takes the turn and m.mu; reading them takes either.
	backend backends.Backend
	record  store.Sandbox
	state   SandboxState
	machine vm.Machine  // nil unless running
	conn    *connection // nil unless the guest answers
	mounts  []vm.Volume // the copies of its [[mount]] folders at the last start
	removed bool

	// These are guarded by m.mu.
	operations  int // running or waiting for their turn
	waking      bool
	stopWaiting context.CancelFunc      // set while it waits for its host
	abort       context.CancelCauseFunc // gives up the slow part of a start
	steps       []vm.Step
	failure     string
	untrusted   bool
	gitIdentity map[string]string
	grants
}

func newSandbox(record store.Sandbox, project *project, backend backends.Backend) *sandbox {
	if backend.Host != nil {
		record.Host, record.Arch = backend.Host.Name(), cmp.Or(record.Arch, backend.Host.Arch())
	}
	return &sandbox{name: record.Name, project: project, backend: backend, turn: make(chan struct{}, 1), record: record, state: Stopped}
}

// describe copies what a user sees. The caller holds m.mu.
func (sb *sandbox) describe() Sandbox {
	state, hostProblem := sb.shownState()
	return Sandbox{
		Name: sb.name, Project: sb.record.Project, State: state, Host: sb.record.Host, HostProblem: hostProblem,
		Backend: sb.record.Backend, Isolation: sb.record.Isolation, CutOff: sb.cutOff, Task: sb.record.Task, Agent: describeAgent(sb.agent),
		Steps: slices.Clone(sb.steps), Failure: sb.failure, Untrusted: sb.untrusted, Ports: sb.conn.describePorts(), Inflow: sb.conn.describeFlow(),
	}
}

func (sb *sandbox) checkPresent() error {
	if sb.removed {
		return fmt.Errorf("%s has been removed", sb.name)
	}
	return nil
}

func (sb *sandbox) notRunning() error {
	if sb.state == Unknown {
		return problem.New("%s has not said whether %s runs", sb.record.Host, sb.name).Hint("`cohort resume %s` asks again", sb.name)
	}
	if sb.state == Running {
		return problem.New("%s runs but does not answer", sb.name).Hint("`cohort resume %s` tries again, and `cohort stop %[1]s` ends it", sb.name)
	}
	return problem.New("%s is %s", sb.name, sb.state).Hint("`cohort resume %s` starts it", sb.name)
}

// own names one of the back end's machines.
func (sb *sandbox) own(id vm.ID) store.Machine {
	return store.Machine{Backend: sb.backend.Name, ID: id, Host: sb.record.Host}
}

func (m *Manager) sandbox(name string) (*sandbox, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if sb := m.sandboxes[name]; sb != nil {
		return sb, nil
	}
	if len(m.sandboxes) == 0 {
		return nil, problem.New("there is no sandbox %q", name).Hint("`cohort up DIR` makes one")
	}
	return nil, problem.New("there is no sandbox %q", name).Hint("The sandboxes are: %s", strings.Join(slices.Sorted(maps.Keys(m.sandboxes)), ", "))
}

// Sandbox describes the sandbox with the given name.
func (m *Manager) Sandbox(name string) (Sandbox, error) {
	sb, err := m.sandbox(name)
	if err != nil {
		return Sandbox{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return sb.describe(), nil
}

func (m *Manager) recordOf(sb *sandbox) store.Sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sb.record
}

// allSandboxes lists the sandboxes, oldest first. The caller holds m.mu.
func (m *Manager) allSandboxes() []*sandbox {
	return slices.SortedFunc(maps.Values(m.sandboxes), func(a, b *sandbox) int {
		return cmp.Or(a.record.Created.Compare(b.record.Created), cmp.Compare(a.name, b.name))
	})
}

// sandboxesWhere lists, oldest first, the sandboxes that match accepts under m.mu.
func (m *Manager) sandboxesWhere(match func(*sandbox) bool) []*sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(m.allSandboxes(), func(sb *sandbox) bool { return !match(sb) })
}

// nameTaken reports whether a sandbox has the name. The caller holds m.mu.
func (m *Manager) nameTaken(name string) bool { return m.sandboxes[name] != nil }

// connected returns a sandbox's connection, waiting out a start that is under way.
func (m *Manager) connected(ctx context.Context, name string) (sb *sandbox, conn *connection, err error) {
	if sb, err = m.sandbox(name); err != nil {
		return nil, nil, err
	}
	if err := m.reachFor(ctx, sb); err != nil {
		return nil, nil, err
	}
	err = m.Events.Await(ctx, func() (bool, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if conn = sb.conn; conn != nil && conn.ready {
			return true, nil
		}
		if sb.operations > 0 {
			return false, nil
		}
		return false, cmp.Or(sb.checkPresent(), sb.notRunning())
	})
	return sb, conn, err
}
