package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image/color"
	"maps"
	"slices"
	"time"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/problem"
)

const maxPanes = 256

var errStillStarting = problem.New("too much input for a pane that is still starting").Hint("Wait for its prompt, then send it again")

func (m *Manager) pane(id layout.PaneID) (*pane, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.panes[id]; p != nil {
		return p, nil
	}
	return nil, problem.New("there is no pane %d", id).Hint("`cohort pane ls` lists them")
}

// allPanes lists the panes by id. The caller holds m.mu.
func (m *Manager) allPanes() []*pane {
	return slices.SortedFunc(maps.Values(m.panes), func(a, b *pane) int { return cmp.Compare(a.id, b.id) })
}

// panesOf lists a sandbox's panes by id. The caller holds m.mu.
func (m *Manager) panesOf(sb *sandbox) []*pane {
	return slices.DeleteFunc(m.allPanes(), func(p *pane) bool { return p.sandbox != sb })
}

// nextPaneID never gives an id twice. The caller holds m.mu.
func (m *Manager) nextPaneID() layout.PaneID {
	m.deck.LastPane++
	return m.deck.LastPane
}

// insertPane adds a pane to the session and the layout. The caller holds m.mu.
func (m *Manager) insertPane(p *pane, at layout.Place) {
	if m.foreground != nil {
		p.screen.SetColors(m.foreground, m.background)
	}
	m.panes[p.id] = p
	m.deck.Layout.Add(p.id, at)
	poke(m.unsaved)
}

// dropPane takes a pane out of the session and the layout. The caller holds m.mu.
func (m *Manager) dropPane(p *pane) {
	if m.panes[p.id] != p {
		return
	}
	close(p.closed)
	delete(m.panes, p.id)
	m.deck.Layout.Remove(p.id)
	poke(m.unsaved)
}

// roomForPanes refuses more panes than the limit. The caller holds m.mu.
func (m *Manager) roomForPanes(more int) error {
	if len(m.panes)+more > maxPanes {
		return problem.New("a session has at most %d panes", maxPanes).Hint("Close some first")
	}
	return nil
}

// NewPane opens a pane with a command, or a shell if that is empty. It returns
// at once: the sandbox is started in the background if it must be.
func (m *Manager) NewPane(name string, command []string, at layout.Place) (layout.PaneID, error) {
	return m.addPane(name, command, nil, at)
}

func (m *Manager) addPane(name string, command []string, agent *store.AgentRun, at layout.Place) (id layout.PaneID, err error) {
	sb, err := m.sandbox(name)
	if err != nil {
		return 0, err
	}
	m.edit(func() {
		if err = cmp.Or(sb.checkPresent(), m.roomForPanes(1)); err != nil {
			return
		}
		p := newPane(m.nextPaneID(), sb, command)
		p.agent = agent
		m.insertPane(p, at)
		id = p.id
		if sb.conn != nil && sb.conn.ready {
			m.follow(sb.conn, p, false)
		} else {
			m.wake(sb)
		}
	})
	if err == nil {
		m.notePane(name, id, command, agent)
	}
	return id, err
}

// StartPane is NewPane for a script: it returns once the program runs. With no
// command it runs the sandbox's agent, if there is one.
func (m *Manager) StartPane(ctx context.Context, name string, command []string) (id layout.PaneID, err error) {
	defer func() {
		if cause := m.saveFailure.Load(); cause != nil && err == nil {
			warnUnstored(ctx, "the pane will end with the daemon", *cause)
		}
	}()
	if len(command) == 0 {
		return m.OpenAgent(ctx, name, "", layout.Place{})
	}
	if err := m.Resume(ctx, name); err != nil {
		return 0, err
	}
	if id, err = m.NewPane(name, command, layout.Place{}); err != nil {
		return 0, err
	}
	return id, m.settle(ctx, id)
}

// warnUnstored is no error, as a full disk is no reason to refuse a shell or to keep a program running.
func warnUnstored(ctx context.Context, risk string, cause error) {
	vm.ProgressOf(ctx)(vm.Step{Warning: true, Text: fmt.Sprintf("Until it can be stored, %s: %v", risk, cause)})
}

// settleWait keeps a guest that never delivers from holding up a script for ever.
const settleWait = 30 * time.Second

// settle waits until a pane that can be attached is, and has caught up.
func (m *Manager) settle(ctx context.Context, id layout.PaneID) error {
	waiting, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	_ = m.Events.Await(waiting, func() (bool, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		p := m.panes[id]
		if p == nil || p.sandbox == nil {
			return true, nil
		}
		if conn := p.sandbox.conn; conn != nil && conn.ready {
			return !conn.behind[p], nil
		}
		return p.sandbox.operations == 0, nil
	})
	return ctx.Err()
}

// KillPane closes a pane and ends its programs.
func (m *Manager) KillPane(id layout.PaneID) error {
	p, err := m.pane(id)
	if err != nil {
		return err
	}
	m.edit(func() { m.dropPane(p) })
	return nil
}

// EndPane is KillPane for a script: once it returns, no crash brings the pane back.
func (m *Manager) EndPane(ctx context.Context, id layout.PaneID) error {
	if err := m.KillPane(id); err != nil {
		return err
	}
	if err := m.saveDeck(); err != nil {
		warnUnstored(ctx, "a new daemon would open the pane again", err)
	}
	return nil
}

// View calls look with a pane's screen, which is locked meanwhile, and reports
// whether there is such a pane.
func (m *Manager) View(id layout.PaneID, look func(*term.Screen)) bool {
	p, err := m.pane(id)
	if err != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	look(p.screen)
	return true
}

// Capture returns a pane's text.
func (m *Manager) Capture(ctx context.Context, id layout.PaneID, history bool) (text string, err error) {
	if _, err := m.pane(id); err != nil {
		return "", err
	}
	err = m.settle(ctx, id)
	m.View(id, func(screen *term.Screen) { text = screen.Capture(history) })
	return text, err
}

// Send types into a pane, and resumes its sandbox if that is suspended. It
// never blocks. What no program can get is dropped, as on a dead terminal.
func (m *Manager) Send(id layout.PaneID, input []byte) {
	if err := m.send(id, input); errors.Is(err, errStillStarting) || isInputFull(err) {
		m.Events.Report("", fmt.Errorf("input to pane %d was dropped: %w", id, err))
	}
}

// SendKeys types keys, spelt as for tmux's send-keys.
func (m *Manager) SendKeys(ctx context.Context, id layout.PaneID, keys []string) error {
	// The spelling of a key depends on modes that the program may have just set.
	if err := m.settle(ctx, id); err != nil {
		return err
	}
	var input []byte
	m.View(id, func(screen *term.Screen) {
		for _, key := range keys {
			input = append(input, screen.EncodeKeyName(key)...)
		}
	})
	defer m.Events.Changed() // A deck stops asking which agent a pane is for once it is in use.
	return m.send(id, input)
}

func (m *Manager) send(id layout.PaneID, input []byte) error {
	p, err := m.pane(id)
	if err != nil {
		return err
	}
	m.pacer.typed(id, time.Now())
	m.noteKeys(p, input)
	if attached, err := p.send(input); attached || p.sandbox == nil {
		return err
	}
	if p.describe().ExitStatus != nil {
		return problem.New("the command in pane %d has ended", id).Hint("`cohort pane new %s` opens another", p.sandbox.name)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	sb := p.sandbox
	if sb.state == Stopped && sb.operations == 0 {
		return sb.notRunning()
	}
	if sb.state == Suspended {
		m.wake(sb)
	}
	return p.sendLater(input)
}

// Resize sets a pane's size.
func (m *Manager) Resize(id layout.PaneID, cols, rows int) {
	p, err := m.pane(id)
	if err != nil {
		return
	}
	if p.resize(cols, rows) {
		poke(p.resized)
		poke(m.unsaved)
		m.Events.Output(id, nil)
		m.Events.Changed()
	}
}

// SetColors says what the user's terminal looks like, for programs that ask.
func (m *Manager) SetColors(foreground, background color.Color) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.foreground, m.background = foreground, background
	for _, p := range m.panes {
		p.mu.Lock()
		p.screen.SetColors(foreground, background)
		p.mu.Unlock()
	}
}

// EditLayout changes the layout. edit must not call the Manager.
func (m *Manager) EditLayout(edit func(*layout.Layout)) {
	m.edit(func() { edit(&m.deck.Layout) })
	poke(m.unsaved)
}

// WaitPane waits until a pane has the status.
func (m *Manager) WaitPane(ctx context.Context, id layout.PaneID, status string) error {
	return m.Events.Await(ctx, func() (bool, error) {
		p, err := m.pane(id)
		if err != nil {
			return false, err
		}
		now := p.describe()
		if now.Status != status && now.ExitStatus != nil {
			return false, fmt.Errorf("the command in pane %d ended with status %d, so it will not become %s", id, *now.ExitStatus, status)
		}
		return now.Status == status, nil
	})
}
