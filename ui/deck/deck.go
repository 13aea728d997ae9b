// Package deck is what an attached terminal shows: windows of panes, the egress
// panel and dialogs. One deck runs inside the daemon for each client. This package
// is the root model, which routes messages to the models in the packages below it.
//
// Bubble Tea's goroutine owns the models. After each message it hands the
// terminal a scene, and leaves a route for the reading goroutine, which sends
// keys straight to their panes and everything else to the root model, one at a time.
// A third goroutine queues what panes ask of the terminal, and a fourth sends that
// and the session's changes at a bounded rate. All I/O runs in commands.
package deck

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session"
	"cohort/session/events"
	"cohort/session/trial/audit"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
	"cohort/vm/fault"
)

// The time between two looks at the session's state is restPerLook times what the
// last one took, within these bounds. A look at a thousand sandboxes takes milliseconds.
const (
	minChangePeriod, maxChangePeriod = 40 * time.Millisecond, 250 * time.Millisecond
	restPerLook                      = 20
)

// shared serves all the decks of this process, which has one session.
var shared view.Shared

// connect is the one place where the deck gets the session's parts. An audit ends with the deck's context.
func connect(deck context.Context, m *session.Manager) view.Session {
	return view.Session{
		State: m.State, Dismiss: m.Events.Dismiss, Panes: m.Panes, Access: m.Access, Projects: m.Projects, Launcher: m.Launcher,
		Sandboxes: m.Sandboxes, Workspaces: m.Workspaces, Callbacks: m.Ports, Forward: m.Ports.Forward, Agents: m.Agents.List, SignIn: m.SignIns.SignIn,
		Tasks: m.Tasks, Costs: m.Costs, Journal: m.Journal, UndoTurn: m.Turns.Undo, ForkBefore: m.Turns.ForkBefore, Overview: m.Activity.List, ConfigDir: m.Home.Config,
		CopyIn: m.Workspaces.CopyIn,
		Audit: func(ctx context.Context, sandbox string, observer audit.Observer) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(deck, cancel)()
			_, err := audit.Run(ctx, m, audit.Options{Sandbox: sandbox}, tty.Render, observer)
			return err
		},
	}
}

// Run shows the deck on a client's terminal. It returns nil once the user
// detaches or the terminal is gone.
func Run(ctx context.Context, manager *session.Manager, client session.Client) error {
	terminal, err := tty.Open(client.Terminal, client.Env)
	if err != nil {
		return err
	}
	watch := manager.Events.Watch
	if client.ReadOnly {
		watch = manager.Events.Observe
	}
	watcher := watch()
	defer watcher.Close()
	watcher.OnOutput(terminal.WakeFor)
	defer terminal.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	ui := &view.Common{Session: connect(ctx, manager), Terminal: terminal, Client: client, Shared: &shared, Seat: make(view.Seat, 1)}
	defer shared.Leave(ui.Seat)
	d := &driver{ui: ui, model: newModel(ui, terminal.Profile()), terminal: terminal, events: make(chan view.PaneEventsMsg, 8), handled: make(chan struct{}, 1)}
	d.program = tea.NewProgram(d, tea.WithContext(ctx), tea.WithoutRenderer(), tea.WithoutSignalHandler(),
		tea.WithInput(nil), tea.WithOutput(io.Discard), tea.WithEnvironment(client.Env), tea.WithColorProfile(terminal.Profile()))
	d.alarm = time.AfterFunc(time.Hour, func() { d.program.Send(tickMsg{}) })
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
		d.program.Send(tea.Quit()) // Program.Quit would be lost if the terminal went before Run began.
	})
	start(func() { d.relayEvents(ctx, watcher) })
	start(func() { d.relayChanges(ctx, watcher) })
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
	d.model.grid.Leave()
	return err
}

// driver is the tea.Model. It connects the root model to the terminal and the clock.
type driver struct {
	ui       *view.Common
	model    *model
	terminal *tty.Terminal
	program  *tea.Program
	alarm    *time.Timer
	events   chan view.PaneEventsMsg
	route    atomic.Pointer[route]
	lookTime atomic.Int64 // how long the last read of the state took
	// handled tells the reading goroutine, if it waits, that its event has had its effect.
	handled     chan struct{}
	readerWaits bool
}

func (d *driver) Init() tea.Cmd {
	_, cmd := d.Update(startMsg{})
	return cmd
}

func (d *driver) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg.(type) {
	case tea.WindowSizeMsg, tea.EnvMsg, tea.ColorProfileMsg: // Bubble Tea does not have the terminal.
		return d, nil
	case inputMsg:
		d.readerWaits = true
	}
	now := time.Now()
	cmd := d.model.update(now, msg)
	if _, looked := msg.(changedMsg); looked {
		d.lookTime.Store(int64(time.Since(now)))
	}
	if d.ui.Awaited > 0 {
		return d, cmd
	}
	if d.route.Store(d.model.route()); d.readerWaits {
		d.readerWaits = false
		d.handled <- struct{}{}
	}
	d.terminal.Show(d.model.scene())
	fault.Bug("model", d.ui.Client.Dir)
	d.terminal.SetTitle(d.model.title())
	d.alarm.Reset(time.Until(d.ui.NextWake))
	return d, cmd
}

// View is empty because Update draws, through the deck's own compositor.
func (d *driver) View() tea.View { return tea.View{} }

func (d *driver) readInput(ctx context.Context) {
	for {
		event, err := d.terminal.Read()
		if err != nil {
			return
		}
		if paste, ok := event.(uv.PasteEvent); ok {
			fault.Bug("input", paste.Content)
		}
		if r := d.route.Load(); r.takes(event) && d.ui.Leads() {
			d.model.grid.Keyboard.Send(time.Now(), r.panes, event)
			continue
		}
		d.program.Send(inputMsg{event})
		select {
		case <-d.handled: // Until then the route is stale, so the next event must wait.
		case <-ctx.Done():
			return
		}
	}
}

func (d *driver) relayEvents(ctx context.Context, watcher *events.Subscriber) {
	for {
		select {
		case <-watcher.Asked:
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

func (d *driver) relayChanges(ctx context.Context, watcher *events.Subscriber) {
	stamp := folderStamp(themeDir(d.ui))
	for {
		select {
		case <-watcher.Changed:
			if now := folderStamp(themeDir(d.ui)); now != stamp {
				stamp = now
				d.program.Send(loadThemes(d.ui))
			}
			d.program.Send(changedMsg{})
		case events := <-d.events:
			d.program.Send(events)
		case <-d.ui.Client.Resized:
			d.program.Send(resizedMsg{})
		case <-d.ui.Seat:
			d.program.Send(tickMsg{})
		case <-ctx.Done():
			return
		}
		time.Sleep(min(max(restPerLook*time.Duration(d.lookTime.Load()), minChangePeriod), maxChangePeriod))
	}
}
