package deck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/session"
	"cohort/session/workspace"
	"cohort/ui/tty"
)

// workspaceHost is what the review and the list of ports use of session.Manager.
type workspaceHost interface {
	Changes(ctx context.Context, sandbox string, query workspace.Query) (workspace.Review, error)
	Apply(ctx context.Context, sandbox string, ids []string) (workspace.Applied, error)
	UndoApply(ctx context.Context, sandbox string) (workspace.Applied, error)
	ApplyBranch(ctx context.Context, sandbox string) (workspace.Branch, error)
	DropChanges(ctx context.Context, sandbox string, ids []string) error
	Sync(ctx context.Context, sandbox string) (workspace.Synced, error)
	Unapplied(ctx context.Context, sandbox string) string
	Forward(ctx context.Context, sandbox string, port int, on bool) (session.Port, error)
}

const (
	reviewWidth = 140
	reviewFiles = 8 // rows of the list, at most
)

// A review lists a sandbox's changed files over the diff of the selected one.
// It shows one instant, and what is accepted is what it shows.
type review struct {
	sandbox string
	workspace.Review
	busy     bool
	selected int
	top      int // the first row of the diff that is in view
	// rows is the diff of one change, wrapped to one width.
	rows      []diffRow
	rowsOf    string
	rowsWidth int
}

type diffRow struct {
	kind workspace.LineKind
	text string
}

func (m *model) openReview(sb session.Sandbox) {
	r := &review{sandbox: sb.Name}
	m.open(r)
	r.after(m, nil)
}

// after does work, which returns what to tell the user, and then looks afresh.
func (r *review) after(m *model, work func(context.Context) (string, error)) {
	r.busy = true
	manager := m.manager
	m.later(func(ctx context.Context) effect {
		var done string
		var workErr error
		if work != nil {
			done, workErr = work(ctx)
		}
		found, err := manager.Changes(ctx, r.sandbox, workspace.Query{Patches: true})
		return func(m *model) {
			m.report(done, workErr)
			if m.report("", err); err != nil {
				m.close(r)
			}
			r.Review, r.busy, r.top, r.rowsOf = found, false, 0, ""
			r.selected = max(min(r.selected, len(found.Changes)-1), 0)
		}
	})
}

// current also keeps rows up to date, since a view may only read.
func (r *review) current(m *model) bool {
	if width := r.width(m) - dialogMargin; len(r.Changes) == 0 {
		r.rows = nil
	} else if c := r.Changes[r.selected]; c.ID != r.rowsOf || width != r.rowsWidth {
		r.rows, r.rowsOf, r.rowsWidth = diffRows(c, width), c.ID, width
	}
	return m.sandbox(r.sandbox).Name != ""
}

// diffRows wraps long lines, whose ends could otherwise hide anything.
func diffRows(c workspace.Change, width int) (rows []diffRow) {
	for kind, line := range c.Lines() {
		if kind == workspace.HeaderLine && slices.Contains([]string{"diff", "---", "+++"}, strings.Fields(line + " .")[0]) {
			continue // The list has the name.
		}
		for text := range strings.SplitSeq(ansi.Hardwrap(strings.ReplaceAll(line, "\t", "    "), max(width, 2), true), "\n") {
			rows = append(rows, diffRow{kind, text})
		}
	}
	return rows
}

func (r *review) width(m *model) int { return min(reviewWidth, m.size.X) }

// heights returns the rows of the list and of the diff.
func (r *review) heights(m *model) (list, diff int) {
	room := m.body().Dy() - 3
	list = max(min(len(r.Changes), reviewFiles, room/3), 1)
	return list, max(room-list, 1)
}

func (r *review) input(m *model, key string, _ uv.Event) {
	_, height := r.heights(m)
	last := max(len(r.rows)-height, 0)
	switch key {
	case "J":
		r.top = min(r.top+1, last)
	case "K":
		r.top = max(r.top-1, 0)
	case "Space", "PgDn", "PgUp", "C-d", "C-u":
		r.top = moved(key, r.top, last, height)
	case "a", "A", "d", "b", "u", "s", "r":
		if !r.busy && (key == "r" || m.mayChange()) {
			r.act(m, key)
		}
	default:
		if cancels(key) || key == "q" {
			m.close(r)
		} else if next := moved(key, r.selected, len(r.Changes)-1, reviewFiles); next != r.selected {
			r.selected, r.top = next, 0
		}
	}
}

func (r *review) act(m *model, key string) {
	manager := m.manager
	switch {
	case key == "r":
		r.after(m, nil)
	case key == "u":
		r.after(m, func(ctx context.Context) (string, error) {
			undone, err := manager.UndoApply(ctx, r.sandbox)
			return outcome("Took back", undone, err)
		})
	case key == "s":
		r.after(m, func(ctx context.Context) (string, error) {
			synced, err := manager.Sync(ctx, r.sandbox)
			if len(synced.Conflicts) > 0 {
				synced.Warnings = append(synced.Warnings, fmt.Sprintf("Both sides changed %q, and the sandbox keeps its own\nAccepting them keeps both", synced.Conflicts))
			}
			return fmt.Sprintf("Updated %s in %s.", count(synced.Files, "file"), r.sandbox), orWarnings(err, synced.Warnings)
		})
	case key == "b":
		r.after(m, func(ctx context.Context) (string, error) {
			branch, err := manager.ApplyBranch(ctx, r.sandbox)
			if branch.Name == "" {
				return "There is nothing to put on a branch.", err
			}
			text := describeBranch(branch, r.sandbox)
			if len(branch.Flagged) > 0 {
				err = orWarnings(err, []string{text})
			}
			return text, err
		})
	case len(r.Changes) == 0:
	case key == "a":
		r.accept(m, r.Changes[r.selected:r.selected+1])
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

func (r *review) accept(m *model, changes []workspace.Change) {
	manager, ids := m.manager, workspace.IDs(changes)
	r.after(m, func(ctx context.Context) (string, error) {
		applied, err := manager.Apply(ctx, r.sandbox, ids)
		return outcome("Applied", applied, err)
	})
}

// acceptAll asks first if any file is flagged, since the list may not show them all.
func (r *review) acceptAll(m *model) {
	changes := slices.DeleteFunc(slices.Clone(r.Changes), func(c workspace.Change) bool { return c.Refused != "" })
	var flagged []string
	for _, c := range changes {
		if c.Flag != "" {
			flagged = append(flagged, tty.Safe(c.Path)+": "+c.Flag)
		}
	}
	if len(flagged) == 0 {
		r.accept(m, changes)
		return
	}
	m.confirm("Accept "+count(len(flagged), "flagged file")+" too?", strings.Join(flagged, "\n"), "accept all", func(m *model) { r.accept(m, changes) })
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

func (r *review) view(m *model) (box, int) {
	l, width := m.look, r.width(m)
	hints := []hint{{"a", "accept"}, {"d", "drop"}, {"A", "all"}, {"Space", "more"}, {"b", "branch"}, {"u", "undo"}, {"Esc", "close"}, {"r", "refresh"}, {"s", "sync"}}
	b := m.dialogBox(l.accent, "review "+r.sandbox, hints, width, nil)
	if len(r.Changes) == 0 {
		text := "The project has all of this sandbox's changes."
		if r.busy {
			text = "Comparing…"
		}
		b.lines = slices.Concat([]string{""}, indent(slices.Concat(wrap(l.muted, text, width-dialogMargin), wrap(l.warning, r.Warning, width-dialogMargin))), []string{""})
		return b, width
	}
	if b.corner = l.muted.Render(spaced(workspace.Total(r.Changes).String())); r.Warning != "" {
		b.corner = l.warning.Render(" behind the host: s syncs") + b.corner
	}
	listHeight, diffHeight := r.heights(m)
	from, to := around(r.selected, len(r.Changes), listHeight)
	for i := from; i < to; i++ {
		b.lines = append(b.lines, l.row(l.changeRow(r.Changes[i], width-4), i == r.selected, width-2))
	}
	b.lines = append(b.lines, divider+l.warning.Render(spaced(r.Changes[r.selected].Note())))
	styles := map[workspace.LineKind]lipgloss.Style{
		workspace.ContextLine: l.text, workspace.HeaderLine: l.muted, workspace.HunkLine: l.info, workspace.AddedLine: l.good, workspace.DeletedLine: l.danger,
	}
	rows := r.rows[min(r.top, len(r.rows)):]
	for i := range diffHeight {
		if b.lines = append(b.lines, ""); i < len(rows) {
			b.lines[len(b.lines)-1] = " " + styles[rows[i].kind].Render(rows[i].text)
		}
	}
	if below := len(rows) - diffHeight; below > 0 {
		b.footCorner = l.strong.Render(fmt.Sprintf(" ↓ %d ", below))
	}
	return b, width
}

func (l look) changeRow(c workspace.Change, width int) string {
	letter := map[workspace.Status]string{
		workspace.Added: l.good.Render(" A "), workspace.Modified: l.info.Render(" M "), workspace.Deleted: l.danger.Render(" D "),
	}[c.Status]
	size := l.good.Render(fmt.Sprintf("+%d", c.Added)) + " " + l.danger.Render(fmt.Sprintf("-%d", c.Deleted))
	if c.Opaque {
		size = l.muted.Render("not text")
	}
	switch {
	case c.Refused != "":
		size = l.danger.Render("✗ refused  ") + size
	case c.Conflict:
		size = l.warning.Render("▲ conflict  ") + size
	case c.Flag != "":
		size = l.warning.Render("▲ flagged  ") + size
	}
	return spread(letter+l.text.Render(tty.Safe(c.Path)), size, width)
}
