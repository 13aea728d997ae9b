package deck

import (
	"fmt"
	"slices"

	"github.com/charmbracelet/x/ansi"

	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
)

// Windows' names get shorter, within these widths, before any tab is left out.
const minTabName, maxTabName = 8, 20

// A tab is a window's label in the top bar.
type tab struct {
	window, x int
	text      string
}

// A tabBar labels windows one at a time, since few of a thousand can show.
type tabBar struct {
	*model
	names []string
}

func (m *model) tabBar() tabBar {
	windows := m.ui.State.Layout.Windows
	names := make([]string, len(windows))
	for i := range windows {
		names[i] = m.grid.WindowName(&windows[i])
	}
	return tabBar{m, names}
}

func (b tabBar) label(window, nameWidth int) string {
	l, w, isCurrent := &b.ui.Look, &b.ui.State.Layout.Windows[window], window == b.ui.State.Layout.Current
	text := fmt.Sprintf("%d:%s", window+1, look.Distinct(b.names[window], b.names, nameWidth))
	if isCurrent {
		text += "*"
	}
	if w.Zoomed {
		text += "Z"
	}
	switch {
	case isCurrent:
		return look.OnBackground(l.Strong.Render(look.Spaced(text)), l.Theme.Selection)
	case slices.ContainsFunc(w.Panes(), b.grid.NeedsUser):
		return l.Warning.Render(look.Spaced(text + " ▲"))
	}
	text = l.Muted.Render(look.Spaced(text))
	if signs, _ := b.grid.StatusCounts(w.Panes()); len(signs) > 0 {
		text += signs[0] + " "
	}
	return text
}

// width is that of all the tabs together, or else some number above limit.
func (b tabBar) width(nameWidth, limit int) (width int) {
	const narrowest = len(" 1: ")
	if least := narrowest * len(b.names); least > limit {
		return least
	}
	for window := range b.names {
		width += ansi.StringWidth(b.label(window, nameWidth))
	}
	return width
}

// tabs returns those that fit beside the alerts, the current one among them, and one that fits in part.
func (m *model) tabs(alerts string) (tabs []tab) {
	bar, current := m.tabBar(), m.ui.State.Layout.Current
	start, end := ansi.StringWidth(m.brand())+1, m.ui.Size.X-ansi.StringWidth(alerts)-1
	nameWidth := maxTabName
	for nameWidth > minTabName && start+bar.width(nameWidth, end-start) > end {
		nameWidth -= 4
	}
	first := current
	for x := start; first >= 0 && first < len(bar.names); first-- {
		if x += ansi.StringWidth(bar.label(first, nameWidth)); x > end && first < current {
			break
		}
	}
	for window, x := first+1, start; window < len(bar.names) && (x <= end || window == current); window++ {
		t := tab{window, x, bar.label(window, nameWidth)}
		tabs, x = append(tabs, t), x+ansi.StringWidth(t.text)
	}
	return tabs
}

func (m *model) clickTab(x int) {
	t := view.Find(m.tabs(m.alerts()), func(t tab) bool { return x >= t.x && x < t.x+ansi.StringWidth(t.text) })
	if t.text != "" && m.ui.MayChange() {
		m.grid.Focus(m.ui.State.Layout.Windows[t.window].Focus)
	}
}
