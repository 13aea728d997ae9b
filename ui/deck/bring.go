package deck

import (
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/agent"
	"cohort/session/config"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
)

// bringOffer is the question whether sandboxes get the files of the user's own agents.
// It is put once a sandbox has an agent that the user also has, until they answer it.
type bringOffer struct {
	search chan []agent.Own // gets what a command has found on the disk; nil until that starts
	found  []agent.Own      // is nil until then, and empty once it has been offered
}

// check returns the command that looks at the disk, the first time that it is needed.
// While it is searching, later offers wait, so that the agent starts with its files.
func (b *bringOffer) check(ui *view.Common) (cmd tea.Cmd, searching, due bool) {
	hasAgent := func(is func(name string) bool) bool {
		return slices.ContainsFunc(ui.State.Sandboxes, func(sb session.Sandbox) bool { return is(sb.Agent.Name) })
	}
	if ui.State.User.AgentSettings != "" || !hasAgent(func(name string) bool { return name != "" }) {
		return nil, false, false
	}
	if b.search == nil {
		search := make(chan []agent.Own, 1)
		b.search, cmd = search, func() tea.Msg {
			search <- agent.FindOwn(ui.Session.ConfigDir, ui.Getenv)
			return view.SyncMsg{}
		}
	}
	select {
	case b.found = <-b.search:
	default:
	}
	return cmd, b.found == nil, hasAgent(func(name string) bool {
		return slices.ContainsFunc(b.found, func(own agent.Own) bool { return own.Name == name && len(own.Brought) > 0 })
	})
}

func (m *model) offerToBring() tea.Cmd {
	l, found := &m.ui.Look, m.offers.bring.found
	m.offers.bring.found = []agent.Own{}
	p := dialog.NewPage(m.ui, "Bring your agent's settings?", dialog.ListWidth, func(width int) []string {
		lines := look.Wrap(l.Text, "Each sandbox gets its agent's files, follows your edits to them, and lets any program read them. "+agent.NeverBrought, width)
		for _, own := range found {
			lines = append(lines, "", l.Accent.Render(own.Title))
			if len(own.Brought) > 0 {
				lines = append(lines, look.Wrap(l.Text, strings.Join(own.Brought, ", "), width)...)
			}
			for _, omission := range own.LeftOut {
				lines = append(lines, look.Wrap(l.Muted, fmt.Sprintf("Left out: %s (%s)", omission.What, omission.Why), width)...)
			}
		}
		return append(append(lines, ""), look.Wrap(l.Muted, "`cohort agent bring` changes your answer.", width)...)
	})
	p.Valid = func() bool { return m.ui.State.User.AgentSettings == "" }
	answer := func(value config.AgentSettings) func() tea.Cmd {
		return dialog.Then(m.saveSetting("", "agent_settings", string(value)))
	}
	return p.On("y", "bring them", answer(config.BringSettings)).On("n", "no", answer(config.LeaveSettings)).On("Esc", "later", nil).Offer()
}
