package deck

import (
	"context"
	"slices"
	"strings"
	"testing"

	"cohort/session"
	"cohort/session/workspace"
)

func (w *world) Changes(context.Context, string, workspace.Query) (workspace.Review, error) {
	return workspace.Review{Changes: slices.Clone(w.changes)}, nil
}

func (w *world) settle(verb string, ids []string) error {
	w.changes = slices.DeleteFunc(w.changes, func(c workspace.Change) bool { return slices.Contains(ids, c.ID) })
	return w.record(verb, strings.Join(ids, ","))
}

func (w *world) Apply(_ context.Context, _ string, ids []string) (workspace.Applied, error) {
	return workspace.Applied{Files: len(ids)}, w.settle("apply", ids)
}

func (w *world) DropChanges(_ context.Context, _ string, ids []string) error {
	return w.settle("drop", ids)
}

func (w *world) UndoApply(_ context.Context, name string) (workspace.Applied, error) {
	return workspace.Applied{}, w.record("undo", name)
}

func (w *world) ApplyBranch(_ context.Context, name string) (workspace.Branch, error) {
	return workspace.Branch{Name: "cohort/" + name, Commits: 2, Flagged: w.flagged}, w.record("branch", name)
}

func (w *world) Sync(_ context.Context, name string) (workspace.Synced, error) {
	return workspace.Synced{Conflicts: w.conflicts}, w.record("sync", name)
}

func (w *world) Unapplied(context.Context, string) string { return "" }

func (w *world) Forward(_ context.Context, name string, port int, _ bool) (session.Port, error) {
	return session.Port{Port: port, Listening: true, Host: 41000}, w.record("forward", name, port)
}

func TestReviewAcceptsAndDropsByFile(t *testing.T) {
	w := newWorld(t, "api")
	w.changes = []workspace.Change{
		{ID: "1", Path: "main.go", Status: workspace.Modified, Patch: []byte("@@ -1 +1 @@\n-old\n+new\x1b[2J" + strings.Repeat(" ", 200) + "far right\n")},
		{ID: "2", Path: "junk", Status: workspace.Added, Patch: []byte("@@ -0,0 +1 @@\n+rubbish\n")},
		{ID: "3", Path: ".envrc", Status: workspace.Added, Flag: "a shell may run it"},
		{ID: "4", Path: "cohort.toml", Status: workspace.Modified, Refused: "Cohort would obey it"},
	}
	u := w.attach(t, 100, 30)
	u.send("\x02R")
	u.sees("review api", "M main.go", "-old", "+new␛[2J", "far right", "flagged", "refused")
	u.send("a")
	u.caused("apply 1")
	u.sees("+rubbish")
	u.send("dy")
	u.caused("drop 2")
	u.send("A")
	u.sees(".envrc: a shell may run it")
	u.caused()
	u.send("y")
	u.caused("apply 3")
}

func TestReviewWarnsOfFlaggedFilesAndConflicts(t *testing.T) {
	w := newWorld(t, "api")
	w.flagged, w.conflicts = []string{".envrc"}, []string{"main.go"}
	u := w.attach(t, 100, 30)
	u.send(prefix + "Rbs" + prefix + "~")
	u.caused("branch api", "sync api")
	u.sees("cohort/api has 2 commits", `".envrc"`, `Both sides changed ["main.go"]`)
}

func TestPortsAreAnnounced(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 100, 30, "SSH_CONNECTION=192.0.2.1 50000 192.0.2.7 2222", "USER=me")
	w.state.Sandboxes = slices.Clone(w.state.Sandboxes)
	w.state.Sandboxes[0].Ports = []session.Port{{Port: 3000, Listening: true}}
	u.apply((*model).refresh)
	u.sees("Port 3000 is listening", "^b P forwards")
	u.send("\x02P\r")
	u.caused("forward api 3000")
	u.sees("http://127.0.0.1:41000", "ssh -N -L 3000:127.0.0.1:41000")
}
