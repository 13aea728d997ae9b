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

	"cohort/session"
	"cohort/session/changes"
	"cohort/session/config"
	"cohort/session/project"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/notices"
	"cohort/ui/deck/view"
)

// Resume starts or resumes a sandbox, or first offers its cohort.toml for review.
func Resume(ui *view.Common, sb session.Sandbox) tea.Cmd {
	if request := trustRequest(ui, sb.Project); sb.Untrusted && request.Project != "" {
		return TrustPage(ui, request).Offer() // The Enter that leads here may be the end of a typed command.
	}
	return view.Attempt("", func(ctx context.Context) error {
		err := ui.Session.Sandboxes.Resume(ctx, sb.Name)
		if now := view.Find(ui.Session.State().Sandboxes, func(s session.Sandbox) bool { return s.Name == sb.Name }); now.Failure != "" || now.Untrusted {
			return nil // Its panes say why.
		}
		return err
	})
}

// Suspend suspends a sandbox.
func Suspend(ui *view.Common, sb session.Sandbox) tea.Cmd {
	return view.Attempt("Suspended "+sb.Name+".", func(ctx context.Context) error { return ui.Session.Sandboxes.Suspend(ctx, sb.Name) })
}

// Stop asks, and then stops a sandbox.
func Stop(ui *view.Common, sb session.Sandbox) tea.Cmd {
	stop := view.Attempt("Stopped "+sb.Name+".", func(ctx context.Context) error { return ui.Session.Sandboxes.Stop(ctx, sb.Name) })
	return dialog.Confirm(ui, "Stop "+sb.Name+"?", "Its programs are ended. Its files and the panes' history stay.", "stop", dialog.Then(stop))
}

// Remove asks, and then destroys a sandbox.
func Remove(ui *view.Common, sb session.Sandbox) tea.Cmd {
	text := fmt.Sprintf("Its disk, with all the work that is only there, and its snapshots are deleted for good. %s stays as it is.", ui.ShortPath(sb.Project))
	remove := view.Attempt("Destroyed "+sb.Name+".", func(ctx context.Context) error { return ui.Session.Sandboxes.Remove(ctx, sb.Name) })
	return WithLosses(ui, sb, func(losses changes.Losses) tea.Cmd {
		return dialog.Confirm(ui, "Destroy "+sb.Name+"?", look.Paragraphs(text, losses.Warning, losses.Note), "destroy", dialog.Then(remove))
	})
}

// WithLosses looks for work that exists only in a sandbox, and then calls ask.
func WithLosses(ui *view.Common, sb session.Sandbox, ask func(changes.Losses) tea.Cmd) tea.Cmd {
	find := func() changes.Losses { return ui.Session.Workspaces.Losses(context.Background(), sb.Name) }
	return dialog.Load(ui, sb.Name, "Looking for work that was not brought back…", find, ask)
}

// PickPort lists a sandbox's ports. Choosing one forwards it, and shows its address.
func PickPort(ui *view.Common, sb session.Sandbox) tea.Cmd {
	if len(sb.Ports) == 0 {
		return ui.Flash("Nothing listens in %s.", sb.Name)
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
		options = append(options, dialog.TextOption(&ui.Look, number, note, dialog.Then(func() tea.Msg {
			forwarded, err := ui.Session.Forward(context.Background(), sb.Name, port.Port, true)
			if err != nil {
				return view.ResultMsg{Err: err}
			}
			return view.ResultMsg{Then: view.NoticeMsg(notices.Forwarded(ui, sb.Name, forwarded))}
		})))
	}
	return ui.Open(dialog.NewPicker(ui, "ports of "+sb.Name, "forward", "a port", options))
}

// ProjectPicker lists the known projects, and also takes the path of a folder.
func ProjectPicker(ui *view.Common) *dialog.Picker {
	folder := func(dir, note string) dialog.Option {
		return dialog.TextOption(&ui.Look, ui.ShortPath(dir), note, dialog.Then(func() tea.Msg {
			id, err := ui.Session.Launcher.Open(dir)
			return view.ResultMsg{Err: err, Then: view.FocusMsg(id)}
		}))
	}
	var options []dialog.Option
	known, here := ui.Session.Projects.Dirs(), ui.Client.Dir
	for _, dir := range known {
		options = append(options, folder(dir, string(view.Find(ui.State.Sandboxes, func(s session.Sandbox) bool { return s.Project == dir }).State)))
	}
	if !slices.Contains(known, here) {
		options = append(options, folder(here, "this folder"))
	}
	p := dialog.NewPicker(ui, "open a project", "open", "a project, or the path of a folder", options)
	p.Typed = func(query string) []dialog.Option {
		if query == "~" || strings.HasPrefix(query, "~/") {
			query = ui.Getenv("HOME") + query[1:]
		} else if !filepath.IsAbs(query) {
			if slices.ContainsFunc(known, func(dir string) bool { return strings.Contains(ui.ShortPath(dir), query) }) && query[0] != '.' {
				return nil
			}
			query = filepath.Join(here, query)
		}
		return []dialog.Option{folder(filepath.Clean(query), "as typed")}
	}
	return p
}

func trustRequest(ui *view.Common, dir string) project.TrustRequest {
	return view.Find(ui.State.Trust, func(r project.TrustRequest) bool { return r.Project == dir })
}

// ReviewTrust opens the focused project's request, or else the oldest.
func ReviewTrust(ui *view.Common) tea.Cmd {
	sb := ui.Sandbox(ui.Focused().Sandbox)
	switch request := trustRequest(ui, sb.Project); {
	case request.Project != "":
		return ui.Open(TrustPage(ui, request))
	case len(ui.State.Trust) > 0:
		return ui.Open(TrustPage(ui, ui.State.Trust[0]))
	case sb.Untrusted:
		return Resume(ui, sb)
	}
	return ui.Flash("No cohort.toml is waiting for you.")
}

// TrustPage asks whether to accept a cohort.toml. It closes if the file changes again.
func TrustPage(ui *view.Common, request project.TrustRequest) *dialog.Page {
	projects, path := ui.Session.Projects, ui.ShortPath(filepath.Join(request.Project, config.ProjectFile))
	accept := view.Attempt("Accepted "+path+".", func(context.Context) error { return projects.TrustInDeck(request.Project, request.Digest) })
	decline := view.Attempt("Declined. Nothing new is allowed.", func(context.Context) error { projects.Decline(request.Project); return nil })
	p := dialog.NewPage(ui, "Trust this cohort.toml?", dialog.ListWidth+6, func(width int) []string {
		return append(look.Wrap(ui.Look.Strong, path, width), changeLines(&ui.Look, request, width)...)
	})
	p.Tone, p.MustRead, p.Valid = &ui.Look.Warning, true, func() bool {
		now := trustRequest(ui, request.Project)
		return now.Project != "" && now.Digest == request.Digest
	}
	return p.On("y", "accept", dialog.Then(accept)).On("n", "decline", dialog.Then(decline)).On("Esc", "later", nil)
}

// changeLines lists what a file asks for, the gravest first and nothing cut short.
func changeLines(l *look.Look, request project.TrustRequest, width int) (lines []string) {
	for _, section := range []struct {
		title, sign string
		tone        look.Tone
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
