package links

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	tea "charm.land/bubbletea/v2"

	"cohort/session/callback"
	"cohort/session/ports"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/problem"
)

const passed = "Passed the sign-in to the sandbox."

// askToSignIn gets the user's consent to the host's port, which the guest has chosen.
func askToSignIn(ui *view.Common, sandbox string, s callback.SignIn) tea.Cmd {
	text := fmt.Sprintf("The link leads to %s. The sandbox %s chose it, and gets the account that you sign in to.\n\n"+
		"Your browser then comes back to port %d. Cohort listens there for that one request, for at most %d minutes.", s.Host, sandbox, s.Port, ports.SignInMinutes)
	type listening struct {
		wait func() error
		err  error
	}
	listen := func() (l listening) {
		l.wait, l.err = ui.Session.Callbacks.AwaitSignIn(context.Background(), sandbox, s.Link)
		return l
	}
	return ui.Open(dialog.NewQuestion(ui, "Sign in from "+sandbox+"?", text).
		On("y", "listen, and copy the link", func() tea.Cmd {
			return dialog.Load(ui, sandbox, "Opening the port…", listen, func(l listening) tea.Cmd { return showSignIn(ui, sandbox, s, l.wait, l.err) })
		}).
		On("c", "only copy", func() tea.Cmd { return show(ui, s.Link) }).
		On("n", "cancel", nil))
}

// showSignIn shows the link until wait returns. If the host does not listen, it says why in place of waiting.
func showSignIn(ui *view.Common, sandbox string, s callback.SignIn, wait func() error, notListening error) tea.Cmd {
	ui.Copy(s.Link)
	const byHand = "If the browser then cannot connect, copy its address and press p."
	advice := "Open the link in your browser. " + byHand
	if line := (ports.Port{Port: s.Port}).SSHLine(ui.Client.Env); line != "" {
		advice = "Open the link in your browser. You came by ssh, so it will end on a page that does not load: " +
			"copy that page's address and press p. Or first run this on your own machine:\n" + line
	}
	page := dialog.NewPage(ui, "Copied a link to "+s.Host, pageWidth, func(width int) []string {
		top := look.Wrap(ui.Look.Text, advice, width)
		if notListening != nil {
			top = ui.Look.Explain(problem.Text(notListening), width)
		}
		return slices.Concat(top, []string{""}, linkLines(ui, s.Link, width))
	}).On("p", "paste the browser's address", func() tea.Cmd {
		return dialog.Ask(ui, "Where did the browser end?", dialog.NewField("", fmt.Sprintf("http://localhost:%d/…", s.Port)), func(address string) tea.Cmd {
			return view.Attempt(passed, func(ctx context.Context) error { return ui.Session.Callbacks.EndSignIn(ctx, sandbox, s.Link, address) })
		})
	}).On("Esc", "close", nil)
	if notListening != nil {
		page.Tone = &ui.Look.Warning
		return ui.Open(page)
	}
	var over atomic.Bool
	page.Valid = func() bool { return !over.Load() }
	return tea.Batch(ui.Open(page), func() tea.Msg {
		err := wait()
		if over.Store(true); errors.Is(err, ports.ErrSignInOver) {
			return view.ResultMsg{}
		}
		return view.ResultMsg{Done: passed, Err: err}
	})
}
