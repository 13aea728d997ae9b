// Package overview is the dialog with a table of what each sandbox is doing.
// It asks only those in or near view, and only while it is open. Bubble Tea's goroutine owns the model.
package overview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"charm.land/bubbles/v2/table"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/dustin/go-humanize"

	"cohort/session"
	"cohort/session/activity"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/ui/deck/budget"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/safetext"
)

const (
	maxWidth, costWidth = 156, 11
	// Period is the time between two looks at the sandboxes.
	Period = 2 * time.Second
)

// columns get room in this order. The first is for the selection's mark, and the second also takes what is left.
var columns = []table.Column{
	{Width: 1}, {Title: "sandbox", Width: 14}, {Title: "status", Width: 13}, {Title: "cost", Width: costWidth}, {Title: "lines", Width: 12}, {Title: "cpu", Width: 5}, {Title: "memory", Width: 8},
	{Title: "denied", Width: 6}, {Title: "tokens in/out", Width: 13}, {Title: "command", Width: 12}, {Title: "branch", Width: 34},
}

// Grid is what the overview uses of the panes.
type Grid interface {
	NeedsUser(layout.PaneID) bool
	Status(pane.Info) (tone look.Tone, sign, words string)
	Focus(layout.PaneID)
}

type model struct {
	ui         *view.Common
	grid       Grid
	selected   int
	activities []activity.Info
	due        time.Time // when to ask again. It is zero while an answer is awaited.
}

type activitiesMsg []activity.Info

// Open shows the overview.
func Open(ui *view.Common, grid Grid) tea.Cmd {
	return ui.Open(&model{ui: ui, grid: grid, due: ui.Now})
}

func (m *model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.KeyMsg:
		m.press(msg.Name)
	case activitiesMsg:
		m.activities, m.due = msg, m.ui.Now.Add(Period)
	case view.SyncMsg:
		m.selected = max(min(m.selected, len(m.ui.State.Sandboxes)-1), 0)
		if m.ui.WakeAt(m.due); !m.due.IsZero() && !m.ui.Now.Before(m.due) {
			m.due = time.Time{}
			near := m.near()
			return func() tea.Msg { return activitiesMsg(m.ui.Session.Overview(context.Background(), near...)) }
		}
	}
	return nil
}

// near names the sandboxes within a screen of the selected one. Asking runs a command in each.
func (m *model) near() (names []string) {
	all, rows := m.ui.State.Sandboxes, m.ui.Body().Dy()
	for _, sb := range all[max(m.selected-rows, 0):min(m.selected+rows+1, len(all))] {
		names = append(names, sb.Name)
	}
	return names
}

func (m *model) press(key string) {
	switch sandboxes := m.ui.State.Sandboxes; {
	case keys.Cancels(key), key == "q":
		m.ui.Close(m)
	case key == "Enter" && len(sandboxes) > 0:
		m.ui.Close(m)
		if p := m.leadingPane(sandboxes[m.selected].Name); p.ID == 0 {
			m.ui.Flash("%s has no pane.", p.Sandbox)
		} else if !m.ui.Client.ReadOnly {
			m.grid.Focus(p.ID)
		}
	default:
		m.selected = keys.Move(key, m.selected, len(sandboxes)-1, dialog.ListRows)
	}
}

// leadingPane is the one that speaks for a sandbox: one that needs the user, else an agent's, else any.
func (m *model) leadingPane(sandbox string) pane.Info {
	best, rank := pane.Info{Sandbox: sandbox}, 0
	for _, p := range m.ui.State.Panes {
		if p.Sandbox != sandbox {
			continue
		}
		r := 1
		if m.grid.NeedsUser(p.ID) {
			r = 3
		} else if p.Status != "" || p.Agent != "" {
			r = 2
		}
		if r > rank {
			best, rank = p, r
		}
	}
	return best
}

func (m *model) row(sb session.Sandbox) table.Row {
	l, a := &m.ui.Look, view.Find(m.activities, func(a activity.Info) bool { return a.Sandbox == sb.Name })
	tone, sign, words := m.grid.Status(m.leadingPane(sb.Name))
	var lines, cpu, memory, denied, tokens string
	if a.Answered {
		cpu, memory = fmt.Sprint(a.CPU, "%"), humanize.IBytes(uint64(a.MemoryBytes))
	}
	if a.Changes.Files > 0 {
		lines = l.Good.Render("+"+look.ShortNumber(int64(a.Changes.Added))) + " " + l.Danger.Render("−"+look.ShortNumber(int64(a.Changes.Deleted)))
	}
	if a.Denials > 0 {
		denied = look.ShortNumber(a.Denials)
	}
	if a.InputTokens+a.OutputTokens > 0 {
		tokens = look.ShortNumber(a.InputTokens) + "/" + look.ShortNumber(a.OutputTokens)
	}
	own := m.ui.Budget(sb.Name)
	spent := budget.Amount(own)
	if own.Spent.Unpriced && !own.Spent.Priced() {
		spent = "no price"
	} else if len(spent) > costWidth {
		spent = own.Spent.String()
	}
	return table.Row{
		"", l.Strong.Render(safetext.Line(sb.Name)), tone.Render(strings.TrimSpace(sign + " " + cmp.Or(words, string(sb.State)))),
		budget.Tone(l, own).Render(spent), lines,
		l.Text.Render(cpu), l.Text.Render(memory), l.Danger.Render(denied), l.Text.Render(tokens),
		l.Text.Render(safetext.Line(a.Command)), l.Muted.Render(safetext.Line(a.Branch)),
	}
}

func (m *model) View() look.Box {
	l := &m.ui.Look
	b := l.Dialog(l.Accent, "overview", min(maxWidth, m.ui.Size.X), look.Hint("Enter", "go"), look.Hint("↑↓", "move"), look.Hint("Esc", "close"))
	width := max(b.Width-2, 1)
	n, spare := 2, width-3-columns[1].Width
	for ; n < len(columns) && spare > columns[n].Width; n++ {
		spare -= columns[n].Width + 1
	}
	fitted := slices.Clone(columns[:n])
	fitted[1].Width += spare
	var totals []string
	if sandboxes := m.ui.State.Sandboxes; len(sandboxes) > 0 {
		if line := budget.Totals(m.ui, sandboxes[m.selected].Project); line != "" {
			totals = []string{look.Divider, "  " + look.Clip(line, width-3)}
		}
	}
	// Only the rows that show are made. The selected one is the last of them, unless it is on the first page.
	height := max(min(len(m.ui.State.Sandboxes), m.ui.Body().Dy()-4-len(totals)), 0)
	first := max(m.selected+1-max(height, 1), 0)
	var rows []table.Row
	for _, sb := range m.ui.State.Sandboxes[first : first+height] {
		rows = append(rows, m.row(sb))
	}
	if height < len(m.ui.State.Sandboxes) {
		b.FootCorner = l.Muted.Render(fmt.Sprintf(" %d/%d ", m.selected+1, len(m.ui.State.Sandboxes)))
	}
	mark := func(row string) string { return l.Row(row[1:], true, width) }
	styles := table.Styles{Header: l.Muted.PaddingRight(1), Cell: lipgloss.NewStyle().PaddingRight(1), Selected: lipgloss.NewStyle().Transform(mark)}
	t := table.New(table.WithColumns(fitted), table.WithStyles(styles), table.WithWidth(width), table.WithHeight(height+1))
	table.WithRows(rows)(&t) // New and SetRows would draw them all once more.
	t.SetCursor(m.selected - first)
	b.Lines = slices.Insert(strings.Split(strings.TrimSuffix(t.View(), "\n"), "\n"), 1, look.Divider)
	b.Lines = append(b.Lines, totals...)
	return b
}
