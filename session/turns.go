package session

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"cohort/vm/link"
	"cohort/vm/pipe"
)

//go:embed turns.sh
var turnsScript string

// The exit statuses of turnsScript.
const (
	noSuchTurn   = 3
	turnConflict = 4
)

// maxWaitingTurns bounds the work that a guest can cause by flipping its status.
const maxWaitingTurns = 8

// turnQueue runs a connection's checkpoints one at a time and in order. It is guarded by m.mu.
type turnQueue struct {
	last    chan struct{} // closed once the latest job has run
	waiting int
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

func runTurns(ctx context.Context, conn *connection, output *pipe.Tail, args ...string) (int, error) {
	return conn.link.Exec(ctx, link.Command{Argv: append([]string{"sh", "-c", turnsScript, "cohort"}, args...), Stdout: output, Stderr: output})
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
	edge := map[bool]string{true: "begin", false: "end"}[is]
	m.queueTurn(p.sandbox, func(conn *connection) {
		// An image may lack git. That shows when the user asks to undo.
		_, _ = runTurns(conn.ctx, conn, new(pipe.Tail), edge, fmt.Sprint(p.id))
	})
}

// UndoTurn takes back what the latest turn of a sandbox's agent did to its
// files, or with redo does it again. It returns how many files changed.
func (m *Manager) UndoTurn(ctx context.Context, name string, redo bool) (files int, err error) {
	sb, _, err := m.connected(ctx, name)
	if err != nil {
		return 0, err
	}
	verb := map[bool]string{false: "undo", true: "redo"}[redo]
	var output pipe.Tail
	var status int
	var runErr error
	var done <-chan struct{}
	if !m.agentAtWork(sb) {
		done = m.queueTurn(sb, func(conn *connection) { status, runErr = runTurns(conn.ctx, conn, &output, verb) })
	}
	if done == nil {
		return 0, errMidTurn(name)
	}
	select {
	case <-done:
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	switch {
	case runErr != nil:
		return 0, runErr
	case status == noSuchTurn:
		return 0, fmt.Errorf("%s has no turn to %s\nIt keeps the last 10 that changed a file", name, verb)
	case status == turnConflict:
		return 0, fmt.Errorf("cannot %s the turn, as its lines have been edited since\nNothing was changed\n%s", verb, output.Lines(4))
	case status != 0:
		return 0, fmt.Errorf("cannot %s the turn\n%s", verb, output.Lines(4))
	}
	return int(number(strings.TrimSpace(output.Lines(1)))), nil
}

func errMidTurn(sandbox string) error {
	return fmt.Errorf("the agent in %s is in the middle of a turn\nInterrupt it or let it finish, and try again", sandbox)
}

func (m *Manager) agentAtWork(sb *sandbox) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sb.state != Stopped && slices.ContainsFunc(m.panesOf(sb), func(p *pane) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.inTurn && p.agent != nil
	})
}
