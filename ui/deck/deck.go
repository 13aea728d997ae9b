// Package deck is what an attached terminal shows: windows of panes, the egress
// panel and dialogs. One deck runs inside the daemon for each client.
//
// Bubble Tea's goroutine owns the model. After each message it hands the
// terminal a scene, and leaves a route for the reading goroutine, which sends
// keys straight to their panes and everything else to the model, one at a time.
// A third goroutine wakes the terminal when a pane prints, and a fourth brings
// the model the session's changes at a bounded rate. Slow calls run as commands.
// What decks have in common is in shared, under its lock.
package deck

import (
	"context"
	"errors"
	"image/color"
	"io"
	"sync"
	"sync/atomic"
	"time"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/tty"
	"cohort/vm/egress"
	"cohort/vm/fault"
)

// paneHost, gateway and sandboxHost are what the deck uses of session.Manager.
type (
	paneHost interface {
		View(layout.PaneID, func(*term.Screen)) bool
		Send(layout.PaneID, []byte)
		Resize(id layout.PaneID, cols, rows int)
		SetColors(foreground, background color.Color)
		EditLayout(func(*layout.Layout))
		NewPane(sandbox string, command []string, at layout.Place) (layout.PaneID, error)
		NewHostPane(dir string, env []string, at layout.Place) (layout.PaneID, error)
		KillPane(layout.PaneID) error
	}
	gateway interface {
		Decisions() []egress.Decision
		Answer(question int, allow bool) error
		Grant(session.Grant) error
		CutOff(sandbox string, on bool) error
		Revoke(lease string) error
		Renew(lease string) error
	}
	sandboxHost interface {
		Projects() []string
		Open(dir string) (layout.PaneID, error)
		Trust(project, digest string) error
		Decline(project string)
		Resume(ctx context.Context, sandbox string) error
		Stop(ctx context.Context, sandbox string) error
		Suspend(ctx context.Context, sandbox string) error
		Remove(ctx context.Context, sandbox string) error
		Snapshots(sandbox string) ([]session.Snapshot, error)
		Snapshot(ctx context.Context, sandbox, label string) (session.Snapshot, error)
		Restore(ctx context.Context, sandbox, label string) (undo string, err error)
		Fork(ctx context.Context, sandbox, newName, fromLabel string) (string, error)
		DeleteSnapshot(ctx context.Context, sandbox, label string) error
	}
	manager interface {
		paneHost
		gateway
		sandboxHost
		agentHost
		workspaceHost
		State() session.State
		Dismiss(notice int)
		ConfigDir() string
	}
)

// terminal is what the model uses of tty.Terminal.
type terminal interface {
	Resize() (cols, rows int, err error)
	Bell()
	Copy(text string)
	Notify(title, body string)
}

// changePeriod is the least time between two looks at the session's state.
const changePeriod = 40 * time.Millisecond

// everyone is shared by the decks of this process, which has one session.
var everyone shared

// Run shows the deck on a client's terminal. It returns nil once the user
// detaches or the terminal is gone.
func Run(ctx context.Context, manager *session.Manager, client session.Client) error {
	terminal, err := tty.Open(client.Terminal, client.Env)
	if err != nil {
		return err
	}
	watch := manager.Watch
	if client.ReadOnly {
		watch = manager.Observe
	}
	watcher := watch()
	defer watcher.Close()
	defer terminal.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	m := newModel(manager, terminal, client, terminal.Profile(), &everyone)
	m.auditor = newAuditor(ctx, manager)
	defer m.seat.leave()
	d := &driver{model: m, terminal: terminal, keyboard: m.keyboard, seat: m.seat, events: make(chan []session.PaneEvent, 8)}
	d.program = tea.NewProgram(d, tea.WithContext(ctx), tea.WithoutRenderer(), tea.WithoutSignalHandler(),
		tea.WithInput(nil), tea.WithOutput(io.Discard), tea.WithEnvironment(client.Env), tea.WithColorProfile(terminal.Profile()))
	d.alarm = time.AfterFunc(time.Hour, func() { d.apply(func(*model) {}) })
	defer d.alarm.Stop()

	var group sync.WaitGroup
	start := func(work func()) {
		group.Go(func() {
			defer fault.Recover("the deck", stop)
			work()
		})
	}
	start(func() {
		d.readInput(ctx)
		d.program.Quit()
	})
	start(func() { d.relayOutput(ctx, watcher) })
	start(func() { d.relayChanges(ctx, watcher, client.Resized, themeDir(manager)) })
	if _, err = d.program.Run(); ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if errors.Is(err, tea.ErrProgramPanic) { // Bubble Tea has logged it.
		err = fault.Explain("the deck", "a panic")
	}
	stop(nil)
	// Any other error is a terminal that has gone, which is no fault of the deck.
	if bug := terminal.Close(); errors.Is(bug, fault.ErrBug) {
		err = bug
	}
	group.Wait()
	return err
}

// An effect is a change to the model. It is the only message that the deck has.
type effect func(*model)

// driver connects a model to Bubble Tea, the terminal and the clock.
type driver struct {
	model    *model
	terminal *tty.Terminal
	keyboard *keyboard
	seat     *seat
	program  *tea.Program
	alarm    *time.Timer
	events   chan []session.PaneEvent
	route    atomic.Pointer[route]
}

func (d *driver) Init() tea.Cmd { return d.step((*model).start) }

func (d *driver) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	if change, ok := msg.(effect); ok {
		return d, d.step(change)
	}
	return d, nil
}

// View is empty because step draws, through the deck's own compositor.
func (d *driver) View() tea.View { return tea.View{} }

func (d *driver) step(change effect) tea.Cmd {
	commands := d.model.update(time.Now(), change)
	d.route.Store(d.model.route())
	d.terminal.Show(d.model.scene())
	fault.Bug("model", d.model.client.Dir)
	d.terminal.SetTitle(d.model.title())
	d.alarm.Reset(time.Until(d.model.nextWake()))
	return tea.Batch(commands...)
}

func (d *driver) apply(change effect) { d.program.Send(change) }

func (d *driver) readInput(ctx context.Context) {
	handled := make(chan struct{}, 1)
	for {
		event, err := d.terminal.Read()
		if err != nil {
			return
		}
		if paste, ok := event.(uv.PasteEvent); ok {
			fault.Bug("input", paste.Content)
		}
		if r := d.route.Load(); r.takes(event) && d.seat.leads() {
			d.keyboard.send(time.Now(), r.panes, event)
			continue
		}
		// The route is stale until the model has seen this event, so until then
		// the next one must not take it.
		d.apply(func(m *model) {
			m.input(event)
			d.route.Store(nil)
			handled <- struct{}{}
		})
		select {
		case <-handled:
		case <-ctx.Done():
			return
		}
	}
}

func (d *driver) relayOutput(ctx context.Context, watcher *session.Watcher) {
	for {
		select {
		case <-watcher.Output:
			d.terminal.Wake()
			if events := watcher.TakeEvents(); len(events) > 0 {
				select {
				case d.events <- events:
				default: // A program that rings without end loses some of its bells.
				}
			}
		case <-ctx.Done():
			return
		}
	}
}

func (d *driver) relayChanges(ctx context.Context, watcher *session.Watcher, resized <-chan struct{}, themes string) {
	stamp := folderStamp(themes)
	for {
		select {
		case <-watcher.Changed:
			if now := folderStamp(themes); now != stamp {
				stamp = now
				d.apply((*model).loadThemes)
			}
			d.apply((*model).refresh)
		case events := <-d.events:
			d.apply(func(m *model) { m.paneEvents(events) })
		case <-resized:
			d.apply((*model).resize)
		case <-d.seat.promoted:
			d.apply(func(*model) {})
		case <-ctx.Done():
			return
		}
		time.Sleep(changePeriod)
	}
}
