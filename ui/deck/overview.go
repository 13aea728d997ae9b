package deck

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/dustin/go-humanize"

	"cohort/session"
	"cohort/ui/tty"
)

const (
	overviewWidth  = 144
	overviewPeriod = 2 * time.Second
)

// overview lists what each sandbox is doing.
type overview struct {
	activities []session.Activity
	selected   int
	// due is when to ask again. It is zero while an answer is awaited.
	due time.Time
}

func (m *model) openOverview() { m.open(&overview{due: m.now}) }

func (o *overview) current(m *model) bool {
	if !o.due.IsZero() && !m.now.Before(o.due) {
		o.due = time.Time{}
		m.later(func(ctx context.Context) effect {
			activities := m.manager.Overview(ctx)
			return func(m *model) { o.activities, o.due = activities, m.now.Add(overviewPeriod) }
		})
	}
	o.selected = max(min(o.selected, len(m.state.Sandboxes)-1), 0)
	return true
}

// overviewDue is when an open overview next asks the sandboxes.
func (m *model) overviewDue() time.Time {
	for _, d := range m.dialogs {
		if o, ok := d.(*overview); ok {
			return o.due
		}
	}
	return time.Time{}
}

func (o *overview) input(m *model, key string, _ uv.Event) {
	switch {
	case cancels(key), key == "q":
		m.close(o)
	case key == "Enter" && len(m.state.Sandboxes) > 0:
		m.close(o)
		name := m.state.Sandboxes[o.selected].Name
		if p := m.leadingPane(name); p.ID == 0 {
			m.flash("%s has no pane.", name)
		} else if !m.client.ReadOnly {
			m.focus(p.ID)
		}
	default:
		o.selected = moved(key, o.selected, len(m.state.Sandboxes)-1, pickerRows)
	}
}

// leadingPane is the one that speaks for a sandbox: one that needs the user, else an agent's, else any.
func (m *model) leadingPane(sandbox string) session.Pane {
	best, rank := session.Pane{Sandbox: sandbox}, 0
	for _, p := range m.state.Panes {
		r := 1
		if m.needsUser(p.ID) {
			r = 3
		} else if p.Status != "" || p.Agent != "" {
			r = 2
		}
		if p.Sandbox == sandbox && r > rank {
			best, rank = p, r
		}
	}
	return best
}

// overviewColumns are in the order in which they get room. The first takes what is left.
var overviewColumns = []struct {
	title string
	width int
}{{"sandbox", 14}, {"status", 13}, {"lines", 12}, {"cpu", 5}, {"memory", 8}, {"denied", 6}, {"tokens in/out", 13}, {"command", 12}, {"branch", 34}}

func overviewLine(cells []string, width int) string {
	var rest string
	for i, column := range overviewColumns[1:] {
		if width-column.width-1 < overviewColumns[0].width {
			break
		}
		rest, width = rest+" "+fit(cells[i+1], column.width), width-column.width-1
	}
	return " " + fit(cells[0], width) + rest
}

func (o *overview) cells(m *model, sb session.Sandbox) []string {
	l, a := m.look, find(o.activities, func(a session.Activity) bool { return a.Sandbox == sb.Name })
	tone, sign, words := m.status(m.leadingPane(sb.Name))
	var lines, cpu, memory, denied, tokens string
	if a.Answered {
		cpu, memory = fmt.Sprint(a.CPU, "%"), humanize.IBytes(uint64(a.MemoryBytes))
	}
	if a.Changes.Files > 0 {
		lines = l.good.Render("+"+tally(int64(a.Changes.Added))) + " " + l.danger.Render("−"+tally(int64(a.Changes.Deleted)))
	}
	if a.Denials > 0 {
		denied = tally(a.Denials)
	}
	if a.InputTokens+a.OutputTokens > 0 {
		tokens = tally(a.InputTokens) + "/" + tally(a.OutputTokens)
	}
	return []string{
		l.strong.Render(tty.Safe(sb.Name)), tone.Render(strings.TrimSpace(sign + " " + cmp.Or(words, string(sb.State)))), lines,
		l.text.Render(cpu), l.text.Render(memory), l.danger.Render(denied), l.text.Render(tokens),
		l.text.Render(tty.Safe(a.Command)), l.muted.Render(tty.Safe(a.Branch)),
	}
}

func (o *overview) view(m *model) (box, int) {
	l, width := m.look, min(overviewWidth, m.size.X)
	var titles []string
	for _, column := range overviewColumns {
		titles = append(titles, l.muted.Render(column.title))
	}
	lines := []string{l.row(overviewLine(titles, width-5), false, width-2), divider}
	from, to := around(o.selected, len(m.state.Sandboxes), m.body().Dy()-4)
	for i := from; i < to; i++ {
		lines = append(lines, l.row(overviewLine(o.cells(m, m.state.Sandboxes[i]), width-5), i == o.selected, width-2))
	}
	return m.dialogBox(l.accent, "overview", []hint{{"Enter", "go"}, {"↑↓", "move"}, {"Esc", "close"}}, width, lines), width
}
