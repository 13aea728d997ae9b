package changes

import (
	"context"
	"errors"
	"path/filepath"

	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/session/workspace/notes"
	"cohort/vm"
	"cohort/vm/link/files"
)

// withPair calls use with a sandbox's pair. One that does not run is peeked at.
func withPair[T any](ctx context.Context, w *Workspaces, name string, use func(context.Context, *workspace.Pair) (T, error)) (result T, err error) {
	defer w.Sandboxes.Use(name)()
	conn, err := w.Sandboxes.Connected(ctx, name)
	if err == nil {
		return use(ctx, w.Pair(conn))
	} else if ctx.Err() != nil || errors.Is(err, vm.ErrUnreachable) {
		return result, err
	}
	err = w.Sandboxes.Operate(ctx, name, func(op *sandbox.Operation) error {
		return op.Peek(ctx, func(ctx context.Context, conn *sandbox.Conn) (err error) {
			pair := w.Pair(conn)
			if pair == nil {
				pair = w.newPair(conn, op.Sandbox.Record().Machine)
				defer pair.Close()
			}
			result, err = use(ctx, pair)
			return err
		})
	})
	return result, err
}

// Changes returns the work that a sandbox has and its project lacks.
func (w *Workspaces) Changes(ctx context.Context, name string, query workspace.Query) (workspace.Review, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Review, error) { return p.Review(ctx, query) })
}

// Apply brings the reviewed changes with the ids to the project.
func (w *Workspaces) Apply(ctx context.Context, name string, ids []string, how workspace.Resolution) (workspace.Applied, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Applied, error) { return p.Apply(ctx, ids, how) })
}

// ApplyHunk brings one hunk of a reviewed change to the project.
func (w *Workspaces) ApplyHunk(ctx context.Context, name, id, hunk string) (workspace.Applied, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Applied, error) {
		return p.ApplyHunk(ctx, id, hunk)
	})
}

// DropHunk takes one hunk of a reviewed change out of a sandbox's file.
func (w *Workspaces) DropHunk(ctx context.Context, name, id, hunk string) error {
	_, err := withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (any, error) { return nil, p.DropHunk(ctx, id, hunk) })
	return err
}

// Notes returns the comments and marks of a sandbox's review, unread. They lie in its undo folder, and are deleted with that.
func (w *Workspaces) Notes(name string) *notes.Book {
	return notes.New(filepath.Join(w.undoFolder(name), "review.json"))
}

// UndoApply takes back a sandbox's latest apply, or the latest at the paths.
func (w *Workspaces) UndoApply(ctx context.Context, name string, paths []string) (workspace.Applied, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Applied, error) {
		return p.UndoApply(ctx, paths)
	})
}

// ApplyBranch brings a sandbox's work to the project's repository as a branch. env is from workspace.SigningEnv.
func (w *Workspaces) ApplyBranch(ctx context.Context, name string, env []string) (workspace.Branch, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Branch, error) { return p.ApplyBranch(ctx, env) })
}

// Exclude takes the new files under a path out of a sandbox's changes.
func (w *Workspaces) Exclude(ctx context.Context, name, path string) error {
	_, err := withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (any, error) { return nil, p.Exclude(ctx, path) })
	return err
}

// DropChanges gives a sandbox the project's files in place of the changes with the ids.
func (w *Workspaces) DropChanges(ctx context.Context, name string, ids []string) error {
	_, err := withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (any, error) { return nil, p.Drop(ctx, ids) })
	return err
}

// Sync brings the project's edits and commits into a sandbox, even into a fork.
func (w *Workspaces) Sync(ctx context.Context, name string) (workspace.Synced, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Synced, error) { return p.Sync(ctx) })
}

// SyncAll is Sync for a project whose changes cannot be watched: it looks at every file.
func (w *Workspaces) SyncAll(ctx context.Context, name string) (workspace.Synced, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Synced, error) { return p.SyncAll(ctx) })
}

// Leftovers returns the work that exists nowhere but in a sandbox.
func (w *Workspaces) Leftovers(ctx context.Context, name string) (workspace.Leftovers, error) {
	return withPair(ctx, w, name, func(ctx context.Context, p *workspace.Pair) (workspace.Leftovers, error) { return p.Leftovers(ctx) })
}

// Files lists a running sandbox's files, but for those that are ignored or excluded.
func (w *Workspaces) Files(ctx context.Context, name string) (*files.Remote, error) {
	conn, err := w.Sandboxes.Connected(ctx, name)
	if err != nil {
		return nil, err
	}
	remote := files.NewRemote(conn.Link.Files)
	return remote, remote.Scan(ctx, true, conn.Sandbox.Settings().Workspace.Exclude)
}
