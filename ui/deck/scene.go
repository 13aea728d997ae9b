package deck

import (
	"fmt"
	"image"
	"slices"
	"strings"
	"sync"

	"charm.land/bubbles/v2/key"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/cost"
	"cohort/ui/deck/agents"
	"cohort/ui/deck/budget"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
	"cohort/vm/egress"
	"cohort/vm/safetext"
)

// scene is the whole view. Layers that come and go are last, as the terminal
// keeps the cells of those whose place in the list stays.
func (m *model) scene() tty.Scene {
	body, panelArea := m.ui.Body(), m.panel.Area()
	bars := []tty.Layer{{Area: image.Rect(0, 0, body.Dx(), 1), Text: m.topBar()}, {Area: image.Rect(0, body.Max.Y, body.Dx(), body.Max.Y+1), Text: m.hintBar()}}
	layers, cursor := m.grid.View()
	empty := len(layers) == 0
	if !panelArea.Empty() {
		layers = append(layers, m.panel.View())
	}
	if empty && !m.panel.Focused() {
		layers = append(layers, m.welcome())
	}
	for _, d := range m.ui.Dialogs {
		p, _ := d.(*dialog.Picker)
		for i := range layers {
			layers[i].Dim = layers[i].Dim || !empty && (p == nil || p.Preview == nil) // A theme is previewed at full strength.
		}
		layers = append(layers, m.dialogLayer(d))
	}
	if layers = slices.Concat(bars, layers, m.notices.View()); m.ui.Look.ASCII {
		for i := range layers {
			layers[i].Text = look.PlainGlyphs.Replace(layers[i].Text)
		}
	}
	return tty.Scene{Layers: layers, Cursor: cursor}
}

// placeNotices keeps the toasts off the panel and the dialogs.
func (m *model) placeNotices() {
	room, panelArea := m.ui.Body(), m.panel.Area()
	if panelArea.Dx() < room.Dx() {
		room.Max.X -= panelArea.Dx()
	}
	taken := sync.OnceValue(func() []image.Rectangle { // Measuring a dialog draws it, and mostly there is no toast.
		areas := []image.Rectangle{panelArea}
		for _, d := range m.ui.Dialogs {
			areas = append(areas, m.dialogLayer(d).Area)
		}
		return areas
	})
	m.notices.Place(room.Inset(1), taken, panelArea.Empty())
}

func (m *model) dialogLayer(d view.Dialog) tty.Layer {
	b, body := d.View(), m.ui.Body()
	area := look.Centered(b.Width, len(b.Lines)+2, body)
	top := min(m.ui.DialogTop(), area.Min.Y)
	if _, isList := d.(*dialog.Picker); isList {
		top = min(m.ui.DialogTop(), body.Max.Y-area.Dy())
	} else if d != m.ui.Dialogs[0] {
		top = min(m.ui.DialogTop()+2, body.Max.Y-area.Dy())
	}
	return b.Layer(area.Add(image.Pt(0, top-area.Min.Y)))
}

// welcome fills the deck that has no panes, above the project picker.
func (m *model) welcome() tty.Layer {
	l := &m.ui.Look
	words := l.Muted.Render("Every pane is a terminal into its project's own machine.")
	text := lipgloss.JoinVertical(lipgloss.Center, l.Key.Render("c o h o r t"), words)
	area := m.ui.Body()
	area.Max.Y = area.Min.Y + max(m.ui.DialogTop()-area.Min.Y, 2)
	return tty.Layer{Area: look.Centered(lipgloss.Width(text), lipgloss.Height(text), area), Text: text}
}

// title is for the terminal's own window.
func (m *model) title() string {
	if w := m.ui.State.Layout.Window(); w != nil {
		return "cohort: " + m.grid.WindowName(w)
	}
	return "cohort"
}

func (m *model) brand() string {
	if m.prefixed {
		return m.ui.Look.Pill(m.ui.Look.Warning, look.Fit(" "+keys.Label(m.ui.Keys.Prefix), len("cohort")))
	}
	return m.ui.Look.Pill(m.ui.Look.Accent, "cohort")
}

func (m *model) topBar() string {
	line, alerts := m.brand()+" ", m.alerts()
	for _, t := range m.tabs(alerts) {
		line += t.text
	}
	return look.OnBackground(look.Spread(line, alerts, m.ui.Size.X), m.ui.Look.Theme.Surface)
}

// alerts is the right end of the top bar, with the most urgent first.
func (m *model) alerts() string {
	l := &m.ui.Look
	var parts []string
	if m.ui.Client.ReadOnly {
		parts = append(parts, l.Pill(l.Info, "read-only"))
	}
	leak, denial := m.panel.Unreviewed()
	if leak.Leak {
		deed := " tried to leak a token"
		if leak.Reason == egress.ReasonCredential {
			deed = " tried a stranger's credential"
		}
		parts = append(parts, l.Pill(l.Danger, "! "+safetext.Line(leak.Sandbox)+deed))
	}
	if n := len(m.ui.State.Questions) + len(m.ui.State.Trust) + len(m.grid.WaitingPanes()); n == 1 {
		parts = append(parts, l.Warning.Bold(true).Render("▲ 1 needs you"))
	} else if n > 1 {
		parts = append(parts, l.Warning.Bold(true).Render(fmt.Sprintf("▲ %d need you", n)))
	}
	problems, notices := m.notices.Unread()
	if problems > 0 {
		parts = append(parts, l.Danger.Render("! "+look.Count(problems, "problem")+" "+m.ui.Keys.Label("messages")))
	}
	if denial.Host != "" && m.panel.Area().Empty() {
		parts = append(parts, l.Danger.Render("✗ "+look.Clip(safetext.Line(denial.Target()), m.ui.Size.X/3)))
	}
	if problems == 0 && notices > 0 {
		parts = append(parts, l.Info.Render(look.Count(notices, "notice")+" "+m.ui.Keys.Label("messages")))
	}
	return m.fitAlerts(parts)
}

// fitAlerts adds the counts of statuses, the costs and the clock to what is urgent. That gives way, but for its
// first part, to the current tab and the shortest form of the costs. The counts and the longer forms give way to any tab,
// unless most tabs are off the bar anyway: then only the counts tell of those windows.
func (m *model) fitAlerts(urgent []string) string {
	const forBrand, forOneTab, crowded = 10, 20, 2
	var statuses, spent []string
	clock := []string{m.ui.Look.Muted.Render(m.ui.Now.Format("15:04") + " ")}
	line := func(spent []string) string { return strings.Join(slices.Concat(urgent, statuses, spent, clock), "  ") }
	fits := func(spent []string, forTabs int) bool {
		return ansi.StringWidth(line(spent))+max(forTabs, forOneTab) <= m.ui.Size.X
	}
	forms := budget.Bar(m.ui)
	shortest := forms[max(len(forms)-1, 0):]
	for len(urgent) > 1 && !fits(shortest, 0) {
		urgent = urgent[:len(urgent)-1]
	}
	if fits(shortest, 0) {
		spent = shortest
	}
	bar := m.tabBar()
	forAll := bar.width(minTabName, crowded*m.ui.Size.X)
	if forAll > crowded*m.ui.Size.X {
		forAll = m.ui.Size.X / 2
	}
	for _, statuses = m.grid.StatusCounts(m.ui.State.Layout.Panes()); len(statuses) > 0 && !fits(spent, forBrand+forAll); {
		statuses = statuses[:len(statuses)-1]
	}
	forWhole := bar.width(maxTabName, m.ui.Size.X)
	if i := slices.IndexFunc(forms, func(form string) bool { return fits([]string{form}, forBrand+forWhole) }); i >= 0 {
		spent = forms[i : i+1]
	}
	return line(spent)
}

func (m *model) hintBar() string {
	l, width := &m.ui.Look, m.ui.Size.X
	copying, search, prompt := m.grid.CopyMode()
	headline := m.notices.Headline(width - 2)
	switch {
	case m.prefixed:
	case m.panel.Field() != nil:
		return m.panel.Field().View(l, " filter: ", width)
	case search != nil && !m.panel.Focused():
		return search.View(l, prompt, width)
	case m.ui.Now.Before(m.ui.FlashUntil):
		return " " + l.Text.Render(look.Clip(safetext.Line(m.ui.FlashText), width-1))
	case headline != "":
		return " " + headline
	}
	return " " + l.Hints(width-2, m.hints(copying)...)
}

// hints are the keys that matter most just now.
func (m *model) hints(copying bool) []key.Binding {
	full, short := m.ui.Hint, m.ui.KeyHint
	switch {
	case m.prefixed:
		return []key.Binding{
			short("help", "keys"), short("split-right", "split"), short("split-down", "stack"), short("zoom", "zoom"), short("kill-pane", "close"),
			short("new-window", "window"), short("copy-mode", "copy"), short("detach", "detach"), short("palette", "commands"), short("panel", "egress"),
			short("snapshots", "snapshots"), short("open-project", "open"), short("host-shell", "host shell"),
		}
	case len(m.grid.Tiles()) == 0 && !m.panel.Focused():
		return []key.Binding{full("help", "keys"), full("host-shell", "host shell"), full("detach", "detach")}
	case m.ui.Top() != nil:
		return nil
	case m.panel.Focused():
		return m.panel.Hints()
	case copying:
		return []key.Binding{
			short("copy-leave", "leave"), short("copy-select", "select"), short("copy-take", "copy"), short("copy-search-up", "search up"),
			short("copy-search-down", "search down"), short("copy-next-match", "next"), short("copy-select-lines", "lines"), short("copy-select-block", "block"),
		}
	case m.ui.Client.ReadOnly:
		return []key.Binding{full("help", "keys"), full("panel", "egress"), full("copy-mode", "scroll"), full("detach", "detach")}
	}
	var urgent []key.Binding
	if len(m.ui.State.Trust) > 0 {
		urgent = append(urgent, full("trust", "review cohort.toml"))
	}
	if slices.ContainsFunc(m.ui.State.Costs.Sandboxes, func(b cost.Budget) bool { return !b.Refused.IsZero() }) {
		urgent = append(urgent, full("raise-budget", "raise the budget"))
	}
	return append(urgent, full("help", "keys"), agents.Hint(m.ui), full("panel", "egress"), full("next-waiting", "next waiting"), full("snapshots", "snapshots"),
		full("palette", "commands"), full("open-project", "open"), full("detach", "detach"))
}
