package deck

import (
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
)

const (
	helpKeyWidth    = 14
	helpColumnWidth = 47
)

func (m *model) openPalette() tea.Cmd {
	l := &m.ui.Look
	var options []dialog.Option
	for _, a := range m.ui.Keys.Actions {
		if a.Scope != keys.AfterPrefix || a.Name == "palette" || m.ui.Client.ReadOnly && !a.OnlyLooks {
			continue
		}
		o := dialog.Option{Label: l.Text.Render(look.Fit(a.Name, 24)) + l.Muted.Render(a.Help), Terms: []string{a.Name, a.Tmux, a.Help}, Choose: a.Run}
		if m.ui.Keys.Key(a.Name) != "" {
			o.Note = l.Key.Render(m.ui.Keys.Label(a.Name))
		}
		options = append(options, o)
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "commands", "run", "a command, by our name or tmux's", options))
}

// openHelp lays the keys out itself, since Bubbles' full help has no titles and drops the groups that do not fit side by side.
func (m *model) openHelp() tea.Cmd {
	columns := min(max((m.ui.Size.X-look.Margin)/helpColumnWidth, 1), 4)
	body := func(width int) []string { return inColumns(m.helpSections(), columns, width) }
	return m.ui.Open(dialog.NewPage(m.ui, "keys", max(columns*helpColumnWidth+look.Margin, dialog.Width), body))
}

// helpSections lists the keys in force, a group of actions to a section.
func (m *model) helpSections() (sections [][]string) {
	l, all := &m.ui.Look, m.ui.Keys.Actions
	for i := 0; i < len(all); {
		a, members := all[i], 1
		for a.Family != "" && i+members < len(all) && all[i+members].Family == a.Family {
			members++
		}
		if i == 0 || all[i-1].Group != a.Group {
			title := l.Strong.Render(a.Group)
			if a.Scope == keys.AfterPrefix {
				title += l.Muted.Render(", after ") + l.Key.Render(keys.Label(m.ui.Keys.Prefix))
			}
			sections = append(sections, []string{title})
		}
		does := a.Help
		if members > 1 {
			does = a.Family
		}
		section := &sections[len(sections)-1]
		*section = append(*section, l.Key.Render(look.Fit(m.helpKeys(all[i:i+members]), helpKeyWidth))+" "+l.Text.Render(does))
		i += members
	}
	return sections
}

// helpKeys lists the keys of one action, or the first key of each in a family.
func (m *model) helpKeys(family []*keys.Action) string {
	var labels []string
	for _, a := range family {
		own := m.ui.Keys.Labels(a.Name)
		if len(family) > 1 {
			own = own[:min(len(own), 1)]
		}
		labels = append(labels, own...)
	}
	if labels == nil {
		return ":" + family[0].Name
	}
	for len(labels) > 1 && ansi.StringWidth(strings.Join(labels, " ")) > helpKeyWidth {
		if len(family) > 1 {
			return labels[0] + " … " + labels[len(labels)-1]
		}
		labels = labels[:len(labels)-1]
	}
	return strings.Join(labels, " ")
}

// inColumns adds each section to the column that is shortest so far.
func inColumns(sections [][]string, n, width int) []string {
	columns := make([][]string, n)
	for _, section := range sections {
		shortest := 0
		for i := range columns {
			if len(columns[i]) < len(columns[shortest]) {
				shortest = i
			}
		}
		columns[shortest] = append(append(columns[shortest], section...), "")
	}
	var lines []string
	for i, column := range columns {
		for y, line := range column[:max(len(column)-1, 0)] {
			if y == len(lines) {
				lines = append(lines, "")
			}
			lines[y] = look.Fit(lines[y], i*width/n) + line
		}
	}
	return lines
}
