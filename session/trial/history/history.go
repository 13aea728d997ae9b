// Package history records what sandboxes were given since the user first took a
// snapshot of each, for `cohort replay`. It implements sandbox.History and
// pane.Recorder. A goroutine waits for the echo of each batch of typed lines.
package history

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"cohort/session/agent/turn"
	"cohort/session/background"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/session/trial/record"
	"cohort/store"
	"cohort/vm/link"
)

// History serves one session.
type History struct {
	Work       *background.Group
	Events     *events.Hub
	Recordings *record.Recorder
	Projects   *project.Projects
	Sandboxes  *sandbox.Sandboxes
	Turns      *turn.Turns

	unechoed atomic.Int32 // batches of typed lines that are yet to be recorded
	typing   sync.Mutex
	typists  map[layout.PaneID]*record.Typist
}

func (h *History) level() config.Recording { return h.Projects.User().Record }

// CleanUp deletes the recordings of sandboxes that are gone, and all if the user has switched them off.
func (h *History) CleanUp() {
	for _, name := range h.Recordings.Sandboxes() {
		if h.level() == config.RecordOff || !h.Sandboxes.Has(name) {
			h.Events.Report(name, h.Recordings.Forget(name))
		}
	}
}

// Forget deletes a sandbox's recording. Its next snapshot begins another.
func (h *History) Forget(sb *sandbox.Sandbox) error { return h.Recordings.Forget(sb.Name) }

// Begin implements sandbox.History.
func (h *History) Begin(sb *sandbox.Sandbox) {
	_ = h.Projects.ReadUserFiles(h.Work.Context()) // A bad file leaves the last good setting.
	if !sb.Record().ThrowAway && h.level() != config.RecordOff {
		h.Recordings.Begin(sb.Name)
	}
}

// SnapshotTaken implements sandbox.History.
func (h *History) SnapshotTaken(sb *sandbox.Sandbox, snapshot store.Snapshot) {
	e := record.Entry{Kind: record.Snapshot, Time: snapshot.Time, Label: snapshot.Label}
	for _, p := range snapshot.Panes {
		e.Panes = append(e.Panes, p.ID)
	}
	h.note(sb.Name, e)
}

// SnapshotDeleted deletes a recording once no snapshot is left to replay it from.
func (h *History) SnapshotDeleted(sb *sandbox.Sandbox) {
	if left, err := h.Sandboxes.Snapshots(sb.Name); err == nil && len(left) == 0 {
		h.Events.Report(sb.Name, h.Forget(sb))
	}
}

// Restored implements sandbox.History.
func (h *History) Restored(sb *sandbox.Sandbox, label string) {
	h.note(sb.Name, record.Entry{Kind: record.Restore, Label: label})
}

// Opened implements pane.Recorder.
func (h *History) Opened(sandbox string, id layout.PaneID, command []string, agent *store.AgentRun) {
	e := record.Entry{Kind: record.Open, Pane: int(id), Command: command}
	if e.Agent = agent != nil; e.Agent {
		e.Prompt = agent.Prompt
	}
	h.note(sandbox, e)
}

func (h *History) note(sandbox string, e record.Entry) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	h.Events.Report(sandbox, h.Recordings.Add(sandbox, e))
}

// Exec runs a command of the user's own, which a replay runs again.
func (h *History) Exec(ctx context.Context, name string, command []string, stdio sandbox.Stdio) (int, error) {
	return h.recorded(ctx, name, record.Entry{Kind: record.Command, Command: command}, stdio, func(stdio sandbox.Stdio) (int, error) {
		return h.Sandboxes.Exec(ctx, name, command, stdio)
	})
}

// Converse has the agent answer a prompt of the user's own, which a replay gives again.
func (h *History) Converse(ctx context.Context, name, prompt string, goOn bool, stdio sandbox.Stdio) (int, error) {
	return h.recorded(ctx, name, record.Entry{Kind: record.Prompt, Prompt: prompt, Continue: goOn}, stdio, func(stdio sandbox.Stdio) (int, error) {
		return h.Turns.Converse(ctx, name, prompt, goOn, stdio)
	})
}

func (h *History) recorded(ctx context.Context, name string, e record.Entry, stdio sandbox.Stdio, run func(sandbox.Stdio) (int, error)) (int, error) {
	if !h.Recordings.Active(name) {
		return run(stdio)
	}
	if _, err := h.Sandboxes.Connected(ctx, name); err != nil {
		return 0, err
	}
	var stdin, stdout, stderr record.Text
	e.Time = time.Now()
	status, err := run(sandbox.Stdio{In: io.TeeReader(stdio.In, &stdin), Out: io.MultiWriter(&stdout, stdio.Out), Err: io.MultiWriter(&stderr, stdio.Err)})
	if err != nil && ctx.Err() == nil && !errors.Is(err, link.ErrDown) && stdout.String()+stderr.String() == "" {
		return status, err // It never ran.
	}
	e.Stdout, e.Stderr, e.Status, e.Took, e.Interrupted = stdout.String(), stderr.String(), status, time.Since(e.Time), err != nil
	switch input, whole := stdin.Bytes(); {
	case len(input) > 0 && h.level() != config.RecordAll:
		e.Withheld = "its stdin could be a password"
	case !whole:
		e.Withheld = "its stdin was too long"
	default:
		e.Input = input
	}
	h.note(name, e)
	return status, err
}

// Since returns what led from one of a sandbox's snapshots to its present.
func (h *History) Since(ctx context.Context, name, label string) (record.Tape, error) {
	if err := h.Sandboxes.Operate(ctx, name, func(op *sandbox.Operation) error { return op.CheckSnapshot(label) }); err != nil {
		return nil, err
	}
	// A line that was just typed may still wait for its echo.
	waiting, cancel := context.WithTimeout(ctx, 2*echoWait)
	defer cancel()
	_ = h.Events.Await(waiting, func() (bool, error) { return h.unechoed.Load() == 0, nil })
	return h.Recordings.Since(name, label)
}
