// Package notices shows the session's notices and this client's own as toasts,
// and asks before a pane may write the clipboard. Bubble Tea's goroutine owns the Model.
package notices

import (
	"cmp"
	"fmt"
	"image"
	"slices"
	"strings"
	"time"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"

	"cohort/session"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/ports"
	"cohort/session/term"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
	"cohort/vm/egress"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	// NoteTime is how long a toast shows, and ProblemTime how long if it has a problem or advice.
	NoteTime, ProblemTime = 8 * time.Second, 20 * time.Second

	maxNotices = 40
	maxToasts  = 3
	toastLines = 6
)

type toast struct {
	events.Notice        // its ID is 0 unless the session holds it
	source        string // is set for a problem that goes away when its cause does
	until         time.Time
}

// lasting reports whether it stays listed until it is read: it is a problem, or has advice.
func (t toast) lasting() bool { return t.Problem || strings.Contains(t.Text, "\n") }

// Model is what the deck has to tell the user.
type Model struct {
	ui   *view.Common
	list []toast
	// A pane has asked to copy this text.
	copyText, copyFrom string
	copyAsked          time.Time
}

// New returns a model with no notices.
func New(ui *view.Common) *Model { return &Model{ui: ui} }

// Update adds notices, and drops those whose time is over.
func (m *Model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.NoticeMsg:
		m.post(toast{Notice: events.Notice(msg)})
	case view.StateMsg:
		m.follow(m.ui.State.Notices)
		m.announcePorts(msg.Old)
	case view.PaneEventsMsg:
		for _, event := range msg {
			if event.Kind == term.Clipboard {
				m.requestCopy(cmp.Or(m.ui.Pane(event.Pane).Sandbox, "host"), event.Text)
			}
		}
	case view.SyncMsg:
		if m.ui.WakeAt(m.copyAsked.Add(ProblemTime)); m.ui.Now.Sub(m.copyAsked) >= ProblemTime {
			m.copyText = ""
		}
		m.dismiss(func(t toast) bool { return !t.lasting() && !m.ui.Now.Before(t.until) })
		for _, t := range m.list {
			m.ui.WakeAt(t.until)
		}
	}
	return nil
}

func (m *Model) post(t toast) {
	t.Time = cmp.Or(t.Time, m.ui.Now)
	if t.Action != "" {
		t.Text += "\nPress " + m.ui.Keys.Label(t.Action) + " to " + m.ui.Keys.Action(t.Action).Help
	}
	if t.until = m.ui.Now.Add(NoteTime); t.lasting() {
		t.until = m.ui.Now.Add(ProblemTime)
	}
	list := slices.DeleteFunc(m.list, func(old toast) bool { return old.Text == t.Text && old.ID == 0 })
	m.list = append(list[max(len(list)-maxNotices+1, 0):], t)
}

// SetProblem shows err, unless it is nil. If source is not empty, it replaces that source's earlier problem.
func (m *Model) SetProblem(source string, err error) {
	m.list = slices.DeleteFunc(m.list, func(t toast) bool { return source != "" && t.source == source })
	if err != nil {
		m.post(toast{Notice: events.Notice{Text: problem.Text(err), Problem: true}, source: source})
	}
}

// follow brings the list into step with the session's.
func (m *Model) follow(notices []events.Notice) {
	m.list = slices.DeleteFunc(m.list, func(t toast) bool {
		return t.ID != 0 && !slices.ContainsFunc(notices, func(n events.Notice) bool { return n.ID == t.ID })
	})
	for _, notice := range notices {
		if !slices.ContainsFunc(m.list, func(t toast) bool { return t.ID == notice.ID }) {
			m.post(toast{Notice: notice})
		}
	}
}

// announcePorts tells of the ports that have started to listen since the state old.
func (m *Model) announcePorts(old session.State) {
	for _, sb := range m.ui.State.Sandboxes {
		before := view.Find(old.Sandboxes, func(s session.Sandbox) bool { return s.Name == sb.Name }).Ports
		for _, port := range sb.Ports {
			switch {
			case !port.Listening, slices.ContainsFunc(before, func(p ports.Port) bool { return p.Port == port.Port && p.Listening }):
			case port.Host != 0:
				m.post(toast{Notice: Forwarded(m.ui, sb.Name, port)})
			default:
				text := fmt.Sprintf("Port %d is listening\n%s forwards it to the host", port.Port, m.ui.Keys.Label("ports"))
				m.post(toast{Notice: events.Notice{Sandbox: sb.Name, Text: text}})
			}
		}
	}
}

// Forwarded says how to reach a port that is forwarded. A command may call it.
func Forwarded(ui *view.Common, sandbox string, port ports.Port) events.Notice {
	address := fmt.Sprintf("Port %d is at http://127.0.0.1:%d", port.Port, port.Host)
	return events.Notice{Sandbox: sandbox, Text: look.Paragraphs(address, port.SSHLine(ui.Client.Env))}
}

// dismiss drops notices. Those of the session stay listed until it has dropped them too.
func (m *Model) dismiss(which func(toast) bool) {
	m.list = slices.DeleteFunc(m.list, func(t toast) bool {
		if which(t) && t.ID != 0 && !m.ui.Client.ReadOnly {
			m.ui.Session.Dismiss(t.ID)
		}
		return which(t) && t.ID == 0
	})
}

// Unread counts the notices that wait to be read.
func (m *Model) Unread() (problems, others int) {
	for _, t := range m.list {
		if t.Problem {
			problems++
		} else if t.lasting() {
			others++
		}
	}
	return problems, others
}

// ReadAll opens a page with every notice, and clears them.
func (m *Model) ReadAll() tea.Cmd {
	l, list := &m.ui.Look, slices.Clone(m.list)
	if len(list) == 0 {
		return m.ui.Flash("There are no notices.")
	}
	m.dismiss(func(toast) bool { return true })
	return m.ui.Open(dialog.NewPage(m.ui, "notices", dialog.ListWidth+24, func(width int) (lines []string) {
		for _, t := range slices.Backward(list) {
			lines = append(lines, l.Muted.Render(t.Time.Format(time.TimeOnly)+" "+safetext.Line(t.Sandbox)))
			lines = append(append(lines, l.Explain(t.Text, width)...), "")
		}
		return lines[:len(lines)-1]
	}))
}

func (m *Model) requestCopy(from, text string) {
	switch setting := m.ui.State.User.Clipboard; {
	case !m.ui.Leads() || setting == config.ClipboardDeny || text == "":
	case setting == config.ClipboardAllow:
		m.ui.Copy(text)
	case text != m.copyText:
		m.copyFrom, m.copyText, m.copyAsked = from, text, m.ui.Now
	}
}

// AllowCopy puts what a pane has asked to copy on the clipboard.
func (m *Model) AllowCopy() {
	switch {
	case m.copyText == "":
		m.ui.Flash("No pane has asked to copy anything.")
	case m.ui.Now.Sub(m.copyAsked) < 2*dialog.ReactionTime: // A pane could swap the text just before the key.
		m.ui.Flash("The text has only just changed. Read it, and press %s again.", m.ui.Keys.Label("allow-clipboard"))
	default:
		m.ui.Copy(m.copyText)
		m.copyText = ""
	}
}

// View stacks toasts in the bottom right corner of room. None takes a key.
// If the panel is hidden, the first one tells of a connection that is held.
func (m *Model) View(room image.Rectangle, panelHidden bool) (layers []tty.Layer) {
	boxes := m.boxes(min(dialog.ListWidth, room.Dx())-look.Margin, panelHidden)
	for _, b := range boxes[:min(len(boxes), maxToasts)] {
		width := lipgloss.Width(strings.Join(append([]string{b.Title, b.Footer}, b.Lines...), "\n")) + look.Margin
		b.Lines = look.Indent(b.Lines)
		area := image.Rect(room.Max.X-width, room.Max.Y-len(b.Lines)-2, room.Max.X, room.Max.Y).Intersect(room)
		layers = append(layers, b.Layer(area))
		room.Max.Y -= area.Dy()
	}
	return layers
}

func (m *Model) boxes(width int, panelHidden bool) (boxes []look.Box) {
	l := &m.ui.Look
	add := func(tone look.Tone, title string, lines []string, hints ...key.Binding) {
		boxes = append(boxes, look.Box{Tone: tone, Title: l.Pill(tone, safetext.Line(title)), Lines: lines, Footer: look.Spaced(l.Hints(width, hints...))})
	}
	if questions := m.ui.State.Questions; len(questions) > 0 && panelHidden {
		q := questions[0]
		add(l.Warning, q.Sandbox+" asks to reach", look.Wrap(l.Text, safetext.Line(egress.Decision{Host: q.Host, Port: q.Port}.Target()), width), m.ui.Hint("panel", "answer"))
	}
	if m.copyText != "" {
		add(l.Info, m.copyFrom+" wants to copy "+look.Amount(m.copyText), []string{l.Text.Render(look.Excerpt(m.copyText, width))}, m.ui.Hint("allow-clipboard", "allow"))
	}
	for _, t := range slices.Backward(m.list) {
		if !m.ui.Now.Before(t.until) {
			continue
		}
		tone, title, lines := l.Info, cmp.Or(t.Sandbox, "note"), l.Explain(t.Text, width)
		if t.Problem {
			tone, title = l.Danger, "! "+cmp.Or(t.Sandbox, "problem")
		}
		if t.lasting() || len(lines) > toastLines {
			add(tone, title, lines[:min(len(lines), toastLines)], m.ui.Hint("messages", "read and clear"))
		} else {
			add(tone, title, lines)
		}
	}
	return boxes
}
