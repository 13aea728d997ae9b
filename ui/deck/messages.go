package deck

import (
	"cmp"
	"fmt"
	"image"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"cohort/session"
	"cohort/session/config"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/tty"
)

const (
	flashTime   = 4 * time.Second
	noteTime    = 8 * time.Second
	problemTime = 20 * time.Second
	// alertGap is the least time between two bells, or two desktop notifications.
	alertGap    = time.Second
	maxMessages = 40
	maxToasts   = 3
	toastLines  = 6
)

// A message shows as a toast for a while.
type message struct {
	session.Notice // its ID is 0 unless the session holds it
	// source is set for a problem that goes away when its cause does.
	source string
	until  time.Time
}

// lasting reports whether it stays listed until it is read: it is a problem, or has advice.
func (msg message) lasting() bool { return msg.Problem || strings.Contains(msg.Text, "\n") }

// messages is what the deck has to tell the user.
type messages struct {
	list       []message
	flash      string
	flashUntil time.Time
	// rang has the panes that have called for the user since they had the focus.
	rang                 map[layout.PaneID]bool
	lastBell, lastNotify time.Time
	// clipboard is the copy that a pane has asked for.
	clipboard struct {
		from, text   string
		since, until time.Time
	}
}

func (s *messages) unread() (problems, others int) {
	for _, msg := range s.list {
		if msg.Problem {
			problems++
		} else if msg.lasting() {
			others++
		}
	}
	return problems, others
}

func (s *messages) deadlines() []time.Time {
	times := []time.Time{s.flashUntil, s.clipboard.until}
	for _, msg := range s.list {
		times = append(times, msg.until)
	}
	return times
}

// flash says something small in the hint bar.
func (m *model) flash(format string, args ...any) {
	m.messages.flash, m.messages.flashUntil = fmt.Sprintf(format, args...), m.now.Add(flashTime)
}

func (m *model) post(msg message) {
	if msg.until = m.now.Add(noteTime); msg.lasting() {
		msg.until = m.now.Add(problemTime)
	}
	list := slices.DeleteFunc(m.messages.list, func(old message) bool { return old.Text == msg.Text && old.ID == 0 })
	m.messages.list = append(list[max(len(list)-maxMessages+1, 0):], msg)
}

func (m *model) complain(err error) {
	m.post(message{Notice: session.Notice{Time: m.now, Text: err.Error(), Problem: true}})
}

// report shows an error, or else done unless that is empty.
func (m *model) report(done string, err error) {
	if err != nil {
		m.complain(err)
	} else if done != "" {
		m.flash("%s", done)
	}
}

// setProblem replaces what is wrong with one source, which is nothing if err is nil.
func (m *model) setProblem(source string, err error) {
	m.messages.list = slices.DeleteFunc(m.messages.list, func(msg message) bool { return msg.source == source })
	if err != nil {
		m.post(message{Notice: session.Notice{Time: m.now, Text: err.Error(), Problem: true}, source: source})
	}
}

// takeNotices brings the list into step with the session's.
func (m *model) takeNotices() {
	m.messages.list = slices.DeleteFunc(m.messages.list, func(msg message) bool {
		return msg.ID != 0 && !slices.ContainsFunc(m.state.Notices, func(n session.Notice) bool { return n.ID == msg.ID })
	})
	for _, notice := range m.state.Notices {
		if !slices.ContainsFunc(m.messages.list, func(msg message) bool { return msg.ID == notice.ID }) {
			m.post(message{Notice: notice})
		}
	}
}

func (m *model) expireMessages() {
	if !m.now.Before(m.messages.clipboard.until) {
		m.messages.clipboard.text = ""
	}
	m.dismiss(func(msg message) bool { return !msg.lasting() && !m.now.Before(msg.until) })
}

// dismiss drops messages. Those of the session go when it says that they have.
func (m *model) dismiss(which func(message) bool) {
	m.messages.list = slices.DeleteFunc(m.messages.list, func(msg message) bool {
		if which(msg) && msg.ID != 0 && !m.client.ReadOnly {
			m.manager.Dismiss(msg.ID)
		}
		return which(msg) && msg.ID == 0
	})
}

func (m *model) openMessages() {
	list := slices.Clone(m.messages.list)
	if len(list) == 0 {
		m.flash("There are no notices.")
		return
	}
	m.dismiss(func(message) bool { return true })
	m.open(&page{title: "notices", tone: accent, width: pickerWidth + 24, body: func(m *model, width int) (lines []string) {
		for _, msg := range slices.Backward(list) {
			lines = append(lines, m.look.muted.Render(msg.Time.Format(time.TimeOnly)+" "+tty.Safe(msg.Sandbox)))
			lines = append(append(lines, m.look.explain(msg.Text, width)...), "")
		}
		return lines[:len(lines)-1]
	}})
}

// paneEvents acts on what programs have asked of the terminal.
func (m *model) paneEvents(events []session.PaneEvent) {
	for _, event := range events {
		from := cmp.Or(m.pane(event.Pane).Sandbox, "host")
		switch s := &m.messages; event.Kind {
		case term.Clipboard:
			m.requestClipboard(from, event.Text)
		case term.Notification:
			s.rang[event.Pane] = true
			if m.now.Sub(s.lastNotify) >= alertGap {
				s.lastNotify = m.now
				m.terminal.Notify(from, strings.TrimSpace(event.Title+" "+event.Text))
			}
		case term.Bell:
			s.rang[event.Pane] = true
			if m.now.Sub(s.lastBell) >= alertGap {
				s.lastBell = m.now
				m.terminal.Bell()
			}
		}
	}
}

func (m *model) requestClipboard(from, text string) {
	switch c := &m.messages.clipboard; {
	case !m.seat.leads() || m.state.User.Clipboard == config.ClipboardDeny || text == "":
	case m.state.User.Clipboard == config.ClipboardAllow:
		m.copyOut(text)
	case text != c.text:
		c.from, c.text, c.since, c.until = from, text, m.now, m.now.Add(problemTime)
	}
}

func (m *model) allowClipboard() {
	const readingTime = 2 * reactionTime
	switch c := &m.messages.clipboard; {
	case c.text == "":
		m.flash("No pane has asked to copy anything.")
	case m.now.Sub(c.since) < readingTime: // A pane could swap the text just before the key.
		m.flash("The text has only just changed. Read it, and press %s again.", m.keymap.label("allow-clipboard"))
	default:
		m.copyOut(c.text)
		c.text = ""
	}
}

// copyOut puts text on the clipboard and into a paste buffer.
func (m *model) copyOut(text string) {
	if !m.client.ReadOnly {
		m.seat.addBuffer(text)
	}
	m.terminal.Copy(text)
	m.flash("Copied %s.", amount(text))
}

func amount(text string) string {
	if lines := strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1; lines > 1 {
		return count(lines, "line")
	}
	return count(utf8.RuneCountInString(text), "character")
}

// toasts are stacked in the bottom right corner of the panes. None takes a key.
func (m *model) toasts() (layers []tty.Layer) {
	room := m.body()
	if panel := m.panelArea(); panel.Dx() < room.Dx() {
		room.Max.X -= panel.Dx()
	}
	room = room.Inset(1)
	boxes := m.toastBoxes(min(pickerWidth, room.Dx()) - dialogMargin)
	for _, b := range boxes[:min(len(boxes), maxToasts)] {
		width := max(ansi.StringWidth(b.title), ansi.StringWidth(b.footer)) + dialogMargin
		for _, line := range b.lines {
			width = max(width, ansi.StringWidth(line)+dialogMargin)
		}
		b.lines = indent(b.lines)
		area := image.Rect(room.Max.X-width, room.Max.Y-len(b.lines)-2, room.Max.X, room.Max.Y).Intersect(room)
		layers = append(layers, boxLayer(b, area))
		room.Max.Y -= area.Dy()
	}
	return layers
}

func (m *model) toastBoxes(width int) (boxes []box) {
	l := m.look
	footer := func(name, does string) string { return spaced(l.hints([]hint{{m.keymap.label(name), does}}, width)) }
	if len(m.state.Questions) > 0 && m.panelArea().Empty() {
		q := m.state.Questions[0]
		boxes = append(boxes, box{
			tone: l.warning, title: l.pill(l.warning, tty.Safe(q.Sandbox)+" asks to reach"), footer: footer("panel", "answer"),
			lines: wrap(l.text, hostPort(q.Host, q.Port), width),
		})
	}
	if c := m.messages.clipboard; c.text != "" {
		boxes = append(boxes, box{
			tone: l.info, title: l.pill(l.info, tty.Safe(c.from)+" wants to copy "+amount(c.text)), footer: footer("allow-clipboard", "allow"),
			lines: []string{l.text.Render(excerpt(c.text, width))},
		})
	}
	for _, msg := range slices.Backward(m.messages.list) {
		if !m.now.Before(msg.until) {
			continue
		}
		b := box{tone: l.info, title: l.pill(l.info, tty.Safe(cmp.Or(msg.Sandbox, "note"))), lines: l.explain(msg.Text, width)}
		if msg.Problem {
			b.tone, b.title = l.danger, l.pill(l.danger, "! "+tty.Safe(cmp.Or(msg.Sandbox, "problem")))
		}
		if msg.lasting() || len(b.lines) > toastLines {
			b.footer, b.lines = footer("messages", "read and clear"), b.lines[:min(len(b.lines), toastLines)]
		}
		boxes = append(boxes, b)
	}
	return boxes
}
