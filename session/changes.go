package session

import (
	"context"
	"path/filepath"
	"time"

	"cohort/session/events"
	"cohort/session/workspace"
	"cohort/session/workspace/ledger"
	"cohort/session/workspace/undolog"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/fault"
)

// catchUpWait is how long a start waits for the edits that the sandbox missed.
// In a large project the rest follow while it runs.
const catchUpWait = 3 * time.Second

// ledger is the place of the last state that a machine and its project agreed
// on. It is copied and collected with the machine.
func (m *Manager) ledger(machine vm.ID) ledger.Place {
	in := func(folder string) string { return filepath.Join(m.home.Workspaces(), folder, string(machine)) }
	return ledger.Place{Log: in("ledgers"), Contents: in("contents")}
}

// undoFolder holds what a sandbox's applies replaced.
func (m *Manager) undoFolder(name string) string {
	return filepath.Join(m.home.Workspaces(), "undo", name)
}

// private lists what of Cohort's own must never reach a guest.
func (m *Manager) private() []string {
	h, db := m.home, m.home.Database()
	return []string{h.Keys(), h.Machines(""), h.Run(), db, store.SparePath(db), store.DamagedPath(db), h.Workspaces(), h.Cache}
}

func (m *Manager) workspaceOptions(sb *sandbox, machine vm.ID) workspace.Options {
	settings := m.settings(sb)
	return workspace.Options{
		Exclude: settings.Workspace.Exclude, Include: settings.Workspace.Include, MaxBytes: settings.Resources.DiskBytes,
		Private: m.private(), TempDir: m.home.Scratch(), Ledger: m.ledger(machine),
		Undo: undolog.Retention{Age: time.Duration(settings.Workspace.UndoDays) * 24 * time.Hour, Bytes: int64(settings.Workspace.UndoSize)},
	}
}

// pairWorkspace joins the sandbox's files to the project's for this connection.
// A new sandbox has missed no edits, so there is no need to wait for them.
func (op *operation) pairWorkspace(isNew bool) {
	m, sb, conn := op.Manager, op.sb, op.sb.conn
	pair := op.newPair()
	follows, caughtUp := pair.Follows, make(chan struct{})
	m.edit(func() { conn.pair = pair })
	conn.work.Go(func() {
		defer pair.Close()
		defer fault.Recover("following the project", m.Events.Reporter(sb.name))
		if follows {
			pair.Follow(func() { close(caughtUp) })
		}
		<-conn.ctx.Done()
	})
	if follows && !isNew {
		select {
		case <-caughtUp:
		case <-time.After(catchUpWait):
		}
	}
}

func (op *operation) newPair() *workspace.Pair {
	m, sb, conn, record := op.Manager, op.sb, op.sb.conn, op.sb.record
	staged := m.stagingOf(sb)
	return workspace.NewPair(conn.ctx, workspace.Setup{
		Name: sb.name, Project: m.filesOf(sb), Undo: m.undoFolder(sb.name),
		Follows: !record.Forked && !record.ThrowAway || staged != nil && staged.Follow && staged.Files != "",
		Guest:   workspace.Guest{Files: conn.link.Files, Exec: conn.link.Exec},
		Options: func() workspace.Options {
			options := m.workspaceOptions(sb, record.Machine)
			options.Private = append(options.Private, m.home.Config) // which a guest must not write
			return options
		},
		Live: func() bool { return m.settings(sb).Workspace.Mode == "live" },
		Tell: func(text string) { m.Events.Notify(events.Notice{Sandbox: sb.name, Text: text}) },
		Retract: func(text string) {
			m.Events.DismissWhere(func(n events.Notice) bool { return n.Sandbox == sb.name && n.Text == text })
		},
		FlowChanged: func(flow workspace.Flow) { m.edit(func() { conn.flow = flow }) },
	})
}

// describeFlow needs m.mu. conn may be nil.
func (conn *connection) describeFlow() Inflow {
	switch {
	case conn == nil || conn.pair == nil:
		return Inflow{Flow: FlowOff}
	case !conn.pair.Follows:
		return Inflow{Flow: FlowOff, Conflicts: conn.flow.Conflicts}
	case conn.flow.Problem != "":
		return Inflow{FlowPaused, conn.flow.Problem, conn.flow.Conflicts}
	}
	return Inflow{Flow: FlowFollowing, Conflicts: conn.flow.Conflicts}
}

// withPair calls use with a sandbox's pair. One that does not run is peeked at.
func withPair[T any](ctx context.Context, m *Manager, name string, use func(context.Context, *workspace.Pair) (T, error)) (result T, err error) {
	sb, conn, err := m.connected(ctx, name)
	if err == nil {
		return use(ctx, conn.pair)
	} else if sb == nil || ctx.Err() != nil {
		return result, err
	}
	err = m.operate(ctx, name, func(op *operation) error {
		return op.peek(ctx, func(ctx context.Context, conn *connection) (err error) {
			pair := conn.pair
			if pair == nil {
				pair = op.newPair()
				defer pair.Close()
			}
			result, err = use(ctx, pair)
			return err
		})
	})
	return result, err
}

// Changes returns the work that a sandbox has and its project lacks.
func (m *Manager) Changes(ctx context.Context, name string, query workspace.Query) (workspace.Review, error) {
	return withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (workspace.Review, error) { return p.Review(ctx, query) })
}

// Apply brings the reviewed changes with the ids to the project.
func (m *Manager) Apply(ctx context.Context, name string, ids []string, how workspace.Resolution) (workspace.Applied, error) {
	return withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (workspace.Applied, error) { return p.Apply(ctx, ids, how) })
}

// UndoApply takes back a sandbox's latest apply, or the latest at the paths.
func (m *Manager) UndoApply(ctx context.Context, name string, paths []string) (workspace.Applied, error) {
	return withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (workspace.Applied, error) {
		return p.UndoApply(ctx, paths)
	})
}

// ApplyBranch brings a sandbox's work to the project's repository as a branch. env is from workspace.SigningEnv.
func (m *Manager) ApplyBranch(ctx context.Context, name string, env []string) (workspace.Branch, error) {
	return withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (workspace.Branch, error) { return p.ApplyBranch(ctx, env) })
}

// Exclude takes the new files under a path out of a sandbox's changes.
func (m *Manager) Exclude(ctx context.Context, name, path string) error {
	_, err := withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (any, error) { return nil, p.Exclude(ctx, path) })
	return err
}

// DropChanges gives a sandbox the project's files in place of the changes with the ids.
func (m *Manager) DropChanges(ctx context.Context, name string, ids []string) error {
	_, err := withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (any, error) { return nil, p.Drop(ctx, ids) })
	return err
}

// Sync brings the project's edits and commits into a sandbox, even into a fork.
func (m *Manager) Sync(ctx context.Context, name string) (workspace.Synced, error) {
	return withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (workspace.Synced, error) { return p.Sync(ctx) })
}

// SyncAll is Sync for a project whose changes cannot be watched: it looks at every file.
func (m *Manager) SyncAll(ctx context.Context, name string) (workspace.Synced, error) {
	return withPair(ctx, m, name, func(ctx context.Context, p *workspace.Pair) (workspace.Synced, error) { return p.SyncAll(ctx) })
}
