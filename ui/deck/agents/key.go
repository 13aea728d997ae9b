package agents

import (
	"context"
	"strings"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/agent"
	"cohort/session/agent/provider"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/view"
	"cohort/vm/lease"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// missingKey returns the lease of a sandbox's agent if its secret is missing, or else the zero one.
func missingKey(ui *view.Common, sb session.Sandbox) lease.Lease {
	return ui.MissingLease(sb.Name, sb.Agent.Secret)
}

// LacksKey reports whether the secret of a sandbox's agent is missing.
func LacksKey(ui *view.Common, sb session.Sandbox) bool { return missingKey(ui, sb).State != "" }

// KeyPage asks for an agent's key, and offers the way of paying that the client's environment is set up for.
func KeyPage(ui *view.Common, sb session.Sandbox) *dialog.Page {
	a := sb.Agent
	offer, err := agent.FindKey(ui.Session.ConfigDir, a, ui.Getenv)
	text := "The key stays on the host, and goes only to " + offer.Title + "."
	switch {
	case offer.Secret == "":
		text = "Its key comes from [secrets] in your config.toml.\n" + missingKey(ui, sb).Problem
	case offer.HasKey():
		text = "Your environment has " + offer.Origin + ". " + text
	case err != nil:
		text = problem.Text(err) + "\n" + text
	}
	if a.SignInEnv != "" && ui.Getenv(a.SignInEnv) != "" {
		text += "\nTo use your $" + a.SignInEnv + ": cohort agent sign-in " + sb.Name
	}
	lines := strings.Split(text+"\nFor another provider: cohort agent use "+a.Name, "\n")
	for i, line := range lines {
		lines[i] = safetext.Line(line)
	}
	p := dialog.NewQuestion(ui, "A key for "+a.Title, strings.Join(lines, "\n"))
	if LacksKey(ui, sb) { // The key may come another way.
		p.Valid = func() bool { return LacksKey(ui, sb) }
	}
	if offer.HasKey() {
		p.On("y", "use it", dialog.Then(accept(ui, a, offer)))
	}
	if id := missingKey(ui, sb).ID; offer.Secret == "" && id != "" {
		p.On("r", "try again", dialog.Then(view.Attempt("", func(context.Context) error { return ui.Session.Access.Renew(id) })))
	} else if offer.Secret != "" {
		p.On("Tab", "paste a key", func() tea.Cmd {
			return dialog.Ask(ui, "The key for "+a.Title, dialog.NewField("", "paste it here; it is not shown").Hidden(), func(key string) tea.Cmd {
				return accept(ui, a, offer.WithKey(key))
			})
		})
	}
	if a.CanSignIn {
		p.On("s", "subscription", func() tea.Cmd { return signIn(ui, sb) })
	}
	return p.On("Esc", "later", nil)
}

func accept(ui *view.Common, a agent.Info, offer provider.Offer) tea.Cmd {
	if !offer.HasKey() {
		return ui.Flash("No key was given.")
	}
	done := "Stored the secret " + offer.Secret + "."
	if offer.Secret != a.Secret {
		done = a.Title + " uses " + offer.Title + "."
	}
	return view.Attempt(done, func(ctx context.Context) error {
		return offer.Save(ui.Session.ConfigDir, a.Name, func(secret string, value []byte) error {
			return view.Err(ui.Session.Access.SetSecret(ctx, secret, value, nil))
		})
	})
}

// foundKeys says, for each agent, where the client's environment has a key for it.
func foundKeys(ui *view.Common, agents []agent.Info) []string {
	notes := make([]string, len(agents))
	for i, a := range agents {
		switch offer, _ := agent.FindKey(ui.Session.ConfigDir, a, ui.Getenv); { // KeyPage says what went wrong.
		case strings.HasPrefix(offer.Origin, "$"):
			notes[i] = "found " + safetext.Line(offer.Origin)
		case offer.HasKey():
			notes[i] = "found " + safetext.Line(offer.Title)
		}
	}
	return notes
}
