// Package sandboxes has the deck's commands for projects and sandboxes: open, trust,
// resume, stop, destroy, and forward a port. It keeps no state of its own.
package sandboxes

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"

	"cohort/session"
	"cohort/session/changes"
	"cohort/session/config"
	"cohort/session/ports"
	"cohort/session/project"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
)

// Model opens the dialogs of those commands, and takes their results.
type Model struct{ ui *view.Common }

type (
	forwardedMsg struct {
		sandbox string
		port    ports.Port
	}
	lossesMsg struct {
		waiting *dialog.Page
		losses  changes.Losses
		ask     func(changes.Losses) tea.Cmd
	}
)

// New returns the model.
func New(ui *view.Common) *Model { return &Model{ui} }

// Update announces ports, and asks the question that waited for WithLosses.
func (m *Model) Update(msg tea.Msg) (cmd tea.Cmd) {
	switch msg := msg.(type) {
	case view.StateMsg:
		for _, sb := range m.ui.State.Sandboxes {
			before := view.Find(msg.Old.Sandboxes, func(s session.Sandbox) bool { return s.Name == sb.Name }).Ports
			for _, port := range sb.Ports {
				if port.Listening && !slices.ContainsFunc(before, func(p ports.Port) bool { return p.Port == port.Port && p.Listening }) {
					cmd = tea.Batch(cmd, m.announcePort(sb.Name, port))
				}
			}
		}
	case forwardedMsg:
		return m.announcePort(msg.sandbox, msg.port)
	case lossesMsg:
		if m.ui.IsOpen(msg.waiting) {
			m.ui.Close(msg.waiting)
			return msg.ask(msg.losses)
		}
	}
	return cmd
}

// Resume starts or resumes a sandbox, or first offers its cohort.toml for review.
func (m *Model) Resume(sb session.Sandbox) tea.Cmd {
	if request := m.trustRequest(sb.Project); sb.Untrusted && request.Project != "" {
		return m.TrustPage(request).Offer() // The Enter that leads here may be the end of a typed command.
	}
	return view.Attempt("", func(ctx context.Context) error {
		err := m.ui.Session.Sandboxes.Resume(ctx, sb.Name)
		if now := view.Find(m.ui.Session.State().Sandboxes, func(s session.Sandbox) bool { return s.Name == sb.Name }); now.Failure != "" || now.Untrusted {
			return nil // Its panes say why.
		}
		return err
	})
}

// Suspend suspends a sandbox.
func (m *Model) Suspend(sb session.Sandbox) tea.Cmd {
	return view.Attempt("Suspended "+sb.Name+".", func(ctx context.Context) error { return m.ui.Session.Sandboxes.Suspend(ctx, sb.Name) })
}

// Stop asks, and then stops a sandbox.
func (m *Model) Stop(sb session.Sandbox) tea.Cmd {
	stop := view.Attempt("Stopped "+sb.Name+".", func(ctx context.Context) error { return m.ui.Session.Sandboxes.Stop(ctx, sb.Name) })
	return dialog.Confirm(m.ui, "Stop "+sb.Name+"?", "Its programs are ended. Its files and the panes' history stay.", "stop", dialog.Then(stop))
}

// Remove asks, and then destroys a sandbox.
func (m *Model) Remove(sb session.Sandbox) tea.Cmd {
	text := fmt.Sprintf("Its disk, with all the work that is only there, and its snapshots are deleted for good. %s stays as it is.", m.ui.ShortPath(sb.Project))
	remove := view.Attempt("Destroyed "+sb.Name+".", func(ctx context.Context) error { return m.ui.Session.Sandboxes.Remove(ctx, sb.Name) })
	return m.WithLosses(sb, func(losses changes.Losses) tea.Cmd {
		return dialog.Confirm(m.ui, "Destroy "+sb.Name+"?", look.Paragraphs(text, losses.Warning, losses.Note), "destroy", dialog.Then(remove))
	})
}

// WithLosses looks for work that exists only in a sandbox, and then calls ask. It keeps the keyboard
// meanwhile, so that ask's question cannot come up over a pane and take a typed y for the answer.
func (m *Model) WithLosses(sb session.Sandbox, ask func(changes.Losses) tea.Cmd) tea.Cmd {
	waiting := dialog.NewPage(m.ui, sb.Name, dialog.Width, func(width int) []string {
		return look.Wrap(m.ui.Look.Muted, "Looking for work that was not brought back…", width)
	})
	return tea.Batch(m.ui.Open(waiting), func() tea.Msg {
		return lossesMsg{waiting, m.ui.Session.Workspaces.Losses(context.Background(), sb.Name), ask}
	})
}

func (m *Model) announcePort(sandbox string, port ports.Port) tea.Cmd {
	text := fmt.Sprintf("Port %d is listening\n%s forwards it to the host", port.Port, m.ui.Keys.Label("ports"))
	if port.Host != 0 {
		text = fmt.Sprintf("Port %d is at http://127.0.0.1:%d", port.Port, port.Host)
		if line := port.SSHLine(m.ui.Client.Env); line != "" {
			text += "\n" + line
		}
	}
	return view.Send(view.NoticeMsg{Sandbox: sandbox, Text: text})
}

// PickPort lists a sandbox's ports. Choosing one forwards it, and shows its address.
func (m *Model) PickPort(sb session.Sandbox) tea.Cmd {
	if len(sb.Ports) == 0 {
		return m.ui.Flash("Nothing listens in %s.", sb.Name)
	}
	var options []dialog.Option
	for _, port := range sb.Ports {
		number, note := fmt.Sprint(port.Port), "not forwarded"
		if port.Host != 0 {
			note = fmt.Sprintf("127.0.0.1:%d", port.Host)
		}
		if !port.Listening {
			note = "nothing listens · " + note
		}
		options = append(options, dialog.TextOption(&m.ui.Look, number, note, dialog.Then(func() tea.Msg {
			forwarded, err := m.ui.Session.Forward(context.Background(), sb.Name, port.Port, true)
			if err != nil {
				return view.ResultMsg{Err: err}
			}
			return view.ResultMsg{Then: forwardedMsg{sb.Name, forwarded}}
		})))
	}
	return m.ui.Open(dialog.NewPicker(m.ui, "ports of "+sb.Name, "forward", "a port", options))
}

// ProjectPicker lists the known projects, and also takes the path of a folder.
func (m *Model) ProjectPicker() *dialog.Picker {
	folder := func(dir, note string) dialog.Option {
		return dialog.TextOption(&m.ui.Look, m.ui.ShortPath(dir), note, dialog.Then(func() tea.Msg {
			id, err := m.ui.Session.Launcher.Open(dir)
			return view.ResultMsg{Err: err, Then: view.FocusMsg(id)}
		}))
	}
	var options []dialog.Option
	known, here := m.ui.Session.Projects.Dirs(), m.ui.Client.Dir
	for _, dir := range known {
		options = append(options, folder(dir, string(view.Find(m.ui.State.Sandboxes, func(s session.Sandbox) bool { return s.Project == dir }).State)))
	}
	if !slices.Contains(known, here) {
		options = append(options, folder(here, "this folder"))
	}
	p := dialog.NewPicker(m.ui, "open a project", "open", "a project, or the path of a folder", options)
	p.Typed = func(query string) []dialog.Option {
		if query == "~" || strings.HasPrefix(query, "~/") {
			query = m.ui.Getenv("HOME") + query[1:]
		} else if !filepath.IsAbs(query) {
			if slices.ContainsFunc(known, func(dir string) bool { return strings.Contains(m.ui.ShortPath(dir), query) }) && query[0] != '.' {
				return nil
			}
			query = filepath.Join(here, query)
		}
		return []dialog.Option{folder(filepath.Clean(query), "as typed")}
	}
	return p
}

func (m *Model) trustRequest(dir string) project.TrustRequest {
	return view.Find(m.ui.State.Trust, func(r project.TrustRequest) bool { return r.Project == dir })
}

// ReviewTrust opens the focused project's request, or else the oldest.
func (m *Model) ReviewTrust() tea.Cmd {
	sb := m.ui.Sandbox(m.ui.Focused().Sandbox)
	switch request := m.trustRequest(sb.Project); {
	case request.Project != "":
		return m.ui.Open(m.TrustPage(request))
	case len(m.ui.State.Trust) > 0:
		return m.ui.Open(m.TrustPage(m.ui.State.Trust[0]))
	case sb.Untrusted:
		return m.Resume(sb)
	}
	return m.ui.Flash("No cohort.toml is waiting for you.")
}

// TrustPage asks whether to accept a cohort.toml. It closes if the file changes again.
func (m *Model) TrustPage(request project.TrustRequest) *dialog.Page {
	projects, path := m.ui.Session.Projects, m.ui.ShortPath(filepath.Join(request.Project, config.ProjectFile))
	accept := view.Attempt("Accepted "+path+".", func(context.Context) error { return projects.TrustInDeck(request.Project, request.Digest) })
	decline := view.Attempt("Declined. Nothing new is allowed.", func(context.Context) error { projects.Decline(request.Project); return nil })
	p := dialog.NewPage(m.ui, "Trust this cohort.toml?", dialog.ListWidth+6, func(width int) []string {
		return append(look.Wrap(m.ui.Look.Strong, path, width), changeLines(&m.ui.Look, request, width)...)
	})
	p.Tone, p.MustRead, p.Valid = &m.ui.Look.Warning, true, func() bool {
		now := m.trustRequest(request.Project)
		return now.Project != "" && now.Digest == request.Digest
	}
	return p.On("y", "accept", dialog.Then(accept)).On("n", "decline", dialog.Then(decline)).On("Esc", "later", nil)
}

// changeLines lists what a file asks for, the gravest first and nothing cut short.
func changeLines(l *look.Look, request project.TrustRequest, width int) (lines []string) {
	for _, section := range []struct {
		title, sign string
		tone        lipgloss.Style
		has         func(config.Change) bool
	}{
		{"Access to your host", "!", l.Danger, func(c config.Change) bool { return c.HostAccess }},
		{"A way out for data", "!", l.Danger, func(c config.Change) bool { return !c.HostAccess && c.WayOut }},
		{"Lets the sandbox do more", "+", l.Warning, func(c config.Change) bool { return !c.HostAccess && !c.WayOut && c.Kind == config.Widens }},
		{"Other changes", "·", l.Accent, func(c config.Change) bool { return !c.HostAccess && c.Kind != config.Widens }},
	} {
		if slices.ContainsFunc(request.Changes, section.has) {
			lines = append(lines, "", section.tone.Bold(true).Render(section.title))
		}
		for _, change := range request.Changes {
			if section.has(change) {
				lines = append(lines, look.Hanging(section.tone.Render(section.sign+" "), look.Wrap(l.Text, change.Text, width-2))...)
			}
		}
	}
	return lines
}
