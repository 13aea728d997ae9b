package grid

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"cohort/session/layout"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/sandboxes"
	"cohort/ui/deck/view"
	"cohort/vm/safetext"
)

// PaneActions are the keys for panes.
func (m *Model) PaneActions() []*keys.Action {
	swap := func(n int) func() tea.Cmd {
		return m.onWindow(func(_ *layout.Layout, w *layout.Window) { w.Swap(w.Focus, layout.Step(w.Panes(), w.Focus, n)) })
	}
	rotate := func(n int) func() tea.Cmd {
		return m.onWindow(func(_ *layout.Layout, w *layout.Window) { w.Rotate(n) })
	}
	return slices.Concat([]*keys.Action{
		{Name: "split-right", Keys: "%", Help: "split side by side", Tmux: "split-window -h", Run: func() tea.Cmd { return m.split(layout.SideBySide) }},
		{Name: "split-down", Keys: `"`, Help: "split top and bottom", Tmux: "split-window -v", Run: func() tea.Cmd { return m.split(layout.Stacked) }},
	}, m.directional("focus-%s", "", "focus the pane %s", "focus a neighbour", func(l *layout.Layout, w *layout.Window, d layout.Direction) { l.Focus(w.Neighbor(m.area(w), d)) }),
		m.directional("resize-%s", "C-", "move the border %s by 1", "resize by 1", func(_ *layout.Layout, w *layout.Window, d layout.Direction) { w.Resize(m.area(w), d, 1) }),
		m.directional("resize-%s-5", "M-", "move the border %s by 5", "resize by 5", func(_ *layout.Layout, w *layout.Window, d layout.Direction) { w.Resize(m.area(w), d, 5) }),
		[]*keys.Action{
			{Name: "next-pane", Keys: "o", Help: "focus the next pane", Run: m.onWindow(func(l *layout.Layout, w *layout.Window) { l.Focus(layout.Step(w.Panes(), w.Focus, 1)) })},
			{Name: "last-pane", Keys: ";", Help: "focus the last pane", Run: m.onWindow(func(l *layout.Layout, w *layout.Window) { l.Focus(w.LastFocus) })},
			{Name: "pane-numbers", Keys: "q", Help: "focus a pane by number", Tmux: "display-panes", Run: view.Instant(func() { m.NumbersUntil = m.ui.Now.Add(3 * time.Second) })},
			{Name: "zoom", Keys: "z", Help: "zoom the pane", Tmux: "resize-pane -Z", Run: m.onWindow(func(_ *layout.Layout, w *layout.Window) { w.Zoomed = !w.Zoomed })},
			{Name: "kill-pane", Keys: "x", Help: "close the pane", Destructive: true, Run: m.confirmKillPane},
			{Name: "break-pane", Keys: "!", Help: "move the pane to a new window", Run: m.onWindow(func(l *layout.Layout, w *layout.Window) { l.Break(w.Focus) })},
			{Name: "move-pane", Keys: "m", Help: "move the pane to another window", Tmux: "movep", Run: m.pickWindowToMoveTo},
			{Name: "join-pane", Keys: "j", Help: "bring a pane into this window", Tmux: "joinp", Run: m.pickPaneToJoin},
			{Name: "swap-back", Keys: "{", Help: "swap with the pane before", Family: "swap panes", Tmux: "swap-pane -U", Run: swap(-1)},
			{Name: "swap-forward", Keys: "}", Help: "swap with the pane after", Family: "swap panes", Tmux: "swap-pane -D", Run: swap(+1)},
			{Name: "rotate-back", Keys: "C-o", Help: "rotate the panes back", Family: "rotate the panes", Tmux: "rotate-window", Run: rotate(-1)},
			{Name: "rotate-forward", Keys: "M-o", Help: "rotate the panes forward", Family: "rotate the panes", Run: rotate(+1)},
			{Name: "synchronize-panes", Keys: "*", Help: "type into all panes at once", Tmux: "setw synchronize-panes", Run: m.onWindow(func(_ *layout.Layout, w *layout.Window) { w.SyncInput = !w.SyncInput })},
		})
}

// WindowActions are the keys for windows.
func (m *Model) WindowActions() []*keys.Action {
	stepWindow := func(n int) func() tea.Cmd {
		return m.onWindow(func(l *layout.Layout, _ *layout.Window) { l.Select((l.Current + n + len(l.Windows)) % len(l.Windows)) })
	}
	all := []*keys.Action{
		{Name: "new-window", Keys: "c", Help: "open a window", Run: func() tea.Cmd { return m.newPane(layout.Place{NewWindow: true, Focus: true}) }},
		{Name: "next-window", Keys: "n", Help: "go to the next window", Run: stepWindow(+1)},
		{Name: "previous-window", Keys: "p", Help: "go to the previous window", Run: stepWindow(-1)},
		{Name: "last-window", Keys: "l", Help: "go to the last window", Run: m.onWindow(func(l *layout.Layout, _ *layout.Window) { l.Select(l.Last) })},
	}
	for i := range 10 {
		all = append(all, &keys.Action{
			Name: fmt.Sprint("window-", i+1), Keys: fmt.Sprint((i + 1) % 10), Help: fmt.Sprint("go to window ", i+1), Family: "go to a window by number",
			Run: m.onWindow(func(l *layout.Layout, _ *layout.Window) { l.Select(i) }),
		})
	}
	all = append(all, []*keys.Action{
		{Name: "choose-tree", Keys: "w s f '", Help: "find a window or a pane", Tmux: "find-window", Run: m.pickPane},
		{Name: "rename-window", Keys: ",", Help: "rename the window", Run: m.renameWindow},
		{Name: "kill-window", Keys: "&", Help: "close the window", Destructive: true, Run: m.confirmKillWindow},
		{Name: "next-layout", Keys: "Space", Help: "try the next layout", Run: m.onWindow(func(_ *layout.Layout, w *layout.Window) { w.Arrange(w.Preset.Next()) })},
	}...)
	for i, name := range []string{"even-horizontal", "even-vertical", "main-horizontal", "main-vertical", "tiled"} {
		preset := layout.Preset(i).Next() // Tiled is the first preset, and has the last key.
		all = append(all, &keys.Action{
			Name: "layout-" + name, Keys: fmt.Sprint("M-", i+1), Help: "use the " + name + " layout", Family: "choose a layout",
			Tmux: "select-layout " + name, Run: m.onWindow(func(_ *layout.Layout, w *layout.Window) { w.Arrange(preset) }),
		})
	}
	return all
}

// directional makes one action for each arrow key.
func (m *Model) directional(name, modifier, help, family string, edit func(*layout.Layout, *layout.Window, layout.Direction)) (all []*keys.Action) {
	for d, arrow := range []string{layout.Left: "Left", layout.Right: "Right", layout.Up: "Up", layout.Down: "Down"} {
		word := strings.ToLower(arrow)
		all = append(all, &keys.Action{
			Name: fmt.Sprintf(name, word), Keys: modifier + arrow, Help: fmt.Sprintf(help, word), Family: family, Repeats: true,
			Run: m.onWindow(func(l *layout.Layout, w *layout.Window) { edit(l, w, layout.Direction(d)) }),
		})
	}
	return all
}

func (m *Model) onWindow(edit func(*layout.Layout, *layout.Window)) func() tea.Cmd {
	return view.Instant(func() { m.editWindow(edit) })
}

func (m *Model) split(axis layout.Axis) tea.Cmd {
	id := m.ui.Focused().ID
	if id != 0 && !m.canSplit(id, axis) {
		return m.ui.Flash("There is no room for another pane here.")
	}
	return m.newPane(layout.Place{Split: id, Axis: axis, Focus: true})
}

// canSplit reports whether a pane of the layout has room to give.
func (m *Model) canSplit(id layout.PaneID, axis layout.Axis) bool {
	whole := m.ui.State.Layout.Windows[m.ui.State.Layout.IndexOf(id)]
	whole.Zoomed = false
	tile := view.Find(whole.Tiles(m.area(&whole)), func(t layout.Tile) bool { return t.Pane == id })
	return [...]int{layout.SideBySide: tile.Dx(), layout.Stacked: tile.Dy()}[axis] >= 2*layout.MinSize
}

// newPane opens a shell in the sandbox that was used last. It never opens one on
// the host, even from a pane that is there, since the user may press the key out of habit.
func (m *Model) newPane(at layout.Place) tea.Cmd {
	sandbox := m.ui.Sandbox(m.lastSandbox).Name
	if sandbox == "" {
		return m.ui.Open(sandboxes.ProjectPicker(m.ui))
	}
	return m.ui.Await(func() tea.Msg { return view.ResultMsg{Err: view.Err(m.ui.Session.Panes.NewPane(sandbox, nil, at))} })
}

// OpenHostShell opens a pane that is in no sandbox.
func (m *Model) OpenHostShell() tea.Cmd {
	dir := cmp.Or(m.ui.Sandbox(m.ui.Focused().Sandbox).Project, m.ui.Client.Dir)
	return m.ui.Await(func() tea.Msg {
		return view.ResultMsg{Err: view.Err(m.ui.Session.Panes.NewHostPane(dir, m.ui.Client.Env, layout.Place{Focus: true}))}
	})
}

func (m *Model) confirmKillPane() tea.Cmd {
	switch p := m.ui.Focused(); {
	case p.ExitStatus != nil:
		return m.kill(p.ID)
	case p.ID != 0:
		return dialog.Confirm(m.ui, "Close "+paneName(p)+"?", "Its programs are ended. Files stay.", "close", func() tea.Cmd { return m.kill(p.ID) })
	}
	return nil
}

func (m *Model) confirmKillWindow() tea.Cmd {
	w := m.ui.State.Layout.Window()
	if w == nil {
		return nil
	}
	text := "The programs in its " + look.Count(len(w.Panes()), "pane") + " are ended. Files stay."
	return dialog.Confirm(m.ui, "Close the window "+m.WindowName(w)+"?", text, "close", func() tea.Cmd { return m.kill(w.Panes()...) })
}

func (m *Model) kill(ids ...layout.PaneID) tea.Cmd {
	ids = slices.DeleteFunc(ids, func(id layout.PaneID) bool { return m.ui.Pane(id).ID == 0 })
	return m.ui.Await(view.Attempt("", func(context.Context) (err error) {
		for _, id := range ids {
			err = errors.Join(err, m.ui.Session.Panes.KillPane(id))
		}
		return err
	}))
}

func (m *Model) renameWindow() tea.Cmd {
	w := m.ui.State.Layout.Window()
	if w == nil {
		return nil
	}
	return dialog.Ask(m.ui, "Rename the window", dialog.NewField(w.Name, "empty: named after its pane"), func(name string) tea.Cmd {
		m.editWindow(func(l *layout.Layout, _ *layout.Window) {
			if i := l.IndexOf(w.Focus); i >= 0 {
				l.Windows[i].Name = name
			}
		})
		return nil
	})
}

// WindowName is a window's own name, or else that of its focused pane's sandbox.
func (m *Model) WindowName(w *layout.Window) string {
	return safetext.Line(cmp.Or(w.Name, m.ui.Pane(w.Focus).Sandbox, "host"))
}

// windowLabel is the number and the name of the window with an index.
func (m *Model) windowLabel(index int) string {
	return fmt.Sprintf("%d:%s", index+1, m.WindowName(&m.ui.State.Layout.Windows[index]))
}

// FocusNumber focuses the pane that shows a digit.
func (m *Model) FocusNumber(digit int) {
	if tiles, i := m.Tiles(), (digit+9)%10; i < len(tiles) {
		m.Focus(tiles[i].Pane)
	}
}

func (m *Model) pickPane() tea.Cmd {
	l := &m.ui.Look
	var options []dialog.Option
	for i, w := range m.ui.State.Layout.Windows {
		name, ids := m.windowLabel(i), w.Panes()
		options = append(options, dialog.Option{
			Label: l.Strong.Render(name), Note: l.Muted.Render(look.Count(len(ids), "pane")),
			Terms: []string{name, fmt.Sprint(i + 1)}, Choose: view.Instant(func() { m.Focus(w.Focus) }),
		})
		for _, id := range ids {
			pane, branch := m.ui.Pane(id), "├ "
			if id == ids[len(ids)-1] {
				branch = "└ "
			}
			tone, sign, words := m.Status(pane)
			options = append(options, dialog.Option{
				Label: l.Border.Render(branch) + l.Text.Render(paneName(pane)), Note: tone.Render(sign + " " + words),
				Terms: []string{paneName(pane), words}, Current: id == m.ui.Focused().ID, Choose: view.Instant(func() { m.Focus(id) }),
			})
		}
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "windows and panes", "go", "a window, a sandbox or a title", options))
}
