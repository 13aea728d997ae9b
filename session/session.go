// Package session is what lasts through time: sandboxes, panes, snapshots and what the
// user has trusted. This package only wires its parts together. Each of them is a
// package beneath it, which owns its state and says which goroutines it runs.
package session

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"cohort/session/access"
	"cohort/session/activity"
	"cohort/session/agent/install"
	"cohort/session/agent/signin"
	"cohort/session/agent/task"
	"cohort/session/agent/turn"
	"cohort/session/background"
	"cohort/session/changes"
	"cohort/session/config"
	"cohort/session/cost"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/imagebuild"
	"cohort/session/journal"
	"cohort/session/launch"
	"cohort/session/mounts"
	"cohort/session/pane"
	"cohort/session/ports"
	"cohort/session/project"
	"cohort/session/provision"
	"cohort/session/sandbox"
	"cohort/session/shell"
	"cohort/session/trial"
	"cohort/session/trial/history"
	"cohort/session/trial/record"
	"cohort/store"
	"cohort/vm/backends"
	"cohort/vm/egress"
	"cohort/vm/egress/modelapi"
	"cohort/vm/lease"
)

// Manager is one user's session. The daemon holds one. It is safe for concurrent use.
type Manager struct {
	Home       home.Home
	Events     *events.Hub
	Hosts      *hosts.Hosts
	Projects   *project.Projects
	Sandboxes  *sandbox.Sandboxes
	Panes      *pane.Panes
	Shells     *shell.Shells
	Access     *access.Access
	Costs      *cost.Costs
	Journal    *journal.Journal
	Workspaces *changes.Workspaces
	Ports      *ports.Ports
	Agents     *install.Installer
	SignIns    *signin.SignIns
	Turns      *turn.Turns
	Tasks      *task.Tasks
	Launcher   *launch.Launcher
	Activity   *activity.Monitor
	Trials     *trial.Trials
	History    *history.History

	work *background.Group
	db   *store.DB
}

// Open loads a home's session and adopts the machines that still run. When ctx
// ends, so does the work in hand; Close must still be called. Saved config files
// apply by themselves only after Projects.Watch.
func Open(ctx context.Context, h home.Home, local backends.List) (*Manager, error) {
	hub := &events.Hub{}
	projects := &project.Projects{Home: h, Events: hub}
	if err := projects.Load(); err != nil {
		return nil, err
	}
	db, err := store.Open(h.Database())
	if err != nil {
		return nil, err
	}
	broker, err := lease.NewBroker(db, lease.NewVault(h.Keys(), h.Moved), hub.Changed)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	m := &Manager{Home: h, Events: hub, Projects: projects, work: background.New(ctx), db: db}
	m.wire(broker, local)
	if err := m.recover(); err != nil {
		m.work.Close()
		return nil, errors.Join(err, m.closeParts())
	}
	return m, nil
}

// wire makes each part from those before it, and then gives the earlier ones what they declare of later ones.
func (m *Manager) wire(broker *lease.Broker, local backends.List) {
	ctx, h, db, hub, projects := m.work.Context(), m.Home, m.db, m.Events, m.Projects
	m.Hosts = &hosts.Hosts{Context: ctx, Home: h, Events: hub, Backends: local, User: projects.User}
	sandboxes := &sandbox.Sandboxes{Work: m.work, Home: h, DB: db, Events: hub, Hosts: m.Hosts, Projects: projects}
	m.Sandboxes = sandboxes
	m.Panes = &pane.Panes{Work: m.work, Home: h, DB: db, Events: hub, Sandboxes: sandboxes}
	m.Shells = &shell.Shells{Sandboxes: sandboxes}
	m.Access = &access.Access{
		Home: h, DB: db, Events: hub, Projects: projects, Sandboxes: sandboxes,
		Broker: broker, Log: egress.NewLog(db, hub.Changed), Approvals: hub.NewApprovals(),
	}
	m.Journal = journal.Open(m.work, journal.Config{
		Dir: h.Journals(), Events: hub, Enabled: func() bool { return projects.User().Record != config.RecordOff },
		Exists: sandboxes.Has, IsThrowAway: sandboxes.IsThrowAway, Conceal: broker.Conceal, UnreadConcealer: broker.UnreadConcealer, SecretOf: broker.SecretOf,
	})
	m.Costs = &cost.Costs{Work: m.work, Home: h, DB: db, Events: hub, Projects: projects, Sandboxes: sandboxes, Panes: m.Panes}
	m.Workspaces = &changes.Workspaces{Home: h, Events: hub, Sandboxes: sandboxes}
	copies := &mounts.Mounts{Dir: filepath.Join(h.Workspaces(), "mounts"), Private: m.Workspaces.Private(), Events: hub, Sandboxes: sandboxes}
	provisioner := &provision.Provisioner{Home: h, Events: hub}
	m.Agents = &install.Installer{Home: h, DB: db, Events: hub, Hosts: m.Hosts, Projects: projects, Sandboxes: sandboxes, Access: m.Access}
	m.SignIns = &signin.SignIns{Events: hub, Broker: broker, Sandboxes: sandboxes, Panes: m.Panes, Agents: m.Agents}
	m.Ports = &ports.Ports{Events: hub, Sandboxes: sandboxes, LinksShown: m.SignIns.LinksShown, AfterOutput: m.SignIns.Check} // A sign-in prints too.
	m.Turns = &turn.Turns{Events: hub, Sandboxes: sandboxes, Panes: m.Panes, Workspaces: m.Workspaces, Agents: m.Agents, Access: m.Access, Journal: m.Journal}
	m.Launcher = &launch.Launcher{
		Context: ctx, Home: h, DB: db, Events: hub, Projects: projects, Sandboxes: sandboxes,
		Panes: m.Panes, Workspaces: m.Workspaces, Agents: m.Agents, Provisioner: provisioner,
	}
	m.Tasks = &task.Tasks{
		Home: h, Projects: projects, Sandboxes: sandboxes, Panes: m.Panes, Workspaces: m.Workspaces,
		Launcher: m.Launcher, Agents: m.Agents, SignIns: m.SignIns, Turns: m.Turns, Access: m.Access, Costs: m.Costs, Journal: m.Journal,
	}
	m.Activity = &activity.Monitor{Events: hub, Sandboxes: sandboxes, Panes: m.Panes, Access: m.Access, Workspaces: m.Workspaces, Costs: m.Costs}
	m.Trials = &trial.Trials{Home: h, DB: db, Events: hub, Projects: projects, Sandboxes: sandboxes, Access: m.Access}
	m.History = &history.History{
		Work: m.work, Events: hub, Recordings: record.NewRecorder(filepath.Join(h.Workspaces(), "recordings")),
		Projects: projects, Sandboxes: sandboxes, Turns: m.Turns,
	}

	hub.Done, hub.Attended = ctx.Done(), func(attended bool) {
		m.Access.Approvals.SetAttended(attended)
		m.Journal.Attended(attended)
	}
	projects.Context, projects.DB, projects.Leases, projects.Registries = ctx, db, broker, m.Hosts.Registries
	projects.Sandboxes, projects.UserChanged = sandboxes, m.cleanUpRecords
	m.Panes.Agents, m.Panes.Recorder, m.Panes.TurnChanged = m.Agents, m.History, m.Turns.Changed
	m.Access.SignIns, m.Agents.SignIns = m.SignIns, m.SignIns
	m.Access.Models = func(sb *sandbox.Sandbox) egress.Models { return m.Turns.Models(sb, m.Costs.Models(sb)) }
	m.Access.Forgetting, m.Access.Log.Heard = m.Journal.Removed, func(d egress.Decision) {
		hub.Decided(d)
		m.Journal.Decided(d)
	}
	m.Costs.Charged = func(sb *sandbox.Sandbox, call modelapi.Call, spent cost.Spent) {
		m.Panes.ModelCalled(sb, call)
		m.Journal.Called(sb.Name, call, spent)
	}
	sandboxes.Parts = sandbox.Parts{
		Access: m.Access, Screens: m.Panes, Files: m.Workspaces, History: m.History, Journal: m.Journal, SignIns: m.SignIns,
		Tasks: m.Tasks, Mounts: copies, AgentPackage: m.Agents,
		Images: &imagebuild.Builder{Home: h, Trials: m.Trials, Workspaces: m.Workspaces},
		Services: []sandbox.Service{
			m.Workspaces.Attach, provisioner.Begin, m.Agents.Install, provisioner.Finish, m.Tasks.KeepPrepared,
			m.Turns.Attach, m.Panes.Attach, m.Shells.Attach, m.Ports.Attach,
		},
		OnSettings: []func(*sandbox.Conn, project.Settings){
			m.Ports.SettingsChanged, m.Workspaces.SettingsChanged, provisioner.SettingsChanged, m.Agents.SettingsChanged,
		},
		OnRemove: []func(*sandbox.Sandbox) error{m.Panes.Forget, m.Access.Forget, m.Costs.Forget, m.History.Forget, m.Workspaces.Forget, copies.Collect},
	}
}

// recover picks up where the last daemon left off, however that one ended.
func (m *Manager) recover() error {
	for _, load := range []func() error{m.Sandboxes.Load, m.Access.Load, m.Panes.Load, m.Costs.Load, m.Sandboxes.CollectGarbage} {
		if err := load(); err != nil {
			return fmt.Errorf("cannot read %s: %w", m.Home.Database(), err)
		}
	}
	if err := m.Workspaces.CleanUp(); err != nil {
		return err
	}
	m.cleanUpRecords()
	m.Sandboxes.Adopt()
	return nil
}

func (m *Manager) cleanUpRecords() {
	m.History.CleanUp()
	m.Journal.CleanUp()
}

// Close saves the session and lets go of its machines, which run on.
func (m *Manager) Close() error {
	m.work.Close()
	m.Sandboxes.Release()
	return errors.Join(m.Panes.Save(), m.closeParts())
}

func (m *Manager) closeParts() error {
	m.Hosts.Close()
	err := errors.Join(m.Projects.Close(), m.Costs.Close(), m.Access.Log.Close())
	m.Journal.Close()
	return errors.Join(err, m.Access.Broker.Close(), m.db.Close())
}
