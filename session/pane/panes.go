// Package pane is the terminals: their screens, the programs that draw on them, and
// their layout. Panes owns the set of them and the layout, under a lock that is never
// held across I/O or while waiting for a screen. The goroutines are:
//
//	per session     one saves the screens and the layout
//	per pane        two read its output and tell it of its size and colours, for one connection
//	per host shell  three read its output, type into it and tell it of its size and colours
package pane

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"cohort/session/agent"
	"cohort/session/background"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/store"
	"cohort/vm/problem"
)

const maxPanes = 4000

// Agents is the agent that each guest is ready to run.
type Agents interface {
	// Installed returns it, or why the latest try left the guest without one, or neither.
	Installed(*sandbox.Conn) (*agent.Profile, error)
	// InstallAgain returns at once.
	InstallAgain(*sandbox.Conn)
	// KeyProblem says why the agent has no key, if it needs one. Unless that is settled, it is too early to tell.
	KeyProblem(*sandbox.Sandbox) (problem string, settled bool)
}

// Recorder hears what the user gives to a sandbox's panes.
type Recorder interface {
	Opened(sandbox string, id layout.PaneID, command []string, run *store.AgentRun)
	// Typed comes before the keys are sent, while the screen still shows what Enter may clear.
	// view works even once the pane has closed.
	Typed(sandbox string, id layout.PaneID, input []byte, view func(look func(*term.Screen)))
	// Closed must not call Panes.
	Closed(layout.PaneID)
}

// Panes is one session's panes.
type Panes struct {
	Work      *background.Group
	Home      home.Home
	DB        *store.DB
	Events    *events.Hub
	Sandboxes *sandbox.Sandboxes
	Agents    Agents
	Recorder  Recorder
	// TurnChanged hears that the agent in a pane begins a turn, or ends one.
	TurnChanged func(sb *sandbox.Sandbox, id layout.PaneID, begins bool)

	pacer pacer
	// behind has the panes that have yet to catch up with their programs. It is
	// nil until a connection's panes are attached, and the map is guarded by mu.
	behind sandbox.ConnSlot[map[*pane]bool]

	unsaved     events.Signal
	saving      sync.Mutex            // makes stored panes and live ones change in the same order
	lastSaved   atomic.Int64          // bytes of screens in the latest save
	saveFailure atomic.Pointer[error] // why the latest save failed, or nil

	describing sync.Mutex // keeps the calls of SetOuter in order, which alone changes outer

	mu    sync.Mutex
	byID  map[layout.PaneID]*pane
	deck  deckRecord
	outer term.Outer
}

func (ps *Panes) edit(change func()) { ps.Events.Edit(&ps.mu, change) }

func (ps *Panes) get(id layout.PaneID) (*pane, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byID[id]; p != nil {
		return p, nil
	}
	return nil, problem.New("there is no pane %d", id).Hint("`cohort pane ls` lists them")
}

// sorted lists the panes that match, by id. The caller holds ps.mu.
func (ps *Panes) sorted(match func(*pane) bool) (panes []*pane) {
	for _, p := range ps.byID {
		if match(p) {
			panes = append(panes, p)
		}
	}
	slices.SortFunc(panes, func(a, b *pane) int { return cmp.Compare(a.id, b.id) })
	return panes
}

// all returns the panes and their layout at one instant.
func (ps *Panes) all() ([]*pane, deckRecord) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.sorted(func(*pane) bool { return true }), deckRecord{Layout: ps.deck.Layout.Clone(), LastPane: ps.deck.LastPane}
}

func (ps *Panes) of(sb *sandbox.Sandbox) []*pane {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.sorted(func(p *pane) bool { return p.sandbox == sb })
}

// All describes the panes, by id, and says where they are.
func (ps *Panes) All() ([]Info, layout.Layout) {
	panes, deck := ps.all()
	return describeAll(panes), deck.Layout
}

// Of describes a sandbox's panes, by id.
func (ps *Panes) Of(sb *sandbox.Sandbox) []Info { return describeAll(ps.of(sb)) }

func describeAll(panes []*pane) (infos []Info) {
	infos = slices.Grow(infos, len(panes))
	for _, p := range panes {
		infos = append(infos, p.describe())
	}
	return infos
}

// reserveIDs returns the first of some ids that no pane has ever had.
func (ps *Panes) reserveIDs(count int) (layout.PaneID, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	first := ps.deck.LastPane + 1
	ps.deck.LastPane += layout.PaneID(count)
	return first, ps.checkRoom(count)
}

// checkRoom refuses more panes than the limit. The caller holds ps.mu.
func (ps *Panes) checkRoom(more int) error {
	if len(ps.byID)+more > maxPanes {
		return problem.New("a session has at most %d panes", maxPanes).Hint("Close some first")
	}
	return nil
}

// insert adds a pane to the session and the layout. The caller holds ps.mu.
func (ps *Panes) insert(p *pane, at layout.Place) {
	if ps.outer != (term.Outer{}) {
		p.screen.SetOuter(ps.outer)
	}
	ps.byID[p.id] = p
	ps.deck.Layout.Add(p.id, at)
	ps.unsaved.Fire()
}

// drop takes panes out of the session and the layout.
func (ps *Panes) drop(panes ...*pane) {
	ps.edit(func() {
		for _, p := range panes {
			if ps.byID[p.id] == p {
				close(p.closed)
				delete(ps.byID, p.id)
				ps.deck.Layout.Remove(p.id)
				ps.Events.Publish(events.Event{Kind: events.KindStatus, Sandbox: p.sandboxName(), Pane: p.id, Status: "closed"})
			}
			ps.Recorder.Closed(p.id)
		}
	})
	ps.unsaved.Fire()
}

// NewPane opens a pane with a command, or a shell if that is empty, in the folder of
// the pane that it splits. It returns at once: the sandbox is started in the background if it must be.
func (ps *Panes) NewPane(name string, command []string, at layout.Place) (layout.PaneID, error) {
	return ps.Add(name, command, nil, at)
}

// Add is NewPane that, with a run, opens the sandbox's agent in place of a shell.
func (ps *Panes) Add(name string, command []string, run *store.AgentRun, at layout.Place) (layout.PaneID, error) {
	sb, err := ps.Sandboxes.Get(name)
	if err != nil {
		return 0, err
	}
	id, err := ps.reserveIDs(1)
	if err != nil {
		return 0, err
	}
	p := newPane(id, sb, command, run)
	if split, err := ps.get(at.Split); err == nil && split.sandbox == sb && run == nil {
		p.beside = split.record().PTY
	}
	ps.edit(func() {
		if err = cmp.Or(sb.CheckPresent(), ps.checkRoom(1)); err != nil {
			return
		}
		if ps.insert(p, at); !ps.follow(sb.Conn(), p) {
			sb.Wake()
		}
	})
	if err != nil {
		return 0, err
	}
	ps.Recorder.Opened(name, id, command, run)
	return id, nil
}

// Start is Add for a script: it returns once the program runs.
func (ps *Panes) Start(ctx context.Context, name string, command []string, run *store.AgentRun, at layout.Place) (layout.PaneID, error) {
	id, err := ps.Add(name, command, run, at)
	if err != nil {
		return 0, err
	}
	return id, ps.Settle(ctx, id)
}

// KillPane closes a pane and ends its programs.
func (ps *Panes) KillPane(id layout.PaneID) error {
	p, err := ps.get(id)
	if err == nil {
		ps.drop(p)
	}
	return err
}

// EndPane is KillPane for a script: once it returns, no crash brings the pane back.
func (ps *Panes) EndPane(ctx context.Context, id layout.PaneID) error {
	err := ps.KillPane(id)
	if err == nil && ps.Save() != nil {
		ps.WarnIfUnstored(ctx, "a new daemon would open the pane again")
	}
	return err
}

// Forget closes the panes of a sandbox that has been removed.
func (ps *Panes) Forget(sb *sandbox.Sandbox) error {
	ps.drop(ps.of(sb)...)
	return ps.Save()
}

// EditLayout changes the layout. edit must not call Panes.
func (ps *Panes) EditLayout(edit func(*layout.Layout)) {
	ps.edit(func() { edit(&ps.deck.Layout) })
	ps.unsaved.Fire()
}
