package deck

import (
	"context"
	"fmt"

	"cohort/session/agent"
	"cohort/ui/tty"
)

// firstRunPage asks which agent to use. Its keys are digits, with which no command starts.
func (m *model) firstRunPage() *page {
	const most = 8
	agents := m.manager.Agents()
	agents = agents[:min(len(agents), most)]
	choose := func(name string) func(*model) {
		return func(m *model) {
			m.attempt("", func(ctx context.Context) error { return m.manager.ChooseFirstAgent(ctx, name) })
		}
	}
	p := &page{title: "Which agent?", tone: accent, width: dialogWidth, holds: func(m *model) bool { return m.state.FirstRun }}
	for i, a := range agents {
		p.choices = append(p.choices, choice{hint{key: fmt.Sprint(i + 1)}, choose(a.Name)})
	}
	p.choices = append(p.choices, choice{hint{key: "0"}, choose(agent.Shell)}, choice{hint{"Esc", "later"}, nil})
	p.body = func(m *model, width int) (lines []string) {
		l := m.look
		for i, a := range agents {
			note := ""
			if a.Env != "" && m.env.Getenv(a.Env) != "" {
				note = l.good.Render("found $" + a.Env)
			}
			lines = append(lines, spread(l.key.Render(fmt.Sprint(i+1))+"  "+l.text.Render(tty.Safe(a.Title)), note, width))
		}
		lines = append(lines, l.key.Render("0")+"  "+l.text.Render("None, just a shell"), "")
		text := fmt.Sprintf("It is fetched once, and becomes your default in config.toml. %s changes it for one sandbox.", m.keymap.label("agent"))
		return append(lines, wrap(l.muted, text, width)...)
	}
	return p
}
