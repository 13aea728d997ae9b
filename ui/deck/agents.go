package deck

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/textinput"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/workspace"
	"cohort/ui/tty"
	"cohort/vm/lease"
)

// agentHost is what the deck uses of session.Manager for agents.
type agentHost interface {
	Agents() []session.Agent
	OpenAgent(ctx context.Context, sandbox, agent string, at layout.Place) (layout.PaneID, error)
	ChooseFirstAgent(ctx context.Context, agent string) error
	SignIn(ctx context.Context, sandbox string, on bool) (layout.PaneID, error)
	SetSecret(ctx context.Context, name string, value []byte, hosts []string) (lease.SecretInfo, error)
	StartTasks(context.Context, session.TaskOptions) ([]session.Task, error)
	EndTask(ctx context.Context, sandbox string, env []string) (workspace.Branch, error)
	UndoTurn(ctx context.Context, sandbox string, redo bool) (files int, err error)
	Overview(context.Context) []session.Activity
}

func agentActions() []*action {
	return []*action{
		{name: "agent", keys: "A", help: "open an agent in the sandbox", run: inSandbox((*model).openAgent)},
		{name: "task", keys: "N", help: "start a task in a fork", run: inSandbox((*model).newTask)},
		{name: "finish", keys: "D", help: "end the task, keeping its work", run: inSandbox((*model).confirmEndTask)},
		{name: "undo-turn", keys: "u", help: "undo the last turn's edits", run: inSandbox(func(m *model, sb session.Sandbox) { m.undoTurn(sb, false) })},
		{name: "redo-turn", keys: "U", help: "bring those edits back", run: inSandbox(func(m *model, sb session.Sandbox) { m.undoTurn(sb, true) })},
		{name: "overview", keys: "V", help: "see what each sandbox does", onlyLooks: true, run: (*model).openOverview},
		{name: "agent-key", keys: "K", help: "give a key, or sign in or out", run: inSandbox((*model).giveKey)},
		{name: "link", keys: "L", help: "copy a link from the pane", onlyLooks: true, run: (*model).pickLink},
	}
}

// agentHints says what the focused sandbox lacks, or how to end it if it is a task.
func (m *model) agentHints() []hint {
	switch sb := m.sandbox(m.focused().Sandbox); {
	case sb.State != session.Running:
		return nil
	case sb.Agent.Name == "":
		return []hint{{m.keymap.label("agent"), "agent"}}
	case m.lacksKey(sb):
		return []hint{{m.keymap.label("agent-key"), "give a key"}}
	case sb.Agent.SignsIn && slices.ContainsFunc(m.state.Leases, func(l lease.Lease) bool { return l.Sandbox == sb.Name && l.IsSignIn() && l.State == lease.Missing }):
		return []hint{{m.keymap.label("link"), "copy the sign-in link"}}
	case sb.Task:
		return []hint{{m.keymap.label("finish"), "finish"}}
	}
	return []hint{{m.keymap.label("task"), "task"}}
}

// pickAgent lists the sandbox's own agent first.
func (m *model) pickAgent(title, verb string, sb session.Sandbox, chosen func(*model, session.Agent)) {
	p := &picker{title: title, verb: verb}
	for _, a := range m.manager.Agents() {
		o := option{
			label: m.look.text.Render(tty.Safe(a.Title)), note: m.look.muted.Render(tty.Safe(a.Version)),
			terms: []string{a.Name, strings.ToLower(a.Title)}, choose: func(m *model) { chosen(m, a) },
		}
		if a.Name == sb.Agent.Name {
			p.options = slices.Insert(p.options, 0, o)
		} else {
			p.options = append(p.options, o)
		}
	}
	m.pick(p, "an agent")
}

func (m *model) openAgent(sb session.Sandbox) {
	m.pickAgent("open an agent in "+sb.Name, "open", sb, func(m *model, a session.Agent) {
		name := a.Name
		if name == sb.Agent.Name {
			name = "" // It goes on following cohort.toml.
		}
		open := func(m *model) {
			m.attempt("", func(ctx context.Context) error {
				_, err := m.manager.OpenAgent(ctx, sb.Name, name, layout.Place{Focus: true})
				return err
			})
		}
		if name == "" || sb.Agent.Name == "" {
			open(m)
			return
		}
		text := fmt.Sprintf("A sandbox has one agent, so %s loses its hosts and its key here. To run both, start a task with %s.", sb.Agent.Title, m.keymap.label("task"))
		m.confirm("Switch "+sb.Name+" to "+a.Title+"?", text, "switch", open)
	})
}

func (m *model) newTask(sb session.Sandbox) {
	m.pickAgent("a task for", "choose", sb, func(m *model, a session.Agent) {
		m.ask("A task for "+a.Title, "what to do; empty to type it there", "", func(m *model, prompt string) {
			m.flash("Starting a task.")
			m.later(func(ctx context.Context) effect {
				tasks, err := m.manager.StartTasks(ctx, session.TaskOptions{Dir: sb.Project, Prompt: prompt, Agent: a.Name, Count: 1})
				return func(m *model) {
					m.report("", err)
					for _, task := range tasks {
						m.flash("%s works on the branch %s.", task.Sandbox, task.Branch)
					}
				}
			})
		})
	})
}

func (m *model) confirmEndTask(sb session.Sandbox) {
	if !sb.Task {
		m.flash("%s is not a task. %s starts one.", sb.Name, m.keymap.label("task"))
		return
	}
	m.withLosses(sb, func(m *model, losses session.Losses) {
		text := "Its work comes back as a branch, and then its sandbox is destroyed. If any work cannot go on the branch, the sandbox stays."
		if losses.Bulk != nil {
			text += fmt.Sprintf("\nIt has %s. The review, on %s, can exclude that.", losses.Bulk, m.keymap.label("review"))
		}
		m.confirm("Finish "+sb.Name+"?", paragraphs(text, losses.Note), "finish", func(m *model) { m.endTask(sb) })
	})
}

func (m *model) endTask(sb session.Sandbox) {
	env := workspace.SigningEnv(m.env.Getenv)
	m.later(func(ctx context.Context) effect {
		branch, err := m.manager.EndTask(ctx, sb.Name, env)
		return func(m *model) {
			if branch.Name == "" {
				m.report(sb.Name+" had changed nothing.", err)
				return
			}
			m.post(message{Notice: session.Notice{Time: m.now, Text: describeBranch(branch, sb.Name), Problem: len(branch.Flagged) > 0}})
			m.report("", err)
		}
	})
}

func (m *model) undoTurn(sb session.Sandbox, redo bool) {
	done, back := "Undid", "redo-turn"
	if redo {
		done, back = "Redid", "undo-turn"
	}
	m.later(func(ctx context.Context) effect {
		files, err := m.manager.UndoTurn(ctx, sb.Name, redo)
		return func(m *model) {
			m.report(fmt.Sprintf("%s a turn's edits to %s. %s takes that back.", done, count(files, "file"), m.keymap.label(back)), err)
		}
	})
}

func (m *model) lacksKey(sb session.Sandbox) bool {
	return slices.ContainsFunc(m.state.Leases, func(l lease.Lease) bool {
		return l.Sandbox == sb.Name && l.Secret == sb.Agent.Secret && l.State == lease.Missing
	})
}

// keyless returns a sandbox whose agent lacks a key that has not been asked for yet.
func (m *model) keyless() session.Sandbox {
	return find(m.state.Sandboxes, func(sb session.Sandbox) bool {
		return m.lacksKey(sb) && !slices.Contains(m.offers.askedKeys, sb.Agent.Secret)
	})
}

func (m *model) giveKey(sb session.Sandbox) {
	switch {
	case sb.Agent.SignsIn:
		m.confirmSignOut(sb)
	case sb.Agent.Secret != "":
		m.open(m.keyPage(sb))
	case sb.Agent.CanSignIn:
		m.confirmSignIn(sb)
	default:
		m.flash("%s has no agent that takes a key.", sb.Name)
	}
}

func (m *model) confirmSignIn(sb session.Sandbox) {
	text := sb.Agent.Title + " starts again and signs in by itself. Unlike a key, that credential lives in the sandbox, where any program can read it."
	if hosts := sb.Agent.SignInHosts; len(hosts) > 0 {
		text += "\nThis allows " + strings.Join(hosts, " and ") + "."
	}
	m.confirm("Use a subscription in "+sb.Name+"?", text, "sign in", signIn(sb, true))
}

func (m *model) confirmSignOut(sb session.Sandbox) {
	m.confirm("Sign "+sb.Name+" out?", "Its credential is deleted there, and its agent starts again with a leased key. Snapshots and forks keep their copies.", "sign out", signIn(sb, false))
}

func signIn(sb session.Sandbox, on bool) func(*model) {
	return func(m *model) {
		m.attempt("", func(ctx context.Context) error {
			_, err := m.manager.SignIn(ctx, sb.Name, on)
			return err
		})
	}
}

// keyPage offers the key in the client's environment, if there is one.
func (m *model) keyPage(sb session.Sandbox) *page {
	a := sb.Agent
	store := func(m *model, key string) {
		m.attempt("Stored the secret "+a.Secret+".", func(ctx context.Context) error {
			_, err := m.manager.SetSecret(ctx, a.Secret, []byte(key), nil)
			return err
		})
	}
	paste := func(m *model) {
		hidden := newField("", "paste it here; it is not shown")
		hidden.editor.EchoMode = textinput.EchoPassword
		m.open(&prompt{"The key for " + a.Title, hidden, store})
	}
	text := fmt.Sprintf("The key stays on the host, and sandboxes get only a token for it.\nFrom a shell: cohort secret set %s", a.Secret)
	choices := []choice{{hint{"Tab", "paste a key"}, paste}, {hint{"Esc", "later"}, nil}}
	if a.CanSignIn {
		choices = slices.Insert(choices, 1, choice{hint{"s", "subscription"}, func(m *model) { m.confirmSignIn(sb) }})
	}
	if key := m.env.Getenv(a.Env); key != "" {
		text = fmt.Sprintf("Your environment has $%s. %s", a.Env, text)
		choices = slices.Insert(choices, 0, choice{hint{"y", "use it"}, func(m *model) { store(m, key) }})
	}
	return &page{
		title: "A key for " + a.Title, tone: accent, width: dialogWidth, choices: choices,
		body: func(m *model, width int) []string { return wrap(m.look.text, text, width) },
	}
}
