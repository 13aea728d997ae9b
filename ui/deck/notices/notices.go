// Package notices shows the session's notices and this client's own as toasts,
// and asks before a pane may write the clipboard. Bubble Tea's goroutine owns the Model.
package notices

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/ports"
	"cohort/session/term"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/ui/tty"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	// NoteTime is how long a toast shows, and ProblemTime how long if it has a problem or advice.
	NoteTime, ProblemTime = 8 * time.Second, 20 * time.Second

	maxNotices = 40
)

type toast struct {
	events.Notice        // its ID is 0 unless the session holds it
	source        string // is set for a problem that goes away when its cause does
	posted, until time.Time
	waits         bool // it has yet to get past a dialog, so its time does not run
}

// lasting reports whether it stays listed until it is read: it is a problem, or has advice and is no routine caveat.
func (t toast) lasting() bool { return t.Problem || t.hasAdvice() && t.Caveat == "" }

func (t toast) hasAdvice() bool { return strings.Contains(t.Text, "\n") }

func (t toast) duration() time.Duration {
	if t.Problem || t.hasAdvice() {
		return ProblemTime
	}
	return NoteTime
}

// Model is what the deck has to tell the user.
type Model struct {
	ui     *view.Common
	list   []toast
	layers []tty.Layer
	// A pane has asked to copy this text.
	copyText, copyFrom string
	copyAsked          time.Time
	copyWaits          bool // a dialog keeps the request out of sight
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
		m.keepTime()
	}
	return nil
}

func (m *Model) keepTime() {
	if m.copyWaits {
		m.copyAsked = m.ui.Now
	}
	if m.ui.WakeAt(m.copyAsked.Add(ProblemTime)); m.ui.Now.Sub(m.copyAsked) >= ProblemTime {
		m.copyText = ""
	}
	for i := range m.list {
		t := &m.list[i]
		if t.waits {
			t.until = m.ui.Now.Add(t.duration())
			m.ui.WakeAt(t.posted.Add(NoteTime)) // for the Headline
		} else if t.Caveat != "" && t.ID != 0 && !m.ui.Now.Before(t.until) && !m.ui.Client.ReadOnly {
			m.ui.Session.Dismiss(t.ID)
			t.ID = 0 // This client's list keeps it, for ReadAll.
		}
		m.ui.WakeAt(t.until)
	}
	m.dismiss(func(t toast) bool { return !t.lasting() && t.Caveat == "" && !m.ui.Now.Before(t.until) })
}

func (m *Model) post(t toast) {
	t.Time = cmp.Or(t.Time, m.ui.Now)
	if t.Action != "" {
		t.Text += "\nPress " + m.ui.Keys.Label(t.Action) + " to " + m.ui.Keys.Action(t.Action).Help
	}
	t.posted, t.waits = m.ui.Now, true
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
		if len(sb.Ports) == 0 {
			continue
		}
		before := view.Find(old.Sandboxes, func(s session.Sandbox) bool { return s.Name == sb.Name }).Ports
		for _, port := range sb.Ports {
			switch {
			case !port.Listening, port.SignIn != "", slices.ContainsFunc(before, func(p ports.Port) bool { return p.Port == port.Port && p.Listening }):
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

// Unread counts the notices that wait to be read. Those that say the same count as one.
func (m *Model) Unread() (problems, others int) {
	for _, same := range m.byText() {
		if same[0].Problem {
			problems++
		} else if same[0].lasting() {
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
	case m.copyWaits:
		m.ui.Flash("Read the text first, and press %s again.", m.ui.Keys.Label("allow-clipboard"))
	case m.ui.Now.Sub(m.copyAsked) < 2*dialog.ReactionTime: // A pane could swap the text just before the key.
		m.ui.Flash("The text has only just changed. Read it, and press %s again.", m.ui.Keys.Label("allow-clipboard"))
	default:
		m.ui.Copy(m.copyText)
		m.copyText = ""
	}
}
