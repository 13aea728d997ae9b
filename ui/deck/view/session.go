package view

import (
	"context"
	"image/color"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/session/trial/audit"
	"cohort/session/workspace"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

// Session is all that the deck uses of the session. Update calls only the methods
// that work in memory, which come first in each part. The others belong in commands.
type Session struct {
	Events interface {
		State() session.State
		Dismiss(notice int)
	}
	Panes interface {
		View(layout.PaneID, func(*term.Screen)) bool
		Send(layout.PaneID, []byte)
		Resize(id layout.PaneID, cols, rows int)
		SetColors(foreground, background color.Color)
		EditLayout(func(*layout.Layout))

		NewPane(sandbox string, command []string, at layout.Place) (layout.PaneID, error)
		NewHostPane(dir string, env []string, at layout.Place) (layout.PaneID, error)
		KillPane(layout.PaneID) error
	}
	Access interface {
		Decisions() []egress.Decision

		Answer(question int, allow bool) error
		Grant(session.Grant) error
		CutOff(sandbox string, on bool) error
		Revoke(lease string) error
		Renew(lease string) error
		SetSecret(ctx context.Context, name string, value []byte, hosts []string) (lease.SecretInfo, error)
	}
	Projects interface {
		Projects() []string

		Open(dir string) (layout.PaneID, error)
		Trust(project, digest string) error
		Decline(project string)
	}
	Sandboxes interface {
		Resume(ctx context.Context, sandbox string) error
		Stop(ctx context.Context, sandbox string) error
		Suspend(ctx context.Context, sandbox string) error
		Remove(ctx context.Context, sandbox string) error
		Snapshots(sandbox string) ([]session.Snapshot, error)
		Snapshot(ctx context.Context, sandbox, label string) (session.Snapshot, error)
		Restore(ctx context.Context, sandbox, label string) (undo string, err error)
		Fork(ctx context.Context, sandbox, newName, fromLabel string) (string, error)
		DeleteSnapshot(ctx context.Context, sandbox, label string) error
		Forward(ctx context.Context, sandbox string, port int, on bool) (session.Port, error)
	}
	Agents interface {
		Agents() []session.Agent
		OpenAgent(ctx context.Context, sandbox, agent string, at layout.Place) (layout.PaneID, error)
		ChooseFirstAgent(ctx context.Context, agent string) error
		SignIn(ctx context.Context, sandbox string, on bool) (layout.PaneID, error)
		StartTasks(context.Context, session.TaskOptions) ([]session.Task, error)
		EndTask(ctx context.Context, sandbox string, env []string) (workspace.Branch, error)
		UndoTurn(ctx context.Context, sandbox string, redo bool) (files int, err error)
		Overview(context.Context) []session.Activity
	}
	Workspaces interface {
		Changes(ctx context.Context, sandbox string, query workspace.Query) (workspace.Review, error)
		Apply(ctx context.Context, sandbox string, ids []string, how workspace.Resolution) (workspace.Applied, error)
		UndoApply(ctx context.Context, sandbox string, paths []string) (workspace.Applied, error)
		ApplyBranch(ctx context.Context, sandbox string, env []string) (workspace.Branch, error)
		Exclude(ctx context.Context, sandbox, path string) error
		DropChanges(ctx context.Context, sandbox string, ids []string) error
		Sync(ctx context.Context, sandbox string) (workspace.Synced, error)
		Losses(ctx context.Context, sandbox string) session.Losses
	}
	// Audit runs an audit that ends with ctx, or with the deck.
	Audit     func(ctx context.Context, sandbox string, observer audit.Observer) error
	ConfigDir string
}

// Terminal is what models use of tty.Terminal. None of it blocks.
type Terminal interface {
	Resize() (cols, rows int, err error)
	Bell()
	Copy(text string)
	Notify(title, body string)
}
