package session

import (
	"context"
	"errors"
	"fmt"

	"cohort/vm/link"
	"cohort/vm/problem"
)

// maxWaitingTurns bounds the work that a guest can cause by flipping its status.
const maxWaitingTurns = 8

// turnQueue runs a connection's checkpoints one at a time and in order. It is guarded by m.mu.
type turnQueue struct {
	last    chan struct{} // closed once the latest job has run
	waiting int
	asked   int // prompts that are being answered without a pane
}

// queueTurn returns a channel that is closed once job has run, or nil if it will not.
func (m *Manager) queueTurn(sb *sandbox, job func(*connection)) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	conn := sb.conn
	if conn == nil || !conn.ready || conn.turns.waiting == maxWaitingTurns {
		return nil
	}
	before, done := conn.turns.last, make(chan struct{})
	conn.turns.last = done
	conn.turns.waiting++
	conn.work.Go(func() {
		defer close(done)
		if before != nil {
			<-before
		}
		job(conn)
		m.mu.Lock()
		defer m.mu.Unlock()
		conn.turns.waiting--
	})
	return done
}

// checkpoint records the workspace when a pane's agent begins or ends a turn.
func (m *Manager) checkpoint(p *pane) {
	p.mu.Lock()
	status := p.screen.Status()
	was, is := p.inTurn, p.agent != nil && (status == "working" || status == "blocked" && p.inTurn)
	p.inTurn = is
	p.mu.Unlock()
	if was == is {
		return
	}
	m.queueTurn(p.sandbox, func(conn *connection) { m.markTurn(p.sandbox, conn, int(p.id), is) })
}

// markTurn notes that the turn in a pane begins, or else that it ends.
func (m *Manager) markTurn(sb *sandbox, conn *connection, pane int, begins bool) {
	var err error
	if begins {
		err = conn.pair.BeginTurn(conn.ctx, pane, m.busyPanes(sb))
	} else {
		err = conn.pair.EndTurn(conn.ctx, pane)
	}
	if err != nil && conn.ctx.Err() == nil && !errors.Is(err, link.ErrDown) {
		m.Events.Report(sb.name, fmt.Errorf("the agent's latest turn was not recorded, so `cohort undo` cannot take it back: %w", err))
	}
}

// UndoTurn takes back what the latest turn of a sandbox's agent did to its
// files, or with redo does it again. It returns how many files changed.
func (m *Manager) UndoTurn(ctx context.Context, name string, redo bool) (files int, err error) {
	sb, _, err := m.connected(ctx, name)
	if err != nil {
		return 0, err
	}
	var changed int
	var undoErr error
	var done <-chan struct{}
	if !m.agentAtWork(sb) {
		done = m.queueTurn(sb, func(conn *connection) { changed, undoErr = conn.pair.UndoTurn(conn.ctx, redo) })
	}
	if done == nil {
		return 0, errMidTurn(name)
	}
	select {
	case <-done:
		return changed, undoErr
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func errMidTurn(sandbox string) error {
	return problem.New("the agent in %s is in the middle of a turn", sandbox).Hint("Interrupt it or let it finish, and try again")
}

func (m *Manager) agentAtWork(sb *sandbox) bool { return len(m.busyPanes(sb)) > 0 }

// noPane stands for an agent that answers one prompt without a terminal.
const noPane = 0

// busyPanes lists the panes whose agents are in a turn.
func (m *Manager) busyPanes(sb *sandbox) (busy []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if sb.state == Stopped {
		return nil
	}
	if sb.conn != nil && sb.conn.turns.asked > 0 {
		busy = []int{noPane}
	}
	for _, p := range m.panesOf(sb) {
		p.mu.Lock()
		if p.inTurn && p.agent != nil {
			busy = append(busy, int(p.id))
		}
		p.mu.Unlock()
	}
	return busy
}
