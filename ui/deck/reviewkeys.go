package deck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cohort/session/workspace"
	"cohort/ui/tty"
)

var resolutionKeys = map[string]workspace.Resolution{"m": workspace.Mine, "t": workspace.Theirs, "c": workspace.Markers}

func (r *review) act(m *model, key string) {
	manager := m.manager
	switch {
	case key == "r":
		r.after(m, nil)
	case key == "u":
		r.after(m, func(ctx context.Context) (string, error) {
			undone, err := manager.UndoApply(ctx, r.sandbox, nil)
			return outcome("Took back", undone, err)
		})
	case key == "s":
		r.after(m, func(ctx context.Context) (string, error) {
			synced, err := manager.Sync(ctx, r.sandbox)
			if len(synced.Conflicts) > 0 {
				synced.Warnings = append(synced.Warnings, fmt.Sprintf("Your edits overlap the sandbox's in %q, so each side keeps its own", synced.Conflicts))
			}
			return fmt.Sprintf("Updated %s in %s.", count(synced.Files, "file"), r.sandbox), orWarnings(err, synced.Warnings)
		})
	case key == "b" && r.Bulk != nil:
		m.confirm("Put all of it on a branch?", "It has "+r.Bulk.String()+".", "branch", r.branch)
	case key == "b":
		r.branch(m)
	case len(r.Changes) == 0:
	case key == "x" && r.Bulk != nil && r.Bulk.Path != "":
		path := r.Bulk.Path
		r.after(m, func(ctx context.Context) (string, error) {
			return fmt.Sprintf("%s ignores %q now.", r.sandbox, path), manager.Exclude(ctx, r.sandbox, path)
		})
	case resolutionKeys[key] != workspace.Unresolved && r.Changes[r.selected].Conflict:
		r.accept(m, r.Changes[r.selected:r.selected+1], resolutionKeys[key])
	case key == "a" && r.Changes[r.selected].Conflict:
		m.flash("Your edit overlaps it. m takes yours, t the sandbox's, and c writes both.")
	case key == "a":
		r.accept(m, r.Changes[r.selected:r.selected+1], workspace.Unresolved)
	case key == "A":
		r.acceptAll(m)
	case key == "d":
		c := r.Changes[r.selected]
		m.confirm("Drop this change?", c.Path+" in "+r.sandbox+" becomes what the project has. The sandbox's version is lost.", "drop", func(m *model) {
			r.after(m, func(ctx context.Context) (string, error) {
				return "Dropped it.", manager.DropChanges(ctx, r.sandbox, []string{c.ID})
			})
		})
	}
}

func (r *review) branch(m *model) {
	manager, env := m.manager, workspace.SigningEnv(m.env.Getenv)
	r.after(m, func(ctx context.Context) (string, error) {
		branch, err := manager.ApplyBranch(ctx, r.sandbox, env)
		if branch.Name == "" {
			return "There is nothing to put on a branch.", orWarnings(err, branch.Warnings())
		}
		text := describeBranch(branch, r.sandbox)
		if len(branch.Flagged)+len(branch.Warnings()) > 0 {
			err = orWarnings(err, append([]string{text}, branch.Warnings()...))
		}
		return text, err
	})
}

func (r *review) accept(m *model, changes []workspace.Change, how workspace.Resolution) {
	manager, ids := m.manager, workspace.IDs(changes)
	r.after(m, func(ctx context.Context) (string, error) {
		applied, err := manager.Apply(ctx, r.sandbox, ids, how)
		return outcome("Applied", applied, err)
	})
}

// acceptAll asks first if any file needs a closer look, since the list may not show them all.
func (r *review) acceptAll(m *model) {
	changes := slices.DeleteFunc(slices.Clone(r.Changes), func(c workspace.Change) bool { return c.Refused != "" })
	var flagged []string
	for _, c := range changes {
		if c.Flag != "" && !c.Conflict {
			flagged = append(flagged, tty.Safe(c.Path)+": "+c.Flag)
		} else if c.Discards {
			flagged = append(flagged, tty.Safe(c.Path)+": it discards work that you have not committed")
		}
	}
	accept := func(m *model) { r.accept(m, changes, workspace.Unresolved) }
	switch {
	case r.Bulk != nil:
		m.confirm("Accept all of it?", strings.Join(append([]string{"It has " + r.Bulk.String() + "."}, flagged...), "\n"), "accept all", accept)
	case len(flagged) > 0:
		m.confirm("Accept "+count(len(flagged), "flagged file")+" too?", strings.Join(flagged, "\n"), "accept all", accept)
	default:
		accept(m)
	}
}

func describeBranch(branch workspace.Branch, sandbox string) string {
	text := fmt.Sprintf("The branch %s has %s from %s", branch.Name, count(branch.Commits, "commit"), sandbox)
	if len(branch.Flagged) > 0 {
		text += fmt.Sprintf("\nTools act on these by themselves, so read them before you check it out: %q", branch.Flagged)
	}
	return text
}

func outcome(did string, applied workspace.Applied, err error) (string, error) {
	return fmt.Sprintf("%s %s.", did, count(applied.Files, "file")), orWarnings(err, applied.Warnings())
}

// orWarnings makes warnings a problem, so that they stay until they are read.
func orWarnings(err error, warnings []string) error {
	if err == nil && len(warnings) > 0 {
		return errors.New(strings.Join(warnings, "\n"))
	}
	return err
}
