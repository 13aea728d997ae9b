// Package session is what lasts through time: sandboxes, panes, snapshots and
// what the user has trusted. The daemon holds one Manager.
//
// Manager.mu guards what State shows and is never held across I/O; a pane's own
// lock may be taken inside it. Whatever starts, stops or copies a machine is an
// operation, and a sandbox has one at a time. The goroutines are:
//
//	per session     one saves screens and the layout, one reads changed config files
//	per machine     one waits for it to end, or for its host to come back
//	per connection  one waits for the link to break; two per pane read its output
//	                and send its size; two per forwarded port accept; one asks
//	                which ports listen; two keep the workspace in step
//	per host shell  three read its output, type into it and send its size
package session

import (
	"context"
	"errors"
	"image/color"
	"slices"
	"sync"
	"sync/atomic"

	"cohort/session/config"
	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/layout"
	"cohort/session/trial/record"
	"cohort/store"
	"cohort/vm/backends"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

// Manager runs one user's sandboxes. It is safe for concurrent use.
type Manager struct {
	home   home.Home
	db     *store.DB
	Hosts  *hosts.Hosts
	leases *lease.Broker
	log    *egress.Log
	desk   *egress.Approvals
	files  *watch.Watcher
	Events *events.Hub
	pacer  pacer
	// recordings has what `cohort replay` gives again.
	recordings *record.Recorder

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	unsaved   chan struct{}
	lastSaved atomic.Int64 // bytes of screens in the latest save
	saving    sync.Mutex   // makes stored panes and live ones change in the same order
	ruling    sync.Mutex   // makes gateways get policies in the order they were made
	keying    sync.Mutex   // guards the authorities' files
	fetching  sync.Map     // by agent, a channel that is full while it is fetched
	mounting  sync.Mutex   // guards the copies of mounted folders
	userFiles userFiles
	// saveFailure is why the latest save of the panes failed, or nil.
	saveFailure atomic.Pointer[error]

	mu                     sync.Mutex
	closed                 bool
	sandboxes              map[string]*sandbox
	projects               map[string]*project
	panes                  map[layout.PaneID]*pane
	deck                   deckRecord
	firstPane              layout.PaneID // see awaitingChoice
	user                   config.User
	grants                 config.Grants
	unechoed               int // batches of typed lines that are yet to be recorded
	foreground, background color.Color
}

// Open loads a home's session and adopts the machines that still run. When ctx
// ends, so does the work in hand; Close must still be called.
func Open(ctx context.Context, h home.Home, local backends.List) (*Manager, error) {
	m := &Manager{
		home: h, recordings: openRecorder(h), unsaved: make(chan struct{}, 1),
		sandboxes: map[string]*sandbox{}, projects: map[string]*project{}, panes: map[layout.PaneID]*pane{},
	}
	// Without the user's own denies and floor, nothing may run.
	user, userErr := config.LoadUser(h.Config)
	grants, grantsErr := config.LoadGrants(h.Config)
	if err := errors.Join(userErr, grantsErr); err != nil {
		return nil, err
	}
	m.user, m.grants = user, grants
	m.Events = &events.Hub{}
	var err error
	if m.db, err = store.Open(h.Database()); err != nil {
		return nil, err
	}
	if m.leases, err = lease.NewBroker(m.db, lease.NewVault(h.Keys(), h.Moved), m.Events.Changed); err != nil {
		return nil, errors.Join(err, m.db.Close())
	}
	m.ctx, m.cancel = context.WithCancel(ctx)
	m.log = egress.NewLog(m.db, m.Events.Changed)
	m.desk = egress.NewApprovals(m.Events.Changed)
	m.Events.Done, m.Events.Attended = m.ctx.Done(), m.desk.SetAttended
	m.Hosts = &hosts.Hosts{Context: m.ctx, Home: h, Events: m.Events, Backends: local, Usual: func() string {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.user.Host
	}}
	if m.files, err = config.Watch(m.fileChanged); err == nil {
		err = m.recover()
	}
	if err != nil {
		m.cancel()
		return nil, errors.Join(err, m.closeParts())
	}
	m.edit(func() { m.spawn(m.saveChanges) })
	m.watchFiles()
	return m, nil
}

// Close saves the session and lets go of its machines, which run on.
func (m *Manager) Close() error {
	m.edit(func() { m.closed = true })
	m.cancel()
	m.work.Wait()
	for _, sb := range m.sandboxesWhere(func(sb *sandbox) bool { return sb.machine != nil }) {
		(&operation{Manager: m, sb: sb}).disconnect()
		sb.machine.Release()
	}
	return errors.Join(m.saveDeck(), m.closeParts())
}

func (m *Manager) closeParts() (err error) {
	m.Hosts.Close()
	if m.files != nil {
		err = m.files.Close()
	}
	return errors.Join(err, m.log.Close(), m.leases.Close(), m.db.Close())
}

// spawn starts a goroutine that ends with m.ctx. The caller holds m.mu.
func (m *Manager) spawn(work func()) {
	if !m.closed {
		m.work.Go(work)
	}
}

// State returns what a deck shows.
func (m *Manager) State() State {
	state := State{Leases: m.allLeases(), Questions: m.desk.Questions()}
	m.mu.Lock()
	defer m.mu.Unlock()
	state.Layout, state.Notices, state.User = m.deck.Layout.Clone(), m.Events.Notices(), m.user
	state.FirstRun = m.awaitingChoice() != nil
	for _, sb := range m.allSandboxes() {
		state.Sandboxes = append(state.Sandboxes, sb.describe())
		request := sb.project.request()
		if request != nil && !sb.project.declined && !slices.ContainsFunc(state.Trust, func(r TrustRequest) bool { return r.Project == request.Project }) {
			state.Trust = append(state.Trust, *request)
		}
	}
	for _, p := range m.allPanes() {
		state.Panes = append(state.Panes, p.describe())
	}
	return state
}

// ConfigDir is the folder of the user's config.toml and themes.
func (m *Manager) ConfigDir() string { return m.home.Config }

// edit changes what State shows, and tells the watchers.
func (m *Manager) edit(change func()) {
	defer m.Events.Changed()
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func poke(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
