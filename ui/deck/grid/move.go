package grid

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	tea "charm.land/bubbletea/v2"

	"cohort/session/layout"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// pickWindowToMoveTo asks which window is to get the focused pane.
func (m *Model) pickWindowToMoveTo() tea.Cmd {
	l, id := &m.ui.Look, m.ui.Focused().ID
	var options []dialog.Option
	for i, w := range m.ui.State.Layout.Windows {
		if name := m.windowLabel(i); i != m.ui.State.Layout.Current {
			options = append(options, dialog.Option{
				Label: l.Text.Render(name), Note: l.Muted.Render(look.Count(len(w.Panes()), "pane")), Terms: []string{name, fmt.Sprint(i + 1)},
				Choose: func() tea.Cmd { return m.move(id, layout.Place{With: w.Focus, Focus: true}) },
			})
		}
	}
	if w := m.ui.State.Layout.Window(); w != nil && len(w.Panes()) > 1 {
		options = append(options, dialog.TextOption(l, "a new window", "", m.onWindow(func(l *layout.Layout, _ *layout.Window) { l.Break(id) })))
	}
	if options == nil {
		return m.ui.Flash("There is no other window.")
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "move this pane to", "move it", "a window", options))
}

// pickPaneToJoin asks which pane of another window is to come into this one.
func (m *Model) pickPaneToJoin() tea.Cmd {
	l, here := &m.ui.Look, m.ui.Focused().ID
	var options []dialog.Option
	for i, w := range m.ui.State.Layout.Windows {
		if i == m.ui.State.Layout.Current {
			continue
		}
		for n, id := range w.Panes() {
			number, name := fmt.Sprintf("%d.%d", i+1, n+1), paneName(m.ui.Pane(id))
			tone, sign, words := m.Status(m.ui.Pane(id))
			options = append(options, dialog.Option{
				Label: l.Muted.Render(look.Fit(number, 5)) + l.Text.Render(name), Note: tone.Render(sign + " " + words), Terms: []string{number, name, words},
				Choose: func() tea.Cmd { return m.move(id, layout.Place{With: here, Focus: true}) },
			})
		}
	}
	if options == nil {
		return m.ui.Flash("There is no other window.")
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "bring a pane here", "bring it", "a number, a sandbox or a title", options))
}

// move puts a pane beside another, if both are still there and there is room.
func (m *Model) move(id layout.PaneID, to layout.Place) tea.Cmd {
	all, beside := m.ui.State.Layout, cmp.Or(to.Split, to.With)
	switch from, into := all.IndexOf(id), all.IndexOf(beside); {
	case from < 0 || into < 0:
		return m.ui.Flash("That pane has closed.")
	case id == beside:
		return m.ui.Flash("A pane cannot be joined to itself.")
	case from != into && len(all.Windows[into].Panes()) >= layout.WindowCapacity, to.Split != 0 && !m.canSplit(to.Split, to.Axis):
		return m.ui.Flash("There is no room for another pane in window %d.", into+1)
	}
	m.editWindow(func(l *layout.Layout, _ *layout.Window) { l.Move(id, to) })
	return nil
}

// TypedMove is the palette's option for move-pane or join-pane with tmux's flags, if the query is that.
func (m *Model) TypedMove(query string) []dialog.Option {
	command, flags, _ := strings.Cut(query, " ")
	if !slices.Contains([]string{"move-pane", "movep", "join-pane", "joinp"}, command) || flags == "" || m.ui.Focused().ID == 0 {
		return nil
	}
	id, to, err := m.parseMove(flags)
	if err != nil {
		text := strings.ReplaceAll(problem.Text(err), "\n", ". ")
		return []dialog.Option{{Label: m.ui.Look.Muted.Render(look.Excerpt(text, dialog.ListWidth)), Choose: func() tea.Cmd { return m.ui.Flash("%s.", text) }}}
	}
	label := fmt.Sprintf("move %s to %s", paneName(m.ui.Pane(id)), m.windowLabel(m.ui.State.Layout.IndexOf(cmp.Or(to.Split, to.With))))
	return []dialog.Option{dialog.TextOption(&m.ui.Look, label, "", func() tea.Cmd { return m.move(id, to) })}
}

// moveFlag is a word of switches, which may end in -s or -t and its value.
var moveFlag = lazy.Compile(`^\s*-([dhv]*)(?:([st])\s*(\S+)|\b)`)

func (m *Model) parseMove(flags string) (id layout.PaneID, to layout.Place, err error) {
	ends, switches := map[string]layout.PaneID{"s": m.ui.Focused().ID, "t": m.ui.Focused().ID}, ""
	for flags != "" {
		flag := moveFlag().FindStringSubmatch(flags)
		if flag == nil {
			return 0, to, problem.New("Add -s WINDOW[.PANE] or -t WINDOW[.PANE], and -h, -v or -d")
		}
		if flags, switches = flags[len(flag[0]):], switches+flag[1]; flag[2] != "" {
			if ends[flag[2]] = m.findPane(flag[3]); ends[flag[2]] == 0 {
				return 0, to, problem.New("There is no window or pane %s", flag[3])
			}
		}
	}
	to.Focus = !strings.Contains(switches, "d")
	switch {
	case strings.Contains(switches, "h"):
		to.Split, to.Axis = ends["t"], layout.SideBySide
	case strings.Contains(switches, "v"):
		to.Split, to.Axis = ends["t"], layout.Stacked
	default:
		to.With = ends["t"]
	}
	return ends["s"], to, nil
}

// findPane reads a target as tmux does: %ID, or a window's number or name and then perhaps .PANE. It returns 0 for none.
func (m *Model) findPane(target string) layout.PaneID {
	if number, ok := strings.CutPrefix(target, "%"); ok {
		id, _ := strconv.Atoi(number) // What is no number names no pane.
		return m.ui.Pane(layout.PaneID(id)).ID
	}
	all := m.ui.State.Layout
	target = strings.TrimPrefix(target, ":")
	for i, w := range all.Windows {
		names := []string{strconv.Itoa(i + 1), m.WindowName(&w)}
		if i == all.Current {
			names = append(names, "")
		}
		for _, name := range names {
			if target == name {
				return w.Focus
			}
			for n, id := range w.Panes() {
				if target == fmt.Sprint(name, ".", n+1) {
					return id
				}
			}
		}
	}
	return 0
}
