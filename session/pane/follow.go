package pane

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"

	"cohort/session/sandbox"
	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// Attach is the sandbox.Service that joins a sandbox's panes to their programs.
func (ps *Panes) Attach(_ context.Context, op *sandbox.Operation) error {
	conn, wanted := op.Sandbox.Conn(), map[string]*pane{}
	for _, p := range ps.of(op.Sandbox) { // This waits for screens, so it cannot be done under ps.mu.
		if record := p.record(); record.ExitStatus == nil {
			wanted[record.PTY] = p
		}
	}
	ps.edit(func() {
		ps.behind.Set(conn, map[*pane]bool{})
		for _, p := range ps.sorted(func(p *pane) bool { return p.sandbox == op.Sandbox }) {
			ps.follow(conn, p)
		}
	})
	conn.Go(func() {
		for pty := range conn.Written {
			if strings.HasPrefix(pty, sandbox.ClientPTY) {
				continue
			}
			if p := wanted[pty]; p == nil || p.isClosed() { // Its pane was closed while the guest was out of reach.
				_ = conn.Link.KillPTY(conn.Context(), pty)
			}
		}
	})
	return nil
}

// follow keeps a pane's screen in step with its PTY until the connection ends. It
// reports whether conn, which may be nil, takes panes. The caller holds ps.mu.
func (ps *Panes) follow(conn *sandbox.Conn, p *pane) bool {
	behind := ps.behind.Get(conn)
	if behind == nil {
		return false
	}
	behind[p] = true
	return conn.Go(func() {
		defer fault.Recover(fmt.Sprintf("pane %d", p.id), ps.Events.Reporter(p.sandbox.Name))
		defer ps.caughtUp(conn, p)
		_, inGuest := conn.Written[p.record().PTY]
		err := ps.run(conn, p, inGuest)
		if errors.Is(err, errAgentLeft) {
			err = ps.run(conn, p, false)
		}
		if p.isClosed() {
			// A stored pane with no PTY would have its command run again.
			ps.Events.Report("", ps.Save())
			// If this fails, the next connection finds the PTY and kills it.
			_ = conn.Link.KillPTY(conn.Context(), p.record().PTY)
			ps.checkStatus(p)
		} else if err != nil && conn.Context().Err() == nil && !errors.Is(err, link.ErrDown) {
			ps.Events.Report(p.sandbox.Name, problem.New("pane %d has lost its program: %w", p.id, err).Hint("Close it and open another"))
		}
	})
}

func (p *pane) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

func (ps *Panes) caughtUp(conn *sandbox.Conn, p *pane) {
	ps.edit(func() { delete(ps.behind.Get(conn), p) })
}

func (ps *Panes) run(conn *sandbox.Conn, p *pane, inGuest bool) error {
	if p.describe().ExitStatus != nil || conn.Context().Err() != nil {
		return nil
	}
	if !inGuest {
		if !ps.awaitAgent(conn, p) {
			return nil
		}
		if err := ps.startProgram(conn, p); err != nil {
			return err
		}
	}
	record := p.record()
	pty := record.PTY
	attachment, err := conn.Link.AttachPTY(conn.Context(), pty, record.Offset)
	if err != nil {
		return err
	}
	p.skipTo(attachment.Offset)
	p.input.plug(attachment)
	defer p.input.plug(nil)

	var sizer sync.WaitGroup
	defer sizer.Wait()
	ctx, stop := context.WithCancel(conn.Context())
	defer stop()
	p.altered.Fire() // The size or the colours may have changed while no program was attached.
	sizer.Go(func() {
		defer attachment.Close()
		p.tellOfChanges(ctx, func(cols, rows int) error { return conn.Link.ResizePTY(ctx, pty, cols, rows) })
	})

	// The output up to this point was written while nobody was attached.
	if err := ps.drawGuest(p, attachment, conn.Written[pty]-attachment.Offset, io.Discard); err != nil {
		return err
	}
	ps.caughtUp(conn, p)
	if err := ps.drawGuest(p, attachment, math.MaxInt64, io.MultiWriter(conn.Printed, conn.Active)); err != nil {
		return err
	}
	return ps.programEnded(conn, p, attachment.ExitStatus())
}

// startProgram runs a pane's command anew. The PTY's name is stored first, so
// that a later daemon neither starts it twice nor mixes up two runs' offsets.
func (ps *Panes) startProgram(conn *sandbox.Conn, p *pane) error {
	profile, _ := ps.Agents.Installed(conn)
	program := link.PTY{ID: rand.Text(), Beside: p.beside}
	p.locked(func() {
		if p.pty != "" {
			p.screen.Restart()
			p.remark("restarted")
		}
		p.pty, p.offset, program.Argv = program.ID, 0, p.nextCommand(profile)
	})
	p.unsaved.Store(true)
	ps.checkStatus(p)
	ps.Events.Changed()
	ps.Events.Output(p.id, nil)
	ps.Events.Report("", ps.Save()) // A full disk is no reason to refuse a shell.
	program.Env = conn.Environment()
	program.Cols, program.Rows = p.size()
	return conn.Link.StartPTY(conn.Context(), program)
}

// tellOfChanges gives the program each new size, and the reports that it has asked for,
// until ctx ends or the pane closes.
func (p *pane) tellOfChanges(ctx context.Context, resize func(cols, rows int) error) {
	for {
		select {
		case <-p.altered:
			cols, rows := p.size()
			_ = resize(cols, rows) // Reading the output reports a PTY that is gone.
			p.report(cols, rows)
		case <-p.closed:
			return
		case <-ctx.Done():
			return
		}
	}
}

// report sends the screen's reports, now that the PTY has a size. If that is out of date, they wait for the next.
func (p *pane) report(cols, rows int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if nowCols, nowRows := p.screen.Size(); nowCols != cols || nowRows != rows {
		return
	}
	if k := p.input.current(); k != nil {
		if reports := p.screen.TakeReports(); len(reports) > 0 {
			p.unsaved.Store(true)
			_ = k.Input(reports) // A program that reads nothing needs no news.
		}
	}
}

// programEnded closes a shell's pane. A command's pane stays, so that what it
// printed can be read.
func (ps *Panes) programEnded(conn *sandbox.Conn, p *pane, status int) error {
	pty := p.record().PTY
	if p.leaveAgent(status) {
		ps.checkStatus(p)
		return cmp.Or(conn.Link.KillPTY(conn.Context(), pty), errAgentLeft)
	}
	if len(p.command) == 0 {
		ps.drop(p)
		return nil
	}
	ps.Events.Edit(&p.mu, func() { p.exit = &status })
	ps.announce(p)
	p.unsaved.Store(true)
	// The guest keeps the output until it is safe here.
	if err := ps.Save(); err != nil {
		return err
	}
	return conn.Link.KillPTY(conn.Context(), pty)
}
