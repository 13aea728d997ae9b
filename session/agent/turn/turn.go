// Package turn follows agents from each prompt to its answer, and records the
// workspace at both, so that a turn can be undone, and tells the journal. Turns owns a queue of that work
// for each connection, under its lock. Each job is a goroutine of the connection.
package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"cohort/session/access"
	"cohort/session/agent"
	"cohort/session/agent/install"
	"cohort/session/changes"
	"cohort/session/events"
	"cohort/session/journal"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// maxWaitingTurns bounds the work that a guest can cause by flipping its status.
const maxWaitingTurns = 8

// noPane stands for an agent that answers one prompt without a terminal.
const noPane = 0

// Turns serves one session.
type Turns struct {
	Events     *events.Hub
	Sandboxes  *sandbox.Sandboxes
	Panes      *pane.Panes
	Workspaces *changes.Workspaces
	Agents     *install.Installer
	Access     *access.Access
	Journal    *journal.Journal

	mu     sync.Mutex
	queues sandbox.ConnSlot[*queue]
}

// queue runs a connection's jobs one at a time and in order.
type queue struct {
	last    chan struct{} // closed once the latest job has run
	waiting int
	begun   <-chan struct{} // closed once the start of the latest turn is recorded
	spans   map[layout.PaneID]*journal.Span
	asked   atomic.Int32 // prompts that are being answered without a pane
}

// Attach is the sandbox.Service.
func (t *Turns) Attach(_ context.Context, op *sandbox.Operation) error {
	conn, q := op.Sandbox.Conn(), &queue{spans: map[layout.PaneID]*journal.Span{}}
	for _, id := range t.Panes.InTurn(op.Sandbox) {
		q.spans[layout.PaneID(id)] = t.Journal.Resume(op.Sandbox.Name)
	}
	t.queues.Set(conn, q)
	conn.Go(func() {
		<-conn.Context().Done()
		t.mu.Lock()
		spans := q.spans
		q.spans = nil
		t.mu.Unlock()
		for _, span := range spans {
			span.End()
		}
	})
	return nil
}

// enqueue returns a channel that is closed once job has run, or nil if it will not.
func (t *Turns) enqueue(conn *sandbox.Conn, job func()) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues.Get(conn)
	if q == nil || q.waiting == maxWaitingTurns {
		return nil
	}
	before, done := q.last, make(chan struct{})
	if !conn.Go(func() {
		defer close(done)
		if before != nil {
			<-before
		}
		job()
		t.mu.Lock()
		defer t.mu.Unlock()
		q.waiting--
	}) {
		return nil
	}
	q.last = done
	q.waiting++
	return done
}

// Changed records the workspace soon, now that a pane's agent begins or ends a turn.
func (t *Turns) Changed(sb *sandbox.Sandbox, id layout.PaneID, begins bool) {
	conn := sb.Conn()
	q := t.queues.Get(conn)
	if q == nil {
		return
	}
	if !begins {
		span := t.swapSpan(q, id, nil)
		if t.enqueue(conn, func() { t.end(conn, int(id), span) }) == nil {
			span.End()
		}
		return
	}
	t.endUnseen(sb)
	span := t.Journal.Begin(sb.Name, "")
	t.swapSpan(q, id, span).End()
	begun := t.enqueue(conn, func() { t.begin(conn, int(id), span) })
	t.Events.Edit(&t.mu, func() { q.begun = begun })
}

func (t *Turns) swapSpan(q *queue, id layout.PaneID, next *journal.Span) *journal.Span {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := q.spans[id]
	if delete(q.spans, id); q.spans == nil { // The connection has ended.
		next.End()
	} else if next != nil {
		q.spans[id] = next
	}
	return old
}

func (t *Turns) begin(conn *sandbox.Conn, pane int, span *journal.Span) {
	err := t.Workspaces.Pair(conn).BeginTurn(conn.Context(), pane, t.busyPanes(conn.Sandbox))
	t.tellEdits(conn, err, func(_ int, edit journal.Edit) { span.EditedBefore(edit) })
}

// end takes a nil span for a turn whose start was not seen.
func (t *Turns) end(conn *sandbox.Conn, pane int, span *journal.Span) {
	defer span.End()
	t.Access.SettleModels(conn.Context(), conn.Sandbox)
	if err := t.Workspaces.Pair(conn).EndTurn(conn.Context(), pane); span == nil {
		t.reportUnrecorded(conn, err)
	} else {
		t.tellEdits(conn, err, func(of int, edit journal.Edit) {
			if of == pane {
				span.Edited(edit)
			} else {
				span.EditedBefore(edit)
			}
		})
	}
}

// tellEdits hands on what the turns that have ended did, and reports why one was not recorded.
func (t *Turns) tellEdits(conn *sandbox.Conn, recordErr error, tell func(pane int, edit journal.Edit)) {
	ended, err := t.Workspaces.Pair(conn).TakeEndedTurns(conn.Context())
	for _, turn := range ended {
		edit := journal.Edit{Checkpoint: turn.Checkpoint}
		for _, c := range turn.Changes {
			edit.Files = append(edit.Files, journal.File{Path: c.Path, Status: string(c.Status), Added: c.Added, Deleted: c.Deleted, Opaque: c.Opaque, Patch: string(c.Patch)})
		}
		tell(turn.Pane, edit)
	}
	t.reportUnrecorded(conn, cmp.Or(recordErr, err))
}

func (t *Turns) reportUnrecorded(conn *sandbox.Conn, err error) {
	if err != nil && conn.Context().Err() == nil && !errors.Is(err, link.ErrDown) {
		t.Events.Report(conn.Sandbox.Name, fmt.Errorf("the agent's latest turn was not recorded, so `cohort undo` cannot take it back: %w", err))
	}
}

// Settle returns once the turns that have ended in a sandbox are in the journal.
func (t *Turns) Settle(ctx context.Context, sb *sandbox.Sandbox) {
	t.Access.SettleModels(ctx, sb)
	var done <-chan struct{}
	t.mu.Lock()
	if q := t.queues.Get(sb.Conn()); q != nil {
		done = q.last
	}
	t.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// Undo takes back what the latest turn of a sandbox's agent did to its
// files, or with redo does it again. It returns how many files changed.
func (t *Turns) Undo(ctx context.Context, name string, redo bool) (files int, err error) {
	defer t.Sandboxes.Use(name)()
	conn, err := t.Sandboxes.Connected(ctx, name)
	if err == nil {
		err = t.CheckIdle(conn.Sandbox)
	}
	if err != nil {
		return 0, err
	}
	var changed int
	var undoErr error
	done := t.enqueue(conn, func() { changed, undoErr = t.Workspaces.Pair(conn).UndoTurn(conn.Context(), redo) })
	if done == nil {
		return 0, errMidTurn(name)
	}
	select {
	case <-done:
		if changed > 0 {
			did := map[bool]string{false: "took back the last turn's edits", true: "made the undone edits again"}[redo]
			t.Journal.Note(name, journal.Undo, did)
		}
		return changed, undoErr
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func errMidTurn(sandbox string) error {
	return problem.New("the agent in %s is in the middle of a turn", sandbox).Hint("Interrupt it or let it finish, and try again")
}

// CheckIdle fails while an agent in the sandbox is in a turn.
func (t *Turns) CheckIdle(sb *sandbox.Sandbox) error {
	if len(t.busyPanes(sb)) > 0 {
		return errMidTurn(sb.Name)
	}
	return nil
}

func (t *Turns) busyPanes(sb *sandbox.Sandbox) (busy []int) {
	if sb.Phase() == sandbox.PhaseStopped {
		return nil
	}
	if q := t.queues.Get(sb.Conn()); q != nil && q.asked.Load() > 0 {
		busy = []int{noPane}
	}
	return append(busy, t.Panes.InTurn(sb)...)
}

// Converse has a sandbox's agent answer one prompt without a terminal, and returns its
// exit status. With goOn it keeps to the agent's latest conversation.
func (t *Turns) Converse(ctx context.Context, name, prompt string, goOn bool, stdio sandbox.Stdio) (int, error) {
	defer t.Sandboxes.Use(name)()
	conn, err := t.Sandboxes.Connected(ctx, name)
	if err != nil {
		return 0, err
	}
	p, _ := t.Agents.Installed(conn)
	if p != nil && !p.PaysLike(conn.Sandbox.Settings().Profile) { // The user has just chosen a provider.
		if err := conn.Sandbox.Operate(ctx, func(op *sandbox.Operation) error { return t.Agents.StartWith(ctx, op, "") }); err != nil {
			return 0, err
		}
		p, _ = t.Agents.Installed(conn)
	}
	if p == nil {
		return 0, agent.ErrNone(name)
	}
	ask := p.Ask
	if goOn {
		ask = p.FollowUp
	}
	command, err := ask(prompt)
	if err != nil {
		return 0, err
	}
	stdio.In = nil // An agent would wait for the end of it.
	asked := &t.queues.Get(conn).asked
	asked.Add(1)
	defer asked.Add(-1)
	span := t.Journal.Begin(name, prompt)
	t.begin(conn, noPane, span)
	defer t.end(conn, noPane, span)
	return t.Sandboxes.Exec(ctx, name, command, stdio)
}
