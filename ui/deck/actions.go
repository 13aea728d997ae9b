package deck

import (
	"fmt"
	"image"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"cohort/session/layout"
)

// actions returns the table of all that keys can do, in the order of the help.
func actions() []*action {
	return slices.Concat(
		group("Sandboxes", afterPrefix, sandboxActions()),
		group("Agents", afterPrefix, agentActions()),
		group("Panes", afterPrefix, paneActions()),
		group("Windows", afterPrefix, windowActions()),
		group("Deck", afterPrefix, deckActions()),
		group("In the panel", inPanel, panelActions()),
		group("In the timeline", inTimeline, timelineActions()),
		group("In copy mode", inCopyMode, copyActions()),
	)
}

func group(title string, s scope, members []*action) []*action {
	for _, a := range members {
		a.group, a.scope = title, s
	}
	return members
}

func sandboxActions() []*action {
	return []*action{
		{name: "panel", keys: "e", help: "go to the egress panel", onlyLooks: true, run: (*model).focusPanel},
		{name: "toggle-panel", keys: "E", help: "show or hide the panel", onlyLooks: true, run: (*model).togglePanel},
		{name: "next-waiting", keys: "a", help: "go to what needs you", run: (*model).nextWaiting},
		{name: "open-project", keys: "O", help: "open a project", tmux: "new-session", run: (*model).pickProject},
		{name: "trust", keys: "T", help: "review a changed cohort.toml", run: (*model).reviewTrust},
		{name: "snapshots", keys: "S", help: "snapshots: take, restore, fork", onlyLooks: true, run: inSandbox((*model).openTimeline)},
		{name: "review", keys: "R", help: "review the changed files", onlyLooks: true, run: inSandbox((*model).openReview)},
		{name: "ports", keys: "P", help: "list and forward ports", run: inSandbox((*model).pickPort)},
		{name: "audit", keys: "I", help: "audit the sandbox's walls", run: inSandbox((*model).showAudit)},
		{name: "fork", keys: "F", help: "fork the sandbox", run: inSandbox((*model).forkNow)},
		{name: "suspend", keys: "Z", help: "suspend the sandbox", run: inSandbox((*model).suspend)},
		{name: "stop", keys: "X", help: "stop the sandbox", run: inSandbox((*model).confirmStop)},
		{name: "resume", help: "start or resume the sandbox", run: inSandbox((*model).resume)},
		{name: "remove", help: "destroy the sandbox", run: inSandbox((*model).confirmRemove)},
		{name: "host-shell", keys: "H", help: "open a shell on the host", run: (*model).openHostShell},
	}
}

func paneActions() []*action {
	return slices.Concat([]*action{
		{name: "split-right", keys: "%", help: "split side by side", tmux: "split-window -h", run: func(m *model) { m.split(layout.SideBySide) }},
		{name: "split-down", keys: `"`, help: "split top and bottom", tmux: "split-window -v", run: func(m *model) { m.split(layout.Stacked) }},
	}, directional("focus-%s", "", "focus the pane %s", "focus a neighbour", (*model).focusNeighbor),
		directional("resize-%s", "C-", "move the border %s by 1", "resize by 1", func(m *model, d layout.Direction) { m.resizePane(d, 1) }),
		directional("resize-%s-5", "M-", "move the border %s by 5", "resize by 5", func(m *model, d layout.Direction) { m.resizePane(d, 5) }),
		[]*action{
			{name: "next-pane", keys: "o", help: "focus the next pane", run: onWindow(func(l *layout.Layout, w *layout.Window) { l.Focus(layout.Step(w.Panes(), w.Focus, 1)) })},
			{name: "last-pane", keys: ";", help: "focus the last pane", run: onWindow(func(l *layout.Layout, w *layout.Window) { l.Focus(w.LastFocus) })},
			{name: "pane-numbers", keys: "q", help: "focus a pane by number", tmux: "display-panes", run: (*model).showNumbers},
			{name: "zoom", keys: "z", help: "zoom the pane", tmux: "resize-pane -Z", run: onWindow(func(_ *layout.Layout, w *layout.Window) { w.Zoomed = !w.Zoomed })},
			{name: "kill-pane", keys: "x", help: "close the pane", run: (*model).confirmKillPane},
			{name: "break-pane", keys: "!", help: "move the pane to a new window", run: onWindow(func(l *layout.Layout, w *layout.Window) { l.Break(w.Focus) })},
			{name: "swap-back", keys: "{", help: "swap with the pane before", family: "swap panes", tmux: "swap-pane -U", run: swap(-1)},
			{name: "swap-forward", keys: "}", help: "swap with the pane after", family: "swap panes", tmux: "swap-pane -D", run: swap(+1)},
			{name: "rotate-back", keys: "C-o", help: "rotate the panes back", family: "rotate the panes", tmux: "rotate-window", run: rotate(-1)},
			{name: "rotate-forward", keys: "M-o", help: "rotate the panes forward", family: "rotate the panes", run: rotate(+1)},
			{name: "synchronize-panes", keys: "*", help: "type into all panes at once", tmux: "setw synchronize-panes", run: onWindow(func(_ *layout.Layout, w *layout.Window) { w.SyncInput = !w.SyncInput })},
		})
}

func windowActions() []*action {
	all := []*action{
		{name: "new-window", keys: "c", help: "open a window", run: func(m *model) { m.newPane(layout.Place{NewWindow: true, Focus: true}) }},
		{name: "next-window", keys: "n", help: "go to the next window", run: stepWindow(+1)},
		{name: "previous-window", keys: "p", help: "go to the previous window", run: stepWindow(-1)},
		{name: "last-window", keys: "l", help: "go to the last window", run: onWindow(func(l *layout.Layout, _ *layout.Window) { l.Select(l.Last) })},
	}
	for i := range 10 {
		all = append(all, &action{
			name: fmt.Sprint("window-", i+1), keys: fmt.Sprint((i + 1) % 10), help: fmt.Sprint("go to window ", i+1), family: "go to a window by number",
			run: onWindow(func(l *layout.Layout, _ *layout.Window) { l.Select(i) }),
		})
	}
	all = append(all, []*action{
		{name: "choose-tree", keys: "w s f '", help: "find a window or a pane", tmux: "find-window", run: (*model).pickPane},
		{name: "rename-window", keys: ",", help: "rename the window", run: (*model).renameWindow},
		{name: "kill-window", keys: "&", help: "close the window", run: (*model).confirmKillWindow},
		{name: "next-layout", keys: "Space", help: "try the next layout", run: onWindow(func(_ *layout.Layout, w *layout.Window) { w.Arrange(w.Preset.Next()) })},
	}...)
	for i, p := range []struct {
		name   string
		preset layout.Preset
	}{
		{"even-horizontal", layout.EvenHorizontal}, {"even-vertical", layout.EvenVertical},
		{"main-horizontal", layout.MainHorizontal}, {"main-vertical", layout.MainVertical}, {"tiled", layout.Tiled},
	} {
		all = append(all, &action{
			name: "layout-" + p.name, keys: fmt.Sprint("M-", i+1), help: "use the " + p.name + " layout", family: "choose a layout",
			tmux: "select-layout " + p.name, run: onWindow(func(_ *layout.Layout, w *layout.Window) { w.Arrange(p.preset) }),
		})
	}
	return all
}

func deckActions() []*action {
	return []*action{
		{name: "palette", keys: ":", help: "find any command", onlyLooks: true, run: (*model).openPalette},
		{name: "help", keys: "?", help: "list the keys", tmux: "list-keys", onlyLooks: true, run: (*model).openHelp},
		{name: "detach", keys: "d", help: "detach; all keeps running", tmux: "detach-client", onlyLooks: true, run: func(m *model) { m.commands = append(m.commands, tea.Quit) }},
		{name: "copy-mode", keys: "[", help: "scroll, search and copy", onlyLooks: true, run: func(m *model) { m.startCopy(m.focused().ID) }},
		{name: "scroll-back", keys: "PgUp", help: "the same, a page up", onlyLooks: true, run: (*model).scrollBack},
		{name: "paste", keys: "]", help: "paste what was copied", tmux: "paste-buffer", run: (*model).pasteNewest},
		{name: "choose-buffer", keys: "= #", help: "paste an earlier copy", run: (*model).pickBuffer},
		{name: "allow-clipboard", keys: "y", help: "let a pane's copy through", run: (*model).allowClipboard},
		{name: "messages", keys: "~", help: "read and clear the notices", tmux: "show-messages", onlyLooks: true, run: (*model).openMessages},
		{name: "theme", keys: "C", help: "choose a theme", run: (*model).pickTheme},
		{name: "redraw", keys: "r", help: "draw the screen afresh", tmux: "refresh-client", onlyLooks: true, run: (*model).resize},
	}
}

// directional makes one action for each arrow key.
func directional(name, modifier, help, family string, run func(*model, layout.Direction)) []*action {
	var all []*action
	for d, arrow := range []string{layout.Left: "Left", layout.Right: "Right", layout.Up: "Up", layout.Down: "Down"} {
		word := strings.ToLower(arrow)
		all = append(all, &action{
			name: fmt.Sprintf(name, word), keys: modifier + arrow, help: fmt.Sprintf(help, word), family: family, repeats: true,
			run: func(m *model) { run(m, layout.Direction(d)) },
		})
	}
	return all
}

// onWindow makes an action of a change that needs a current window.
func onWindow(edit func(*layout.Layout, *layout.Window)) func(*model) {
	return func(m *model) {
		m.editLayout(func(l *layout.Layout) {
			if w := l.Window(); w != nil {
				edit(l, w)
			}
		})
	}
}

func swap(n int) func(*model) {
	return onWindow(func(_ *layout.Layout, w *layout.Window) { w.Swap(w.Focus, layout.Step(w.Panes(), w.Focus, n)) })
}

func rotate(n int) func(*model) {
	return onWindow(func(_ *layout.Layout, w *layout.Window) { w.Rotate(n) })
}

func stepWindow(n int) func(*model) {
	return onWindow(func(l *layout.Layout, _ *layout.Window) { l.Select((l.Current + n + len(l.Windows)) % len(l.Windows)) })
}

func (m *model) focusNeighbor(d layout.Direction) {
	if w := m.state.Layout.Window(); w != nil {
		m.focus(w.Neighbor(m.grid(w), d))
	}
}

func (m *model) resizePane(d layout.Direction, cells int) {
	m.editWindow(func(w *layout.Window, area image.Rectangle) { w.Resize(area, d, cells) })
}
