// Package agents has the deck's commands for agents: open one, start and finish a
// task, undo a turn, give a key and sign in. Bubble Tea's goroutine owns the Model.
package agents

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/agent"
	"cohort/session/agent/task"
	"cohort/session/changes"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/review"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
	"cohort/vm/lease"
)

// Sandboxes is what this package uses of the commands for sandboxes.
type Sandboxes interface {
	WithLosses(session.Sandbox, func(changes.Losses) tea.Cmd) tea.Cmd
}

// Model opens the dialogs of those commands, and takes their results.
type Model struct {
	ui        *view.Common
	sandboxes Sandboxes
	// The first run's question needs the list of agents, which is read from disk once.
	listed bool
	agents []agent.Info
}

type (
	// pickMsg brings the list of agents for a picker: of a task, or else of a pane.
	pickMsg struct {
		sandbox session.Sandbox
		agents  []agent.Info
		task    bool
	}
	firstRunMsg []agent.Info
	startedMsg  []task.Task
)

// New returns the model.
func New(ui *view.Common, sandboxes Sandboxes) *Model { return &Model{ui: ui, sandboxes: sandboxes} }

// Update takes the lists of agents and of new tasks.
func (m *Model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case pickMsg:
		return m.openPicker(msg)
	case startedMsg:
		for _, task := range msg {
			m.ui.Flash("%s works on the branch %s.", task.Sandbox, task.Branch)
		}
	case firstRunMsg:
		m.agents = msg
	case view.StateMsg:
		if m.ui.State.FirstRun && !m.listed {
			m.listed = true
			return func() tea.Msg { return firstRunMsg(m.ui.Session.Agents()) }
		}
	}
	return nil
}

// Hint says what the focused sandbox lacks, or how to end it if it is a task.
func (m *Model) Hint() key.Binding {
	switch sb := m.ui.Sandbox(m.ui.Focused().Sandbox); {
	case sb.State != sandbox.Running:
		return key.Binding{}
	case sb.Agent.Name == "":
		return m.ui.Hint("agent", "agent")
	case m.LacksKey(sb):
		return m.ui.Hint("agent-key", "give a key")
	case sb.Agent.SignsIn && slices.ContainsFunc(m.ui.State.Leases, func(l lease.Lease) bool { return l.Sandbox == sb.Name && l.IsSignIn() && l.State == lease.Missing }):
		return m.ui.Hint("link", "copy the sign-in link")
	case sb.Task:
		return m.ui.Hint("finish", "finish")
	}
	return m.ui.Hint("task", "task")
}

// Pick asks which agent to open in a sandbox, or to start a task with.
func (m *Model) Pick(sb session.Sandbox, task bool) tea.Cmd {
	return m.ui.Await(func() tea.Msg { return pickMsg{sb, m.ui.Session.Agents(), task} })
}

// openPicker lists the sandbox's own agent first.
func (m *Model) openPicker(msg pickMsg) tea.Cmd {
	sb := msg.sandbox
	title, verb, chosen := "open an agent in "+sb.Name, "open", m.open
	if msg.task {
		title, verb, chosen = "a task for", "choose", m.startTask
	}
	var options []dialog.Option
	for _, a := range msg.agents {
		o, at := dialog.TextOption(&m.ui.Look, tty.Safe(a.Title), tty.Safe(a.Version), func() tea.Cmd { return chosen(sb, a) }), len(options)
		if o.Terms = []string{a.Name, strings.ToLower(a.Title)}; a.Name == sb.Agent.Name {
			at = 0
		}
		options = slices.Insert(options, at, o)
	}
	return m.ui.Open(dialog.NewPicker(m.ui, title, verb, "an agent", options))
}

func (m *Model) open(sb session.Sandbox, a agent.Info) tea.Cmd {
	if a.Name == sb.Agent.Name {
		a.Name = "" // It goes on following cohort.toml.
	}
	open := view.Attempt("", func(ctx context.Context) error {
		_, err := m.ui.Session.Launcher.OpenAgent(ctx, sb.Name, a.Name, layout.Place{Focus: true})
		return err
	})
	if a.Name == "" || sb.Agent.Name == "" {
		return open
	}
	text := fmt.Sprintf("A sandbox has one agent, so %s loses its hosts and its key here. To run both, start a task with %s.", sb.Agent.Title, m.ui.Keys.Label("task"))
	return dialog.Confirm(m.ui, "Switch "+sb.Name+" to "+a.Title+"?", text, "switch", dialog.Then(open))
}

func (m *Model) startTask(sb session.Sandbox, a agent.Info) tea.Cmd {
	return dialog.Ask(m.ui, "A task for "+a.Title, dialog.NewField("", "what to do; empty to type it there"), func(prompt string) tea.Cmd {
		m.ui.Flash("Starting a task.")
		return func() tea.Msg {
			tasks, err := m.ui.Session.StartTasks(context.Background(), task.Options{Dir: sb.Project, Prompt: prompt, Agent: a.Name, Count: 1})
			return view.ResultMsg{Err: err, Then: startedMsg(tasks)}
		}
	})
}

// Finish asks, and then ends a task, keeping its work on a branch.
func (m *Model) Finish(sb session.Sandbox) tea.Cmd {
	if !sb.Task {
		return m.ui.Flash("%s is not a task. %s starts one.", sb.Name, m.ui.Keys.Label("task"))
	}
	finish := func() tea.Msg {
		branch, err := m.ui.Session.EndTask(context.Background(), sb.Name, workspace.SigningEnv(m.ui.Getenv))
		if branch.Name == "" {
			return view.ResultMsg{Done: sb.Name + " had changed nothing.", Err: err}
		}
		return view.ResultMsg{Err: err, Then: view.NoticeMsg{Text: review.DescribeBranch(branch, sb.Name), Problem: len(branch.Flagged) > 0}}
	}
	return m.sandboxes.WithLosses(sb, func(losses changes.Losses) tea.Cmd {
		text := "Its work comes back as a branch, and then its sandbox is destroyed. If any work cannot go on the branch, the sandbox stays."
		if losses.Bulk != nil {
			text += fmt.Sprintf("\nIt has %s. The review, on %s, can exclude that.", losses.Bulk, m.ui.Keys.Label("review"))
		}
		return dialog.Confirm(m.ui, "Finish "+sb.Name+"?", look.Paragraphs(text, losses.Note), "finish", dialog.Then(finish))
	})
}

// UndoTurn takes back the edits of the agent's last turn, or makes them again.
func (m *Model) UndoTurn(sb session.Sandbox, redo bool) tea.Cmd {
	done, back := "Undid", m.ui.Keys.Label("redo-turn")
	if redo {
		done, back = "Redid", m.ui.Keys.Label("undo-turn")
	}
	return func() tea.Msg {
		files, err := m.ui.Session.UndoTurn(context.Background(), sb.Name, redo)
		return view.ResultMsg{Done: fmt.Sprintf("%s a turn's edits to %s. %s takes that back.", done, look.Count(files, "file"), back), Err: err}
	}
}

// LacksKey reports whether the secret of a sandbox's agent is missing.
func (m *Model) LacksKey(sb session.Sandbox) bool {
	return slices.ContainsFunc(m.ui.State.Leases, func(l lease.Lease) bool {
		return l.Sandbox == sb.Name && l.Secret == sb.Agent.Secret && l.State == lease.Missing
	})
}

// GiveKey asks for the agent's key, or whether to sign in or out.
func (m *Model) GiveKey(sb session.Sandbox) tea.Cmd {
	switch {
	case sb.Agent.SignsIn:
		return m.SignOut(sb)
	case sb.Agent.Secret != "":
		return m.ui.Open(m.KeyPage(sb))
	case sb.Agent.CanSignIn:
		return m.signIn(sb)
	}
	return m.ui.Flash("%s has no agent that takes a key.", sb.Name)
}

func (m *Model) signIn(sb session.Sandbox) tea.Cmd {
	text := sb.Agent.Title + " starts again and signs in by itself. Unlike a key, that credential lives in the sandbox, where any program can read it."
	if hosts := sb.Agent.SignInHosts; len(hosts) > 0 {
		text += "\nThis allows " + strings.Join(hosts, " and ") + "."
	}
	return dialog.Confirm(m.ui, "Use a subscription in "+sb.Name+"?", text, "sign in", m.setSignIn(sb, true))
}

// SignOut asks, and then deletes the credential that an agent signed in with.
func (m *Model) SignOut(sb session.Sandbox) tea.Cmd {
	return dialog.Confirm(m.ui, "Sign "+sb.Name+" out?", "Its credential is deleted there, and its agent starts again with a leased key. Snapshots and forks keep their copies.", "sign out", m.setSignIn(sb, false))
}

func (m *Model) setSignIn(sb session.Sandbox, on bool) func() tea.Cmd {
	return dialog.Then(view.Attempt("", func(ctx context.Context) error {
		_, err := m.ui.Session.SignIn(ctx, sb.Name, on)
		return err
	}))
}

// KeyPage asks for an agent's key, and offers the one in the client's environment.
func (m *Model) KeyPage(sb session.Sandbox) *dialog.Page {
	a, found := sb.Agent, m.ui.Getenv(sb.Agent.Env)
	store := func(key string) tea.Cmd {
		return view.Attempt("Stored the secret "+a.Secret+".", func(ctx context.Context) error {
			_, err := m.ui.Session.Access.SetSecret(ctx, a.Secret, []byte(key), nil)
			return err
		})
	}
	text := "The key stays on the host, and sandboxes get only a token for it.\nFrom a shell: cohort secret set " + a.Secret
	p := dialog.NewQuestion(m.ui, "A key for "+a.Title, text)
	if found != "" {
		p = dialog.NewQuestion(m.ui, "A key for "+a.Title, "Your environment has $"+a.Env+". "+text).On("y", "use it", dialog.Then(store(found)))
	}
	p.On("Tab", "paste a key", func() tea.Cmd {
		return dialog.Ask(m.ui, "The key for "+a.Title, dialog.NewField("", "paste it here; it is not shown").Hidden(), store)
	})
	if a.CanSignIn {
		p.On("s", "subscription", func() tea.Cmd { return m.signIn(sb) })
	}
	return p.On("Esc", "later", nil)
}

// Listed reports whether FirstRunPage has its agents.
func (m *Model) Listed() bool { return m.agents != nil }

// FirstRunPage asks which agent to use. Its keys are digits, with which no command starts.
func (m *Model) FirstRunPage() *dialog.Page {
	const most = 8
	l, agents := &m.ui.Look, m.agents[:min(len(m.agents), most)]
	p := dialog.NewPage(m.ui, "Which agent?", dialog.Width, func(width int) (lines []string) {
		for i, a := range agents {
			note := ""
			if a.Env != "" && m.ui.Getenv(a.Env) != "" {
				note = l.Good.Render("found $" + a.Env)
			}
			lines = append(lines, look.Spread(l.Key.Render(fmt.Sprint(i+1))+"  "+l.Text.Render(tty.Safe(a.Title)), note, width))
		}
		text := fmt.Sprintf("It is fetched once, and becomes your default in config.toml. %s changes it for one sandbox.", m.ui.Keys.Label("agent"))
		return append(append(lines, l.Key.Render("0")+"  "+l.Text.Render("None, just a shell"), ""), look.Wrap(l.Muted, text, width)...)
	})
	p.Valid = func() bool { return m.ui.State.FirstRun }
	for i, a := range append([]agent.Info{{Name: agent.Shell}}, agents...) {
		p.On(fmt.Sprint(i), "", dialog.Then(view.Attempt("", func(ctx context.Context) error { return m.ui.Session.Launcher.ChooseFirstAgent(ctx, a.Name) })))
	}
	return p.On("Esc", "later", nil)
}
