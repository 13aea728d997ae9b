// Package review is the dialog that lists a sandbox's changed files over the diff
// of the selected one. Bubble Tea's goroutine owns the model.
package review

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	"charm.land/bubbles/v2/viewport"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/session"
	"cohort/session/workspace"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	maxWidth = 140
	maxFiles = 8 // rows of the list
)

// model shows the changes at one instant, and what is accepted is what it shows.
type model struct {
	ui       *view.Common
	sandbox  string
	found    workspace.Review
	busy     bool
	problem  string // with what was done last. It shows here, as the review may cover the toasts.
	selected int

	diff  viewport.Model
	shown string // the ID of the change in diff
}

// loadedMsg names its review, since its user may have closed that and opened another.
type loadedMsg struct {
	review           *model
	found            workspace.Review
	workErr, loadErr error
}

// Open shows the review of a sandbox.
func Open(ui *view.Common, sb session.Sandbox) tea.Cmd {
	m := &model{ui: ui, sandbox: sb.Name, diff: viewport.New()}
	return tea.Batch(ui.Open(m), m.act(nothing))
}

func nothing(context.Context) (string, error) { return "", nil }

// act does work, which returns what to tell the user, and loads the changes again.
// It tells only after both, so that a user who has read it finds the review ready for the next key.
func (m *model) act(work func(context.Context) (string, error)) tea.Cmd {
	m.busy = true
	return func() tea.Msg {
		done, workErr := work(context.Background())
		found, loadErr := m.ui.Session.Workspaces.Changes(context.Background(), m.sandbox, workspace.Query{Patches: true})
		return view.ResultMsg{Done: done, Err: workErr, Then: loadedMsg{m, found, workErr, loadErr}}
	}
}

func (m *model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.KeyMsg:
		return m.press(msg.Name)
	case loadedMsg:
		if msg.review == m && msg.loadErr != nil {
			m.ui.Close(m)
			return view.Send(view.ResultMsg{Err: msg.loadErr})
		} else if msg.review == m {
			m.problem, _, _ = strings.Cut(problem.Text(msg.workErr), "\n")
			m.found, m.busy, m.shown = msg.found, false, ""
			m.selected = max(min(m.selected, len(m.found.Changes)-1), 0)
		}
	case view.SyncMsg:
		if m.ui.Sandbox(m.sandbox).Name == "" {
			m.ui.Close(m)
		} else if len(m.found.Changes) > 0 {
			m.fitDiff(m.found.Changes[m.selected])
		}
	}
	return nil
}

func (m *model) press(key string) tea.Cmd {
	switch key {
	case "J":
		m.diff.ScrollDown(1)
	case "K":
		m.diff.ScrollUp(1)
	case "Space", "PgDn", "C-d":
		m.diff.PageDown()
	case "PgUp", "C-u":
		m.diff.PageUp()
	case "a", "A", "d", "b", "u", "s", "r", "m", "t", "c", "x":
		if !m.busy && (key == "r" || m.ui.MayChange()) {
			return m.command(key)
		}
	default:
		if keys.Cancels(key) || key == "q" {
			m.ui.Close(m)
		}
		m.selected = keys.Move(key, m.selected, len(m.found.Changes)-1, maxFiles)
	}
	return nil
}

// fitDiff gives the viewport its size, and its text if the change or the width is new.
// It wraps long lines, whose ends could otherwise hide anything.
func (m *model) fitDiff(c workspace.Change) {
	_, height := m.heights()
	width := max(min(maxWidth, m.ui.Size.X)-look.Margin, 2)
	if m.diff.SetHeight(height); c.ID == m.shown && width == m.diff.Width() {
		return
	}
	if c.ID != m.shown {
		m.diff.SetYOffset(0)
	}
	l := &m.ui.Look
	byKind := map[workspace.LineKind]*look.Tone{
		workspace.ContextLine: &l.Text, workspace.HeaderLine: &l.Muted, workspace.HunkLine: &l.Info, workspace.AddedLine: &l.Good, workspace.DeletedLine: &l.Danger,
	}
	var lines []string
	var styles []*look.Tone
	for kind, line := range c.Lines() {
		if kind == workspace.HeaderLine && slices.Contains([]string{"diff", "---", "+++"}, strings.Fields(line + " .")[0]) {
			continue // The list has the name.
		}
		if line = strings.ReplaceAll(line, "\t", "    "); len(line) > width {
			line = ansi.Hardwrap(line, width, true)
		}
		for part := range strings.SplitSeq(line, "\n") {
			lines, styles = append(lines, part), append(styles, byKind[kind])
		}
	}
	m.shown, m.diff.StyleLineFunc = c.ID, func(i int) lipgloss.Style { return styles[i].Style }
	m.diff.SetWidth(width)
	m.diff.SetContentLines(lines)
}

// banner is the line above the list, if there is one.
func (m *model) banner() string {
	switch {
	case m.problem != "" || m.found.Bulk == nil:
		return m.problem
	case m.found.Bulk.Path == "":
		return m.found.Bulk.String()
	}
	return fmt.Sprintf("%s. x excludes that", m.found.Bulk)
}

// heights returns the rows of the list and of the diff.
func (m *model) heights() (list, diff int) {
	room := m.ui.Body().Dy() - 3
	if m.banner() != "" {
		room--
	}
	list = max(min(len(m.found.Changes), maxFiles, room/3), 1)
	return list, max(room-list, 1)
}

func (m *model) View() look.Box {
	l, h, changes := &m.ui.Look, look.Hint, m.found.Changes
	hints := []key.Binding{h("a", "accept"), h("d", "drop")}
	if len(changes) > 0 && changes[m.selected].Conflict {
		hints = []key.Binding{h("m", "take mine"), h("t", "take theirs"), h("c", "markers")}
	}
	hints = append(hints, h("A", "all"), h("Space", "more"), h("b", "branch"), h("u", "undo"), h("Esc", "close"), h("r", "refresh"), h("s", "sync"))
	b := l.Dialog(l.Accent, "review "+m.sandbox, min(maxWidth, m.ui.Size.X), hints...)
	width := b.Width - look.Margin
	if len(changes) == 0 {
		text := "The project has all of this sandbox's changes."
		if m.busy {
			text = "Comparing…"
		}
		b.Lines = look.Indent(slices.Concat([]string{""}, look.Wrap(l.Muted, text, width), look.Wrap(l.Warning, m.found.Warning, width), []string{""}))
		return b
	}
	if b.Corner = l.Muted.Render(look.Spaced(workspace.Total(changes).String())); m.found.Warning != "" {
		b.Corner = l.Warning.Render(" behind the host: s syncs") + b.Corner
	}
	if text := m.banner(); text != "" {
		b.Lines = append(b.Lines, " "+l.Warning.Render(look.Clip("▲ "+safetext.Line(text), width)))
	}
	listHeight, _ := m.heights()
	for i := range look.Around(m.selected, len(changes), listHeight) {
		b.Lines = append(b.Lines, l.Row(changeRow(l, changes[i], width), i == m.selected, width+2))
	}
	b.Lines = append(b.Lines, look.Divider+l.Warning.Render(look.Spaced(changes[m.selected].Note())))
	b.Lines = append(b.Lines, look.Indent(strings.Split(m.diff.View(), "\n"))...)
	if below := m.diff.TotalLineCount() - m.diff.YOffset() - m.diff.Height(); below > 0 {
		b.FootCorner = l.Strong.Render(fmt.Sprintf(" ↓ %d ", below))
	}
	return b
}

func changeRow(l *look.Look, c workspace.Change, width int) string {
	letter := map[workspace.Status]string{
		workspace.Added: l.Good.Render(" A "), workspace.Modified: l.Info.Render(" M "), workspace.Deleted: l.Danger.Render(" D "),
	}[c.Status]
	size := l.Good.Render(fmt.Sprintf("+%d", c.Added)) + " " + l.Danger.Render(fmt.Sprintf("-%d", c.Deleted))
	if c.Opaque {
		size = l.Muted.Render("not text")
	}
	switch {
	case c.Refused != "":
		size = l.Danger.Render("✗ refused  ") + size
	case c.Conflict:
		size = l.Warning.Render("▲ conflict  ") + size
	case c.Discards:
		size = l.Warning.Render("▲ discards your work  ") + size
	case c.Flag != "":
		size = l.Warning.Render("▲ flagged  ") + size
	}
	return look.Spread(letter+l.Text.Render(safetext.Line(c.Path)), size, width)
}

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
			flagged = append(flagged, safetext.Line(c.Path)+": "+c.Flag)
		} else if c.Discards {
			flagged = append(flagged, safetext.Line(c.Path)+": it discards work that you have not committed")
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
