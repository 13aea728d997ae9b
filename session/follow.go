package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/problem"
)

func isInputFull(err error) bool { return errors.Is(err, link.ErrInputFull) }

// follow keeps a pane's screen in step with its PTY until the connection ends.
// inGuest says whether that PTY exists. The caller holds m.mu.
func (m *Manager) follow(conn *connection, p *pane, inGuest bool) {
	conn.behind[p] = true
	conn.work.Go(func() {
		defer fault.Recover(fmt.Sprintf("pane %d", p.id), m.Events.Reporter(p.sandbox.name))
		defer m.caughtUp(conn, p)
		err := m.runPane(conn, p, inGuest)
		if errors.Is(err, errAgentLeft) {
			err = m.runPane(conn, p, false)
		}
		select {
		case <-p.closed:
			// A stored pane with no PTY would have its command run again.
			m.Events.Report("", m.saveDeck())
			// If this fails, the next connection finds the PTY and kills it.
			_ = conn.link.KillPTY(conn.ctx, p.currentPTY())
		default:
			if err != nil && conn.ctx.Err() == nil && !errors.Is(err, link.ErrDown) {
				m.Events.Report(p.sandbox.name, problem.New("pane %d has lost its program: %w", p.id, err).Hint("Close it and open another"))
			}
		}
	})
}

func (m *Manager) caughtUp(conn *connection, p *pane) { m.edit(func() { delete(conn.behind, p) }) }

func (p *pane) currentPTY() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pty
}

func (m *Manager) runPane(conn *connection, p *pane, inGuest bool) error {
	if p.describe().ExitStatus != nil || conn.ctx.Err() != nil {
		return nil
	}
	if !inGuest {
		if !m.awaitAgent(conn, p) {
			return nil
		}
		if err := m.startProgram(conn, p); err != nil {
			return err
		}
	}
	p.mu.Lock()
	pty, offset := p.pty, p.offset
	p.mu.Unlock()
	attachment, err := conn.link.AttachPTY(conn.ctx, pty, offset)
	if err != nil {
		return err
	}
	p.skipTo(attachment.Offset)
	p.plug(attachment)
	defer p.plug(nil)

	var sizer sync.WaitGroup
	defer sizer.Wait()
	ctx, stop := context.WithCancel(conn.ctx)
	defer stop()
	poke(p.resized) // The size may have changed while no program was attached.
	sizer.Go(func() {
		defer attachment.Close()
		p.followSize(ctx, func(cols, rows int) error { return conn.link.ResizePTY(ctx, pty, cols, rows) })
	})

	// The output up to this point was written while nobody was attached.
	backlog := io.LimitReader(attachment, conn.written[pty]-attachment.Offset)
	if err := m.draw(p, backlog, attachment.Answered); err != nil {
		return err
	}
	m.caughtUp(conn, p)
	if err := m.draw(p, io.TeeReader(attachment, conn.printed), attachment.Answered); err != nil {
		return err
	}
	return m.programEnded(conn, p, attachment.ExitStatus())
}

// startProgram runs a pane's command anew. The PTY's name is stored first, so
// that a later daemon neither starts it twice nor mixes up two runs' offsets.
func (m *Manager) startProgram(conn *connection, p *pane) error {
	profile := m.agentOf(conn)
	p.mu.Lock()
	if p.pty != "" {
		p.screen.Restart()
		p.remark("restarted")
	}
	p.pty, p.offset, p.unsaved = rand.Text(), 0, true
	program := link.PTY{ID: p.pty, Argv: p.nextCommand(profile)}
	p.mu.Unlock()
	m.Events.Changed()
	m.Events.Output(p.id, nil)
	m.Events.Report("", m.saveDeck()) // A full disk is no reason to refuse a shell.
	program.Env = m.environment(p.sandbox)
	program.Cols, program.Rows = p.size()
	return conn.link.StartPTY(conn.ctx, program)
}

// skipTo moves the pane to where the guest's copy of the output begins.
func (p *pane) skipTo(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if offset > p.offset {
		p.remark(fmt.Sprintf("%d bytes of output were not kept", offset-p.offset))
	}
	p.offset = offset
}

// followSize tells the program of each new size, until ctx ends or the pane closes.
func (p *pane) followSize(ctx context.Context, resize func(cols, rows int) error) {
	for {
		select {
		case <-p.resized:
			_ = resize(p.size()) // Reading the output reports a PTY that is gone.
		case <-p.closed:
			return
		case <-ctx.Done():
			return
		}
	}
}

// draw feeds output to the screen until it ends.
func (m *Manager) draw(p *pane, output io.Reader, answered int64) error {
	buffer := make([]byte, link.MaxWrite)
	for {
		n, err := output.Read(buffer)
		if n > 0 {
			events, relabelled := p.feed(buffer[:n], answered)
			m.Events.Output(p.id, events)
			if relabelled {
				m.checkpoint(p)
				m.Events.Changed()
			}
			poke(m.unsaved)
			time.Sleep(m.pacer.delay(p.id, n, time.Now()))
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// programEnded closes a shell's pane. A command's pane stays, so that what it
// printed can be read.
func (m *Manager) programEnded(conn *connection, p *pane, status int) error {
	if pty := p.currentPTY(); p.leaveAgent(status) {
		m.checkpoint(p)
		return cmp.Or(conn.link.KillPTY(conn.ctx, pty), errAgentLeft)
	}
	if len(p.command) == 0 {
		m.edit(func() { m.dropPane(p) })
		return nil
	}
	p.mu.Lock()
	p.exit, p.unsaved = &status, true
	p.mu.Unlock()
	m.Events.Changed()
	// The guest keeps the output until it is safe here.
	if err := m.saveDeck(); err != nil {
		return err
	}
	return conn.link.KillPTY(conn.ctx, p.currentPTY())
}
