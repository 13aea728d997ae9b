package deck

import (
	"cmp"
	"fmt"
	"image"
	"path"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/tty"
	"cohort/vm"
)

const (
	cardWidth = 68
	// hostWidth keeps a host's name from pushing the tier off the border.
	hostWidth = 16
	// shownSteps is how many of the latest steps a starting pane lists.
	shownSteps = 6
)

func (m *model) hasFocus(id layout.PaneID) bool {
	return id == m.state.Layout.Focused() && !m.panel.focused
}

// paneName is where a pane is and what runs in it.
func paneName(p session.Pane) string {
	return tty.Safe(cmp.Or(p.Sandbox, "host")) + " · " + program(p)
}

func program(p session.Pane) string {
	name := "shell"
	if len(p.Command) > 0 {
		name = path.Base(p.Command[0])
	}
	return tty.Safe(cmp.Or(p.Title, p.Agent, name))
}

func (m *model) spinner() string {
	frames := []string{"◐", "◓", "◑", "◒"}
	return frames[m.now.UnixNano()/int64(spinPeriod)%int64(len(frames))]
}

// status is a pane's state as a sign and in words. Both are empty if there is nothing to say.
func (m *model) status(p session.Pane) (tone lipgloss.Style, sign, words string) {
	l := m.look
	switch sb := m.sandbox(p.Sandbox); {
	case sb.State == session.Unreachable:
		return l.warning, "⇹", string(sb.State)
	case len(sb.Steps) > 0:
		return l.info, m.spinner(), "busy"
	case sb.Untrusted:
		return l.warning, "▲", "not trusted"
	case sb.Failure != "":
		return l.danger, "✗", "failed"
	case sb.State == session.Stopped, sb.State == session.Suspended, sb.State == session.Unknown:
		return l.muted, "■", string(sb.State)
	case p.ExitStatus != nil && *p.ExitStatus != 0:
		return l.danger, "✗", fmt.Sprint("exit ", *p.ExitStatus)
	case m.needsUser(p.ID):
		return l.warning, "▲", "needs you"
	case p.Status == "working":
		return l.info, "◐", p.Status
	case p.Status == "done":
		return l.good, "✓", p.Status
	case p.Status == "error":
		return l.danger, "✗", p.Status
	case p.Status == "idle":
		return l.muted, "○", p.Status
	}
	return l.muted, "", ""
}

// paneBox is a pane's border. However narrow it is, it keeps the sandbox and the
// tier, which are ours, before the title, which is the guest's.
func (m *model) paneBox(tile layout.Tile) box {
	l, p := m.look, m.pane(tile.Pane)
	sb, focused := m.sandbox(p.Sandbox), m.hasFocus(p.ID)
	b := box{tone: l.border, footer: m.paneFooter(p)}
	place, label := tty.Safe(p.Sandbox), l.muted.Render(spaced(tierLabel(sb)))
	switch {
	case onHost(p):
		place, label = "HOST", l.pill(l.danger, "NOT SANDBOXED")
		b.tone, b.border = l.danger, lipgloss.DoubleBorder()
	case focused && l.colorless:
		b.border = lipgloss.ThickBorder()
	case focused:
		b.tone = l.accent
	case m.needsUser(p.ID):
		b.tone = l.warning
	}
	if b.title = l.strong.Render(spaced(place)); focused {
		b.title = l.pill(b.tone, place)
	}

	tone, sign, words := m.status(p)
	state := spaced(tone.Render(sign + " " + words))
	if sign == "" {
		state = ""
	}
	const forTitleAndState = 21 // Fixed, so that the label does not jump as those change.
	room := tile.Dx() - 4 - ansi.StringWidth(b.title)
	if ansi.StringWidth(label)+forTitleAndState <= room {
		b.corner, room = label, room-ansi.StringWidth(label)
	} else {
		b.footCorner = label
	}
	if sign != "" && ansi.StringWidth(state) > room {
		state = spaced(tone.Render(sign))
	}
	if room -= ansi.StringWidth(state) + 2; room >= 4 {
		b.title += " " + l.muted.Render(clip(program(p), room))
		state = cmp.Or(state, " ")
	}
	b.title += state
	return b
}

func tierLabel(sb session.Sandbox) string {
	if sb.Tier == 0 {
		return ""
	}
	if sb.Host != "" {
		return clip(tty.Safe(sb.Host), hostWidth) + " · " + sb.String()
	}
	return sb.String()
}

func (m *model) paneFooter(p session.Pane) string {
	l, sb := m.look, m.sandbox(p.Sandbox)
	var parts []string
	if sb.CutOff {
		parts = append(parts, l.pill(l.danger, "cut off"))
	}
	if sb.Flow == session.FlowPaused {
		parts = append(parts, l.pill(l.warning, "flow paused"))
	}
	if sb.Conflicts > 0 {
		parts = append(parts, l.pill(l.warning, count(sb.Conflicts, "conflict")))
	}
	if m.state.Layout.Window().SyncInput && slices.Contains(m.typingTargets(), p.ID) {
		parts = append(parts, l.pill(l.warning, "sync"))
	}
	switch c := m.copies[p.ID]; {
	case c != nil:
		parts = append(parts, l.pill(l.info, c.position()))
	case len(sb.Steps) > 0 && !m.covered(p):
		parts = append(parts, spaced(l.muted.Render(tty.Safe(sb.Steps[len(sb.Steps)-1].Text))))
	case p.ExitStatus != nil:
		parts = append(parts, spaced(l.hints([]hint{{m.keymap.label("kill-pane"), "close"}}, m.size.X)))
	}
	return strings.Join(parts, " ")
}

// covered reports whether a card about its sandbox lies over the pane.
func (m *model) covered(p session.Pane) bool {
	return !onHost(p) && m.copies[p.ID] == nil && (m.sandbox(p.Sandbox).State != session.Running || m.unwritten[p.ID])
}

func (m *model) paneContent(tile layout.Tile) tty.Layer {
	area, p := tile.Inset(1), m.pane(tile.Pane)
	if c := m.copies[p.ID]; c != nil {
		return tty.Layer{Area: area, Cells: c.cells(m.look, area.Size())}
	}
	panes := m.manager
	return tty.Layer{
		Area: area, Dim: m.covered(p),
		Focused: m.hasFocus(p.ID) && m.paneHasKeys() && m.running(p) && !m.covered(p),
		Screen:  func(read func(*term.Screen)) { panes.View(tile.Pane, read) },
	}
}

// paneCards are what lies over a pane: news of its sandbox, and its number.
func (m *model) paneCards(tile layout.Tile, index int) (layers []tty.Layer) {
	inner, p := tile.Inset(1), m.pane(tile.Pane)
	if m.covered(p) {
		layers = append(layers, m.sandboxCard(m.sandbox(p.Sandbox), inner))
	}
	if m.now.Before(m.numbersTill) && index < 10 {
		number := m.look.pill(m.look.accent, fmt.Sprintf(" %d ", (index+1)%10))
		blank := m.look.pill(m.look.accent, "   ")
		area := centered(image.Pt(5, 3), inner)
		if area.Dy() == 3 {
			number = blank + "\n" + number + "\n" + blank
		}
		layers = append(layers, tty.Layer{Area: area, Text: number})
	}
	return layers
}

// sandboxCard says why a pane's program is not running, and which key helps.
func (m *model) sandboxCard(sb session.Sandbox, in image.Rectangle) tty.Layer {
	l, name := m.look, tty.Safe(sb.Name)
	width := min(cardWidth, in.Dx())
	tone, title, next := l.muted, name+" is "+string(sb.State), hint{"Enter", "start"}
	var lines []string
	switch {
	case sb.State == session.Unreachable:
		tone, title, next = l.warning, "Reconnecting to "+tty.Safe(sb.Host), hint{}
		lines = l.explain(sb.HostProblem+"\n"+name+" is left as it is there, and this pane catches up by itself", width-4)
	case sb.State == session.Unknown && sb.Failure == "":
		tone, title, next = l.info, name, hint{}
		lines = m.stepLines([]vm.Step{{Text: "Reaching " + sb.Host}}, width-4, in.Dy()-2)
	case len(sb.Steps) > 0:
		tone, title, next = l.info, name, hint{}
		lines = m.stepLines(sb.Steps, width-4, in.Dy()-2)
	case sb.Untrusted:
		tone, title, next = l.warning, name+" waits for you", hint{"Enter", "review"}
		lines = wrap(l.text, "It starts once you accept its cohort.toml.", width-4)
	case sb.Failure != "":
		tone, title, next = l.danger, name+" failed", hint{"Enter", "retry"}
		lines = l.explain(sb.Failure, width-4)
	case sb.State == session.Suspended:
		next = hint{"any key", "resume"}
	}
	action := l.hints([]hint{next}, in.Dx())
	if lines == nil {
		lines, action = []string{action}, ""
		width = min(width, max(ansi.StringWidth(title)+6, ansi.StringWidth(lines[0])+4))
	}
	if room := in.Dy() - 2; room < 1 || in.Dx() < 24 { // There is no room for a border.
		lines = slices.DeleteFunc([]string{lines[0], action}, func(line string) bool { return line == "" })
		return tty.Layer{Area: centered(image.Pt(in.Dx(), len(lines)), in), Text: strings.Join(lines, "\n")}
	} else if len(lines) > room && room > 2 { // The cause is first, and a console's last words are last.
		lines = slices.Concat(lines[:room/2], []string{l.muted.Render("…")}, lines[len(lines)-(room-1)/2:])
	}
	b := box{tone: tone, title: tone.Bold(true).Render(spaced(title)), footer: spaced(action), lines: indent(lines)}
	return boxLayer(b, centered(image.Pt(width, len(lines)+2), in))
}

// stepLines lists the latest steps, with a bar if their progress is known.
func (m *model) stepLines(steps []vm.Step, width, height int) []string {
	l, last := m.look, steps[len(steps)-1]
	var lines []string
	for _, step := range steps[:len(steps)-1] {
		sign := l.good.Render("✓ ")
		if step.Warning {
			sign = l.warning.Render("▲ ")
		}
		lines = append(lines, sign+l.muted.Render(tty.Safe(step.Text)))
	}
	lines = append(lines, l.info.Render(m.spinner()+" ")+l.text.Render(tty.Safe(last.Text)))
	if last.Fraction > 0 && height > 1 {
		lines = append(lines, l.bar(l.info, last.Fraction, width-5)+l.muted.Render(fmt.Sprintf(" %3.0f%%", 100*last.Fraction)))
	}
	return lines[max(len(lines)-min(max(height, 1), shownSteps), 0):]
}

func indent(lines []string) []string {
	indented := make([]string, len(lines))
	for i, line := range lines {
		indented[i] = " " + line
	}
	return indented
}

// welcome fills the deck that has no panes, above the project picker.
func (m *model) welcome() tty.Layer {
	l := m.look
	words := l.muted.Render("Every pane is a terminal into its project's own machine.")
	text := lipgloss.JoinVertical(lipgloss.Center, l.key.Render("c o h o r t"), words)
	area := m.body()
	area.Max.Y = area.Min.Y + max(m.dialogTop()-area.Min.Y, 2)
	return tty.Layer{Area: centered(image.Pt(lipgloss.Size(text)), area), Text: text}
}
