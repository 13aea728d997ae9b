package session

import (
	"sync"
	"time"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/session/trial/record"
	"cohort/store"
	"cohort/vm/fault"
)

const (
	historyLines = 10_000
	// A pane has this size until a deck shows it.
	defaultCols, defaultRows = 80, 24
	// maxTypeAhead bounds the input that waits for a sandbox to start.
	maxTypeAhead = 1 << 20
)

// PaneStatuses lists what Pane.Status can be, when it is known.
var PaneStatuses = []string{"idle", "working", "blocked", "done", "error"}

// A keyboard is where a pane's input goes. Its methods never block.
type keyboard interface {
	Input(p []byte) error
	// Reply answers the terminal queries in the output before offset.
	Reply(p []byte, offset int64) error
}

// pane is one screen, and its place in the output that draws it.
type pane struct {
	id      layout.PaneID
	sandbox *sandbox // nil for a shell on the host
	command []string
	resized chan struct{}
	closed  chan struct{} // closed when the pane leaves the session

	mu        sync.Mutex
	screen    *term.Screen
	pty       string
	offset    int64
	exit      *int
	agent     *store.AgentRun // nil unless the pane is for the sandbox's agent
	inTurn    bool            // the agent has begun a turn and not ended it
	unsaved   bool
	keyboard  keyboard // nil while no program is attached
	typeAhead []byte
	typist    record.Typist
	typedInto bool
	since     time.Time // of its status
}

func newPane(id layout.PaneID, sb *sandbox, command []string) *pane {
	return &pane{
		id: id, sandbox: sb, command: command,
		resized: make(chan struct{}, 1), closed: make(chan struct{}),
		screen: term.New(defaultCols, defaultRows, historyLines), unsaved: true,
	}
}

// sandboxName is empty for a shell on the host.
func (p *pane) sandboxName() string {
	if p.sandbox == nil {
		return ""
	}
	return p.sandbox.name
}

// savedPane is a pane as it is stored.
type savedPane struct {
	store.Pane
	screen []byte // empty for a blank one
}

// revive makes a pane from a saved one. A screen that cannot be read costs the
// history and not the program, whose output is replayed as far as the guest has it.
func (s savedPane) revive(sb *sandbox) (*pane, error) {
	p := newPane(layout.PaneID(s.ID), sb, s.Command)
	p.pty, p.exit, p.agent = s.PTY, s.ExitStatus, s.Agent
	if len(s.screen) == 0 {
		return p, nil
	}
	screen, err := restoreScreen(s.screen)
	if err == nil {
		p.screen, p.offset, p.unsaved = screen, s.Offset, false
		p.inTurn = p.agent != nil && (screen.Status() == "working" || screen.Status() == "blocked")
	}
	return p, err
}

// restoreScreen keeps one stored screen from ending every daemon that loads it.
func restoreScreen(stored []byte) (_ *term.Screen, err error) {
	defer fault.Recover("reading it", func(bug error) { err = bug })
	return term.Restore(stored)
}

// withScreen runs code that works on what the guest has printed. If that panics,
// the pane gets a blank screen and keeps its program. The caller holds p.mu.
func (p *pane) withScreen(use func()) {
	cols, rows := p.screen.Size()
	defer fault.Recover("a pane's screen", func(error) {
		p.screen = term.New(cols, rows, historyLines)
		p.remark("a bug in Cohort cleared this screen; see the daemon's log")
	})
	use()
}

// save copies the screen and its offset at one instant.
func (p *pane) save() (savedPane, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var screen []byte // It stays empty, which means blank, after a panic.
	var err error
	p.withScreen(func() {
		fault.Bug("saving", p.screen.Title())
		screen, err = p.screen.MarshalBinary()
	})
	record := store.Pane{ID: int(p.id), Sandbox: p.sandboxName(), Command: p.command, Agent: p.agent, PTY: p.pty, Offset: p.offset, ExitStatus: p.exit}
	return savedPane{record, screen}, err
}

// setUnsaved returns what the mark was before.
func (p *pane) setUnsaved(unsaved bool) (was bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was, p.unsaved = p.unsaved, unsaved
	return was
}

func (p *pane) describe() Pane {
	p.mu.Lock()
	defer p.mu.Unlock()
	info := Pane{ID: p.id, Sandbox: p.sandboxName(), Title: p.screen.Title(), Status: p.screen.Status(), Command: p.command, ExitStatus: p.exit}
	info.Cols, info.Rows = p.screen.Size()
	info.Since = p.since
	if p.agent != nil {
		info.Agent = p.agent.Name
	}
	if p.exit != nil {
		info.Status = "error"
		if *p.exit == 0 {
			info.Status = "done"
		}
	}
	return info
}

func (p *pane) size() (cols, rows int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.screen.Size()
}

// resize reports whether the size is a new one.
func (p *pane) resize(cols, rows int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if oldCols, oldRows := p.screen.Size(); cols == oldCols && rows == oldRows {
		return false
	}
	p.withScreen(func() {
		fault.Bug("resizing", p.screen.Title())
		p.screen.Resize(cols, rows)
	})
	p.unsaved = true
	return true
}

// write gives the screen a program's output. The caller holds p.mu.
func (p *pane) write(output []byte) {
	p.withScreen(func() {
		fault.Bug("parser", output)
		_, _ = p.screen.Write(output)
	})
}

// feed draws a program's output. Queries before the offset answered were
// answered by an earlier daemon, and that part of the output rings no bell again.
// relabelled reports that the title or the status has changed.
func (p *pane) feed(output []byte, answered int64) (events []term.Event, relabelled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	title, status := p.screen.Title(), p.screen.Status()
	if old := min(answered-p.offset, int64(len(output))); old > 0 {
		p.write(output[:old])
		p.screen.TakeReplies()
		p.screen.TakeEvents()
		p.offset, output = p.offset+old, output[old:]
	}
	p.write(output)
	p.offset += int64(len(output))
	p.unsaved = true
	if title != p.screen.Title() && status == p.screen.Status() {
		p.readTitle()
	}
	if status != p.screen.Status() {
		p.since = time.Now()
	}
	if replies := p.screen.TakeReplies(); len(replies) > 0 {
		_ = p.keyboard.Reply(replies, p.offset) // A program that reads nothing needs no answer.
	}
	return p.screen.TakeEvents(), title != p.screen.Title() || status != p.screen.Status()
}

// remark puts a line of our own on the screen. The caller holds p.mu.
func (p *pane) remark(text string) {
	const cancelSequence = "\x18"
	_, _ = p.screen.Write([]byte(cancelSequence + "\x1b[0;2m[" + text + "]\x1b[0m\r\n"))
	p.unsaved = true
}

// plug connects the keyboard, or with nil disconnects it.
func (p *pane) plug(k keyboard) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keyboard = k; k != nil && len(p.typeAhead) > 0 {
		_ = k.Input(p.typeAhead) // It is smaller than any keyboard's buffer.
	}
	p.typeAhead = nil
}

// send types input and reports whether a program is there to get it.
func (p *pane) send(input []byte) (attached bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.typedInto = true; p.keyboard == nil {
		return false, nil
	}
	return true, p.keyboard.Input(input)
}

// sendLater types input as soon as a program is there.
func (p *pane) sendLater(input []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keyboard != nil {
		return p.keyboard.Input(input)
	}
	if len(p.typeAhead)+len(input) > maxTypeAhead {
		return errStillStarting
	}
	p.typeAhead = append(p.typeAhead, input...)
	return nil
}
