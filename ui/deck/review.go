package deck

import (
	"context"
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
	Apply(ctx context.Context, sandbox string, ids []string, how workspace.Resolution) (workspace.Applied, error)
	UndoApply(ctx context.Context, sandbox string, paths []string) (workspace.Applied, error)
	ApplyBranch(ctx context.Context, sandbox string, env []string) (workspace.Branch, error)
	Exclude(ctx context.Context, sandbox, path string) error
	DropChanges(ctx context.Context, sandbox string, ids []string) error
	Sync(ctx context.Context, sandbox string) (workspace.Synced, error)
	Losses(ctx context.Context, sandbox string) session.Losses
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
	problem  string // with what was done last; the review may cover the messages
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
			if r.problem = ""; workErr != nil {
				r.problem, _, _ = strings.Cut(workErr.Error(), "\n")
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

// banner is the line above the list, if there is one.
func (r *review) banner() string {
	switch {
	case r.problem != "" || r.Bulk == nil:
		return r.problem
	case r.Bulk.Path == "":
		return r.Bulk.String()
	}
	return fmt.Sprintf("%s. x excludes that", r.Bulk)
}

// heights returns the rows of the list and of the diff.
func (r *review) heights(m *model) (list, diff int) {
	room := m.body().Dy() - 3
	if r.banner() != "" {
		room--
	}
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
	case "a", "A", "d", "b", "u", "s", "r", "m", "t", "c", "x":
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

func (r *review) view(m *model) (box, int) {
	l, width := m.look, r.width(m)
	hints := []hint{{"a", "accept"}, {"d", "drop"}}
	if len(r.Changes) > 0 && r.Changes[r.selected].Conflict {
		hints = []hint{{"m", "take mine"}, {"t", "take theirs"}, {"c", "markers"}}
	}
	hints = append(hints, []hint{{"A", "all"}, {"Space", "more"}, {"b", "branch"}, {"u", "undo"}, {"Esc", "close"}, {"r", "refresh"}, {"s", "sync"}}...)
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
	if text := r.banner(); text != "" {
		b.lines = append(b.lines, " "+l.warning.Render(clip("▲ "+tty.Safe(text), width-dialogMargin)))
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
	case c.Discards:
		size = l.warning.Render("▲ discards your work  ") + size
	case c.Flag != "":
		size = l.warning.Render("▲ flagged  ") + size
	}
	return spread(letter+l.text.Render(tty.Safe(c.Path)), size, width)
}
