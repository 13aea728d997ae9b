package session

import (
	"context"
	"os"
	"slices"

	"cohort/session/agent"
	"cohort/session/changes"
	"cohort/session/config"
	"cohort/session/cost"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/ports"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// State is everything that a deck shows except the screens and the decision
// log. It is a copy: the holder may keep it and read it from any goroutine.
type State struct {
	Sandboxes []Sandbox
	Panes     []pane.Info
	Layout    layout.Layout
	Leases    []lease.Lease
	Questions []egress.Question // connections that are held for an answer
	Trust     []project.TrustRequest
	Notices   []events.Notice // oldest first, until dismissed
	User      config.User
	Costs     cost.Summary
	// FirstRun means that the user has yet to choose an agent. See launch.Launcher.FirstRun.
	FirstRun bool
}

// State returns what a deck shows.
func (m *Manager) State() State {
	state := State{
		Leases: m.Access.AllLeases(), Questions: m.Access.Approvals.Questions(), Notices: m.Events.Notices(),
		User: m.Projects.User(), FirstRun: m.Launcher.FirstRun(), Costs: m.Costs.Summary(),
	}
	// The panes come first, so that none is of a sandbox too new to be listed.
	state.Panes, state.Layout = m.Panes.All()
	sandboxes := m.Sandboxes.All()
	state.Sandboxes = slices.Grow(state.Sandboxes, len(sandboxes))
	for _, sb := range sandboxes {
		state.Sandboxes = append(state.Sandboxes, m.describe(sb))
		request := sb.Project.Question()
		if request != nil && !slices.ContainsFunc(state.Trust, func(r project.TrustRequest) bool { return r.Project == request.Project }) {
			state.Trust = append(state.Trust, *request)
		}
	}
	return state
}

// Sandbox describes one isolated machine.
type Sandbox struct {
	Name    string        `json:"name"`
	Project string        `json:"project"`
	State   sandbox.State `json:"state"`
	Backend string        `json:"backend"`
	// Host is empty for this machine. HostProblem says why it is Unreachable.
	Host        string `json:"host,omitempty"`
	HostProblem string `json:"host_problem,omitempty"`
	// Paused says why its programs wait for room on a disk, if they do. It is running all the same.
	Paused string `json:"paused,omitempty"`
	vm.Isolation
	CutOff bool `json:"cut_off"`
	changes.Inflow
	// Task marks a fork that was made for one piece of work.
	Task bool `json:"task,omitempty"`
	// Group names the tasks that were started together with it.
	Group string `json:"group,omitempty"`
	// Agent is the zero one if it has none, or has not started under this daemon.
	Agent agent.Info `json:"agent,omitzero"`
	// Steps is the work in hand, such as a start; the last one is under way.
	Steps []vm.Step `json:"steps,omitempty"`
	// Failure says why the last start failed or the machine ended by itself.
	// It can quote the guest's console.
	Failure string `json:"failure,omitempty"`
	// Untrusted means that it will start once its cohort.toml is accepted.
	Untrusted bool `json:"untrusted,omitempty"`
	// Ports are those that listen or are forwarded, in order.
	Ports []ports.Port `json:"ports,omitempty"`
}

// Sandbox describes the sandbox with the given name.
func (m *Manager) Sandbox(name string) (Sandbox, error) {
	sb, err := m.Sandboxes.Get(name)
	if err != nil {
		return Sandbox{}, err
	}
	return m.describe(sb), nil
}

func (m *Manager) describe(sb *sandbox.Sandbox) Sandbox {
	status, conn := sb.Status(), sb.Conn()
	record := status.Record
	var group string
	if record.Task {
		group = record.Assignment.Group
	}
	return Sandbox{
		Name: sb.Name, Group: group, Project: record.Project, State: status.State, Host: record.Host, HostProblem: problem.Text(status.HostProblem),
		Backend: record.Backend, Isolation: record.Isolation, CutOff: m.Access.IsCutOff(sb), Task: record.Task, Agent: sb.Settings().Profile.Describe(),
		Paused: status.Paused, Steps: status.Steps, Failure: problem.Text(status.Failure), Untrusted: status.Untrusted, Ports: m.Ports.List(conn), Inflow: m.Workspaces.Inflow(conn),
	}
}

// Client is a terminal that has been handed over to show the deck.
type Client struct {
	Terminal *os.File
	Env      []string
	Dir      string
	Resized  <-chan struct{}
	ReadOnly bool
	// Focus is the pane that the user asked for, or 0.
	Focus layout.PaneID
}

// Settings returns what a sandbox would run with, as the files stand now.
func (m *Manager) Settings(ctx context.Context, name string) (config.Settings, error) {
	sb, err := m.Sandboxes.Get(name)
	if err != nil {
		return config.Settings{}, err
	}
	return sb.ReadSettings(ctx).Settings, nil
}
