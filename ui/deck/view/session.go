package view

import (
	"context"

	"cohort/session"
	"cohort/session/access"
	"cohort/session/activity"
	"cohort/session/agent"
	"cohort/session/changes"
	"cohort/session/layout"
	"cohort/session/ports"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/session/trial/audit"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

// Session is all that the deck uses of the session. Update calls only State, Dismiss and
// the methods that work in memory, which come first in each part. The others belong in commands.
type Session struct {
	State   func() session.State
	Dismiss func(notice int)

	Panes interface {
		View(layout.PaneID, func(*term.Screen)) bool
		Send(layout.PaneID, []byte)
		Resize(id layout.PaneID, cols, rows int)
		SetOuter(term.Outer)
		EditLayout(func(*layout.Layout))

		NewPane(sandbox string, command []string, at layout.Place) (layout.PaneID, error)
		NewHostPane(dir string, env []string, at layout.Place) (layout.PaneID, error)
		KillPane(layout.PaneID) error
	}
	Access interface {
		Decisions(whole ...string) []egress.Decision

		Answer(question int, allow bool) error
		Grant(access.Grant) error
		CutOff(sandbox string, on bool) error
		Revoke(lease string) error
		Renew(lease string) error
		SetSecret(ctx context.Context, name string, value []byte, hosts []string) (lease.SecretInfo, error)
	}
	Projects interface {
		Dirs() []string

		TrustInDeck(project, digest string) error
		Decline(project string)
	}
	Launcher interface {
		Open(dir string) (layout.PaneID, error)
		OpenAgent(ctx context.Context, sandbox, agent string, at layout.Place) (layout.PaneID, error)
		Prompt(ctx context.Context, sandbox, text string) (layout.PaneID, error)
		ChooseFirstAgent(ctx context.Context, agent string) error
		CheckGVisor(ctx context.Context, sandbox string) error
		MoveToGVisor(ctx context.Context, sandbox string, replace bool) (layout.PaneID, error)
	}
	Sandboxes interface {
		Resume(ctx context.Context, sandbox string) error
		Stop(ctx context.Context, sandbox string) error
		Suspend(ctx context.Context, sandbox string) error
		Remove(ctx context.Context, sandbox string) error
		MeasureSnapshots(ctx context.Context, sandbox string) ([]sandbox.Snapshot, error)
		Snapshot(ctx context.Context, sandbox, label string) (sandbox.Snapshot, error)
		Restore(ctx context.Context, sandbox, label string) (undo string, err error)
		Fork(ctx context.Context, sandbox, newName, fromLabel string) (string, error)
		DeleteSnapshot(ctx context.Context, sandbox, label string) error
	}
	Workspaces Workspaces
	Tasks      Tasks
	Costs      Costs
	Journal    Journal
	CopyIn     func(context.Context, changes.Copy) error
	Callbacks  interface {
		AwaitSignIn(ctx context.Context, sandbox, link string) (wait func() error, err error)
		EndSignIn(ctx context.Context, sandbox, link, address string) error
	}
	Forward    func(ctx context.Context, sandbox string, port int, on bool) (ports.Port, error)
	Agents     func() []agent.Info
	SignIn     func(ctx context.Context, sandbox string, on bool) (layout.PaneID, error)
	UndoTurn   func(ctx context.Context, sandbox string, redo bool) (files int, err error)
	ForkBefore func(ctx context.Context, sandbox, newName string, turn int) (string, error)
	Overview   func(ctx context.Context, only ...string) []activity.Info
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
