package panel

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"charm.land/bubbles/v2/key"
	"github.com/charmbracelet/x/ansi"

	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/tty"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/safetext"
)

// wide is the width from which the panel has room for times and paths.
const wide = 60

func hostPort(host string, port int) string {
	return safetext.Line(egress.Decision{Host: host, Port: port}.Target())
}

// clipHost shortens a name from the left, as its end says who owns it.
func clipHost(host string, width int) string {
	if over := ansi.StringWidth(host) - width; over > 0 {
		return ansi.TruncateLeft(host, over+1, "…")
	}
	return host
}

// hostRoom is how much of room a host gets beside its facts. Of a fetch, the host matters most.
func hostRoom(facts egress.Facts, room int) int {
	if facts.Fetcher != "" || facts == (egress.Facts{}) {
		return room
	}
	return max(room-len(facts.Describe())-1, room/3)
}

// View draws the panel over its Area.
func (m *Model) View() tty.Layer {
	l, area := &m.ui.Look, m.Area()
	width := area.Dx() - 2
	b := look.Box{Tone: l.Border, Title: l.Strong.Render(" egress "), Corner: m.filterLabel()}
	if m.focused {
		b.Tone, b.Title = l.Accent, l.Pill(l.Accent, "egress")
	}
	rows, names := m.rows(), 0
	for _, r := range rows {
		names = min(max(names, ansi.StringWidth(r.sandbox)), width/4)
	}
	for _, r := range rows {
		name := l.Muted.Render(look.Fit(m.ui.ShortName(r.sandbox, names), names)) + " "
		switch {
		case r.decision != nil:
			r.text = l.Row(m.decisionLine(*r.decision, name, width-2), m.isSelected(r.entry), width)
		case r.question != nil:
			r.text = l.Row(m.questionLine(*r.question, name, width-2), m.isSelected(r.entry), width)
		case r.lease != nil:
			r.text = l.Row(m.leaseLine(*r.lease, name, width-2), m.isSelected(r.entry), width)
		}
		b.Lines = append(b.Lines, r.text)
	}
	if len(rows) > 0 && rows[0] == (row{}) {
		b.Lines[0] = l.Muted.Render(" No traffic yet.")
		if len(m.all) > 0 {
			b.Lines[0] = l.Muted.Render(" Nothing matches.")
		}
	}
	var allowed, denied int64
	for _, d := range m.all {
		if d.Verdict == egress.Allow {
			allowed += d.Count
		} else {
			denied += d.Count
		}
	}
	if allowed+denied > 0 {
		b.FootCorner = l.Muted.Render(fmt.Sprintf(" ✓ %s  ✗ %s ", look.ShortNumber(allowed), look.ShortNumber(denied)))
	}
	return b.Layer(area)
}

func (m *Model) filterLabel() string {
	words := m.sandbox + " " + string(m.verdict)
	if text := m.filter.Text(); text != "" {
		words += " /" + text
	}
	if words = strings.Join(strings.Fields(safetext.Line(words)), " "); words == "" {
		return ""
	}
	return m.ui.Look.Pill(m.ui.Look.Info, look.Clip("only "+words, openWidth/2))
}

// Field returns the filter while the user types it, and otherwise nil.
func (m *Model) Field() *dialog.Field {
	if !m.typing {
		return nil
	}
	return &m.filter
}

func (m *Model) decisionLine(d egress.Decision, name string, width int) string {
	l := &m.ui.Look
	sign, tone, right := l.Good.Render("✓ "), l.Text, ""
	switch {
	case d.Leak:
		sign, tone, right = l.Alarm.Render("! "), l.Alarm, l.Pill(l.Danger, "LEAK")
	case d.Reason == egress.ReasonCertificate:
		sign, tone, right = l.Danger.Render("✗ "), l.Danger, l.Pill(l.Warning, "CERT")
	case d.Verdict == egress.Deny:
		sign, tone = l.Danger.Render("✗ "), l.Danger
	case d.Reason == egress.ReasonUnreachable:
		sign = l.Warning.Render("▲ ")
	}
	if d.Count > 1 {
		right += l.Muted.Render(" ×" + look.ShortNumber(d.Count))
	}
	line, host := sign+name, cmp.Or(hostPort(d.Host, d.Port), "many hosts")
	if width >= wide {
		line = l.Muted.Render(d.Time.Local().Format(time.TimeOnly)) + " " + line
	}
	room := width - ansi.StringWidth(line+right) - min(len(right), 1)
	if facts := safetext.Line(d.Describe()); facts != "" { // They say more than the method and the path.
		return look.Spread(line+tone.Render(clipHost(host, hostRoom(d.Facts, room)))+l.Muted.Render(" "+facts), right, width)
	}
	if method := look.Fit(safetext.Line(d.Method), max(len(d.Method), 4)+1); d.Method != "" && len(method+host) <= room {
		line, room = line+l.Muted.Render(method), room-len(method)
	}
	line += tone.Render(clipHost(host, room))
	if room-len(host) > 4 && d.Path != "/" {
		line += l.Muted.Render(safetext.Line(d.Path))
	}
	return look.Spread(line, right, width)
}

func (m *Model) questionLine(q egress.Question, name string, width int) string {
	l := &m.ui.Look
	line, left := l.Warning.Bold(true).Render("? ")+name, l.Muted.Render(countdown(q.Deadline.Sub(m.ui.Now)))
	line += l.Warning.Render(clipHost(hostPort(q.Host, q.Port), hostRoom(q.Facts, width-ansi.StringWidth(line+left)-1)))
	if facts := safetext.Line(q.Describe()); facts != "" {
		line += l.Warning.Render(" " + facts)
	} else if width >= wide {
		line += l.Muted.Render(safetext.Line(q.Path + " " + q.Method))
	}
	return look.Spread(line, left, width)
}

func (m *Model) leaseLine(le lease.Lease, name string, width int) string {
	l := &m.ui.Look
	left := le.Expires.Sub(m.ui.Now)
	state := m.leaseTone(le).Render(string(le.State))
	if le.State == lease.Active {
		state = m.gauge(m.leaseTone(le), left.Seconds()/max(le.TTL.Seconds(), 1), min(width/6, 12)) + l.Text.Render(fmt.Sprintf(" %5s", countdown(left)))
	}
	line := name + l.Text.Render(safetext.Line(le.Secret))
	if le.IsSignIn() { // A sign-in has no token whose uses could be counted.
		return look.Spread(line, state, width)
	}
	if width >= wide {
		line += "  " + l.Muted.Render(safetext.Line(strings.Join(le.Hosts, " ")))
	}
	return look.Spread(line, state+l.Muted.Render(fmt.Sprintf(" %4s", "×"+look.ShortNumber(le.Uses))), width)
}

// gauge shows the part of a lease that is left. It is as narrow as five cells, so unlike Bubbles' progress bar it draws halves.
func (m *Model) gauge(tone look.Tone, fraction float64, width int) string {
	halves := int(min(max(fraction, 0), 1)*float64(2*width) + 0.5)
	return tone.Render(look.Repeat("━", halves/2)+look.Repeat("╸", halves%2)) + m.ui.Look.Border.Render(look.Repeat("─", width-(halves+1)/2))
}

// countdown shows a time that is left, to the second.
func countdown(d time.Duration) string {
	seconds := int(max(d, 0).Seconds())
	if seconds >= 3600 {
		return fmt.Sprintf("%dh%02d", seconds/3600, seconds/60%60)
	}
	return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
}

func (m *Model) leaseTone(le lease.Lease) look.Tone {
	switch {
	case le.State == lease.Active && le.Problem == "" && (le.Renew || le.Expires.Sub(m.ui.Now) > le.TTL/5):
		return m.ui.Look.Good
	case le.State == lease.Revoked:
		return m.ui.Look.Danger
	case le.State == lease.Lapsed:
		return m.ui.Look.Muted
	}
	return m.ui.Look.Warning
}

func (m *Model) hint(name, does string) key.Binding { return m.ui.KeyHint("panel-"+name, does) }

func (m *Model) answerHints() []key.Binding {
	if !m.focused {
		return []key.Binding{m.ui.Hint("panel", "to answer")}
	}
	return []key.Binding{m.hint("once", "once"), m.hint("hour", "an hour"), m.hint("always", "always"), m.hint("everywhere", "all projects"), m.hint("deny", "deny")}
}

// entryHints are the keys that act on an entry.
func (m *Model) entryHints(e entry) []key.Binding {
	switch {
	case m.ui.Client.ReadOnly:
	case e.question != nil:
		return m.answerHints()
	case e.lease != nil && e.lease.IsSignIn():
		return []key.Binding{m.hint("revoke", "sign out")}
	case e.lease != nil:
		return []key.Binding{m.hint("revoke", "revoke"), m.hint("renew", "renew")}
	case e.decision != nil && e.decision.Reason == egress.ReasonCertificate:
		return []key.Binding{m.hint("unread", "allow it all, unread")}
	case e.decision != nil && e.decision.Grantable():
		return []key.Binding{m.hint("always", "allow"), m.hint("hour", "for an hour")}
	case e.decision != nil && e.decision.Lease != "":
		return []key.Binding{m.hint("revoke", "revoke"), m.hint("deny", "deny")}
	case e.decision != nil && e.decision.Verdict == egress.Allow:
		return []key.Binding{m.hint("deny", "deny")}
	}
	return nil
}

// Hints are the keys that matter most while the panel has the keyboard.
func (m *Model) Hints() []key.Binding {
	hints := []key.Binding{m.hint("leave", "back"), m.hint("detail", "detail")}
	if e := m.selection(); e.question == nil {
		hints = append(hints, m.entryHints(e)...)
	}
	if sb := m.target(); sb.CutOff {
		hints = append(hints, m.hint("cut-off", "connect "+safetext.Line(sb.Name)))
	} else if sb.Name != "" {
		hints = append(hints, m.hint("cut-off", "cut off "+safetext.Line(sb.Name)))
	}
	return append(hints, m.hint("filter", "filter"), m.hint("section", "section"), m.hint("sandbox", "sandbox"), m.hint("verdict", "verdict"))
}
