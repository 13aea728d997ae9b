package review

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"cohort/session/workspace"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/tty"
)

var resolutionKeys = map[string]workspace.Resolution{"m": workspace.Mine, "t": workspace.Theirs, "c": workspace.Markers}

// command starts what a key asks for.
func (m *model) command(key string) tea.Cmd {
	workspaces, bulk := m.ui.Session.Workspaces, m.found.Bulk
	switch {
	case key == "r":
		return m.act(nothing)
	case key == "u":
		return m.act(func(ctx context.Context) (string, error) {
			undone, err := workspaces.UndoApply(ctx, m.sandbox, nil)
			return outcome("Took back", undone, err)
		})
	case key == "s":
		return m.act(m.sync)
	case key == "b" && bulk != nil:
		return dialog.Confirm(m.ui, "Put all of it on a branch?", "It has "+bulk.String()+".", "branch", func() tea.Cmd { return m.act(m.branch) })
	case key == "b":
		return m.act(m.branch)
	case len(m.found.Changes) == 0:
		return nil
	}
	switch c := m.found.Changes[m.selected]; {
	case key == "x" && bulk != nil && bulk.Path != "":
		return m.act(func(ctx context.Context) (string, error) {
			return fmt.Sprintf("%s ignores %q now.", m.sandbox, bulk.Path), workspaces.Exclude(ctx, m.sandbox, bulk.Path)
		})
	case key == "a" && c.Conflict:
		return m.ui.Flash("Your edit overlaps it. m takes yours, t the sandbox's, and c writes both.")
	case key == "a", resolutionKeys[key] != workspace.Unresolved && c.Conflict:
		return m.accept(resolutionKeys[key], c)
	case key == "A":
		return m.acceptAll()
	case key == "d":
		drop := func(ctx context.Context) (string, error) {
			return "Dropped it.", workspaces.DropChanges(ctx, m.sandbox, []string{c.ID})
		}
		return dialog.Confirm(m.ui, "Drop this change?", c.Path+" in "+m.sandbox+" becomes what the project has. The sandbox's version is lost.", "drop", func() tea.Cmd { return m.act(drop) })
	}
	return nil
}

func (m *model) sync(ctx context.Context) (string, error) {
	synced, err := m.ui.Session.Workspaces.Sync(ctx, m.sandbox)
	if len(synced.Conflicts) > 0 {
		synced.Warnings = append(synced.Warnings, fmt.Sprintf("Your edits overlap the sandbox's in %q, so each side keeps its own", synced.Conflicts))
	}
	return fmt.Sprintf("Updated %s in %s.", look.Count(synced.Files, "file"), m.sandbox), orWarnings(err, synced.Warnings)
}

func (m *model) branch(ctx context.Context) (string, error) {
	branch, err := m.ui.Session.Workspaces.ApplyBranch(ctx, m.sandbox, workspace.SigningEnv(m.ui.Getenv))
	if branch.Name == "" {
		return "There is nothing to put on a branch.", orWarnings(err, branch.Warnings())
	}
	text := DescribeBranch(branch, m.sandbox)
	if len(branch.Flagged)+len(branch.Warnings()) > 0 {
		err = orWarnings(err, append([]string{text}, branch.Warnings()...))
	}
	return text, err
}

func (m *model) accept(how workspace.Resolution, changes ...workspace.Change) tea.Cmd {
	return m.act(func(ctx context.Context) (string, error) {
		applied, err := m.ui.Session.Workspaces.Apply(ctx, m.sandbox, workspace.IDs(changes), how)
		return outcome("Applied", applied, err)
	})
}

// acceptAll asks first if any file needs a closer look, since the list may not show them all.
func (m *model) acceptAll() tea.Cmd {
	changes := slices.DeleteFunc(slices.Clone(m.found.Changes), func(c workspace.Change) bool { return c.Refused != "" })
	var flagged []string
	for _, c := range changes {
		if c.Flag != "" && !c.Conflict {
			flagged = append(flagged, tty.Safe(c.Path)+": "+c.Flag)
		} else if c.Discards {
			flagged = append(flagged, tty.Safe(c.Path)+": it discards work that you have not committed")
		}
	}
	accept := func() tea.Cmd { return m.accept(workspace.Unresolved, changes...) }
	switch {
	case m.found.Bulk != nil:
		return dialog.Confirm(m.ui, "Accept all of it?", strings.Join(append([]string{"It has " + m.found.Bulk.String() + "."}, flagged...), "\n"), "accept all", accept)
	case len(flagged) > 0:
		return dialog.Confirm(m.ui, "Accept "+look.Count(len(flagged), "flagged file")+" too?", strings.Join(flagged, "\n"), "accept all", accept)
	}
	return accept()
}

// DescribeBranch says what a branch of a sandbox's work has, and which of its files need a closer look.
func DescribeBranch(branch workspace.Branch, sandbox string) string {
	text := fmt.Sprintf("The branch %s has %s from %s", branch.Name, look.Count(branch.Commits, "commit"), sandbox)
	if len(branch.Flagged) > 0 {
		text += fmt.Sprintf("\nTools act on these by themselves, so read them before you check it out: %q", branch.Flagged)
	}
	return text
}

func outcome(did string, applied workspace.Applied, err error) (string, error) {
	return fmt.Sprintf("%s %s.", did, look.Count(applied.Files, "file")), orWarnings(err, applied.Warnings())
}

// orWarnings makes warnings a problem, so that they stay until they are read.
func orWarnings(err error, warnings []string) error {
	if err == nil && len(warnings) > 0 {
		return errors.New(strings.Join(warnings, "\n"))
	}
	return err
}
