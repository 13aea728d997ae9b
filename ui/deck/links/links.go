// Package links copies a pane's web addresses, and lets a sign-in that ends on
// loopback reach its sandbox. Its dialogs own their state, on Bubble Tea's goroutine.
package links

import (
	"net/url"
	"slices"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/callback"
	"cohort/session/term"
	"cohort/session/weblink"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/safetext"
)

const pageWidth = dialog.ListWidth + 24

// Pick copies a link from the focused pane, and asks which if there are several. The links
// of sign-ins that wait in its sandbox come first, since a program may open one and not show it.
func Pick(ui *view.Common) tea.Cmd {
	pane := ui.Focused()
	var links []string
	for _, port := range ui.Sandbox(pane.Sandbox).Ports {
		if port.SignIn != "" {
			links = append(links, port.SignIn)
		}
	}
	waiting := len(links)
	ui.Session.Panes.View(pane.ID, func(s *term.Screen) {
		links = append(links, slices.DeleteFunc(weblink.On(s), func(link string) bool { return slices.Contains(links, link) })...)
	})
	choose := func(link string) tea.Cmd {
		if s, ok := callback.In(link); ok && pane.Sandbox != "" && !ui.Client.ReadOnly {
			return askToSignIn(ui, pane.Sandbox, s)
		}
		return show(ui, link)
	}
	switch len(links) {
	case 0:
		return ui.Flash("This pane shows no link.")
	case 1:
		return choose(links[0])
	}
	var options []dialog.Option
	for i, link := range links {
		label, note := safetext.Line(link), ""
		if i < waiting {
			s, _ := callback.In(link)
			label, note = "Sign in at "+s.Host, "waits for your browser"
		}
		options = append(options, dialog.TextOption(&ui.Look, label, note, func() tea.Cmd { return choose(link) }))
	}
	return ui.Open(dialog.NewPicker(ui, "links", "copy", "a part of it", options))
}

// show copies a link, and shows all of it for a terminal that opens links or has no clipboard.
func show(ui *view.Common, link string) tea.Cmd {
	parsed, err := url.Parse(link)
	if err != nil {
		return ui.Flash("That is not a web address.")
	}
	ui.Copy(link)
	return ui.Open(dialog.NewPage(ui, "Copied a link to "+parsed.Hostname(), pageWidth, func(width int) []string {
		const advice = "Paste it into your browser, or open it as your terminal opens links. The sandbox chose it, so check the host."
		return slices.Concat(linkLines(ui, link, width), []string{""}, look.Wrap(ui.Look.Muted, advice, width))
	}))
}

func linkLines(ui *view.Common, link string, width int) (lines []string) {
	for part := range slices.Chunk([]byte(link), max(width, 1)) {
		lines = append(lines, ansi.SetHyperlink(link)+ui.Look.Info.Render(string(part))+ansi.ResetHyperlink())
	}
	return lines
}
