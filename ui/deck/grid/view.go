package grid

import (
	"cmp"
	"fmt"
	"image"
	"path"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"cohort/session"
	"cohort/session/changes"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/ui/deck/look"
	"cohort/ui/tty"
	"cohort/vm"
	"cohort/vm/safetext"
)

const (
	cardWidth = 68
	// hostWidth keeps a host's name from pushing the tier off the border.
	hostWidth = 16
)

// View draws the panes of the current window. The cursor is set only in copy mode.
func (m *Model) View() (layers []tty.Layer, cursor *image.Point) {
	var cards []tty.Layer
	for i, tile := range m.Tiles() {
		layers, cards = append(layers, m.paneBox(tile).Layer(tile.Rectangle), m.paneContent(tile)), append(cards, m.paneCards(tile, i)...)
		if c := m.copies[tile.Pane]; c != nil && m.hasFocus(tile.Pane) && c.prompt == nil && m.ui.Top() == nil {
			cursor = new(tile.Inset(1).Min.Add(c.mode.Cursor()))
		}
	}
	return append(layers, cards...), cursor
}

// paneName is where a pane is and what runs in it.
func paneName(p pane.Info) string {
	return safetext.Line(cmp.Or(p.Sandbox, "host")) + " · " + program(p)
}

func program(p pane.Info) string {
	name := "shell"
	if len(p.Command) > 0 {
		name = path.Base(p.Command[0])
	}
	return safetext.Line(cmp.Or(p.Title, p.Agent, name))
}

// paneBox is a pane's border. However narrow it is, it keeps the sandbox and the
// tier, which are ours, before the title, which is the guest's.
func (m *Model) paneBox(tile layout.Tile) look.Box {
	l, p := &m.ui.Look, m.ui.Pane(tile.Pane)
	sb, focused := m.ui.Sandbox(p.Sandbox), m.hasFocus(p.ID)
	b := look.Box{Tone: l.Border, Footer: m.paneFooter(p)}
	tone, sign, words := m.Status(p)
	const forCorners = 6
	place, label := m.ui.ShortName(p.Sandbox, tile.Dx()-forCorners-ansi.StringWidth(look.Spaced(sign))), l.Muted.Render(look.Spaced(tierLabel(sb)))
	switch {
	case onHost(p):
		place, label = "HOST", l.Pill(l.Danger, "NOT SANDBOXED")
		b.Tone, b.Border = l.Danger, lipgloss.DoubleBorder()
	case focused && l.Colorless:
		b.Border = lipgloss.ThickBorder()
	case focused:
		b.Tone = l.Accent
	case m.NeedsUser(p.ID):
		b.Tone = l.Warning
	}
	if b.Title = l.Strong.Render(look.Spaced(place)); focused {
		b.Title = l.Pill(b.Tone, place)
	}

	state := look.Spaced(tone.Render(sign + " " + words))
	if sign == "" {
		state = ""
	}
	const forTitleAndState = 21 // Fixed, so that the label does not jump as those change.
	room := tile.Dx() - 4 - ansi.StringWidth(b.Title)
	if ansi.StringWidth(label)+forTitleAndState <= room {
		b.Corner, room = label, room-ansi.StringWidth(label)
	} else {
		b.FootCorner = label
	}
	if sign != "" && ansi.StringWidth(state) > room {
		state = look.Spaced(tone.Render(sign))
	}
	if room -= ansi.StringWidth(state) + 2; room >= 4 {
		b.Title += " " + l.Muted.Render(look.Distinct(program(p), m.programsBeside(p), room))
		state = cmp.Or(state, " ")
	}
	b.Title += state
	return b
}

// programsBeside lists what the panes of the same sandbox run, since only that tells them apart.
func (m *Model) programsBeside(p pane.Info) (programs []string) {
	for _, id := range m.ui.State.Layout.Window().Panes() {
		if other := m.ui.Pane(id); other.Sandbox == p.Sandbox {
			programs = append(programs, program(other))
		}
	}
	return programs
}

func tierLabel(sb session.Sandbox) string {
	if sb.Tier == 0 {
		return ""
	}
	if sb.Host != "" {
		return look.Clip(safetext.Line(sb.Host), hostWidth) + " · " + sb.String()
	}
	return sb.String()
}

func (m *Model) paneFooter(p pane.Info) string {
	l, sb := &m.ui.Look, m.ui.Sandbox(p.Sandbox)
	var parts []string
	if sb.CutOff {
		parts = append(parts, l.Pill(l.Danger, "cut off"))
	}
	if sb.Flow == changes.FlowPaused {
		parts = append(parts, l.Pill(l.Warning, "flow paused"))
	}
	if sb.Conflicts > 0 {
		parts = append(parts, l.Pill(l.Warning, look.Count(sb.Conflicts, "conflict")))
	}
	if m.ui.State.Layout.Window().SyncInput && slices.Contains(m.TypingTargets(), p.ID) {
		parts = append(parts, l.Pill(l.Warning, "sync"))
	}
	switch c := m.copies[p.ID]; {
	case c != nil:
		parts = append(parts, l.Pill(l.Info, c.position()))
	case len(sb.Steps) > 0 && !m.covered(p):
		parts = append(parts, look.Spaced(l.Muted.Render(safetext.Line(sb.Steps[len(sb.Steps)-1].Text))))
	case p.ExitStatus != nil:
		parts = append(parts, look.Spaced(l.Hints(m.ui.Size.X, m.ui.Hint("kill-pane", "close"))))
	}
	return strings.Join(parts, " ")
}

// covered reports whether a card about its sandbox lies over the pane.
func (m *Model) covered(p pane.Info) bool {
	return !onHost(p) && m.copies[p.ID] == nil && (m.ui.Sandbox(p.Sandbox).State != sandbox.Running || m.unwritten[p.ID])
}

func (m *Model) paneContent(tile layout.Tile) tty.Layer {
	area, p := tile.Inset(1), m.ui.Pane(tile.Pane)
	if c := m.copies[p.ID]; c != nil {
		return tty.Layer{Area: area, Cells: c.cells(&m.ui.Look, area.Size())}
	}
	return tty.Layer{
		Area: area, Dim: m.covered(p),
		Focused: m.hasFocus(p.ID) && m.HasKeys() && m.Running(p) && !m.covered(p),
		Pane:    tile.Pane,
		Screen:  func(read func(*term.Screen)) { m.ui.Session.Panes.View(tile.Pane, read) },
	}
}

// paneCards are what lies over a pane: news of its sandbox, and its number.
func (m *Model) paneCards(tile layout.Tile, index int) (layers []tty.Layer) {
	inner, p := tile.Inset(1), m.ui.Pane(tile.Pane)
	if m.covered(p) {
		layers = append(layers, m.sandboxCard(m.ui.Sandbox(p.Sandbox), inner))
	}
	if m.ui.Now.Before(m.NumbersUntil) && index < 10 {
		number := m.ui.Look.Pill(m.ui.Look.Accent, fmt.Sprintf(" %d ", (index+1)%10))
		blank := m.ui.Look.Pill(m.ui.Look.Accent, "   ")
		area := look.Centered(5, 3, inner)
		if area.Dy() == 3 {
			number = blank + "\n" + number + "\n" + blank
		}
		layers = append(layers, tty.Layer{Area: area, Text: number})
	}
	return layers
}

// sandboxCard says why a pane's program is not running, and which key helps.
func (m *Model) sandboxCard(sb session.Sandbox, in image.Rectangle) tty.Layer {
	l, name := &m.ui.Look, safetext.Line(sb.Name)
	width := min(cardWidth, in.Dx())
	tone, title, next := l.Muted, name+" is "+string(sb.State), look.Hint("Enter", "start")
	var lines []string
	switch {
	case sb.State == sandbox.Unreachable:
		tone, title, next = l.Warning, "Reconnecting to "+safetext.Line(sb.Host), key.Binding{}
		lines = l.Explain(sb.HostProblem+"\n"+name+" is left as it is there, and this pane catches up by itself", width-4)
	case sb.State == sandbox.Unknown && sb.Failure == "":
		tone, title, next = l.Info, name, key.Binding{}
		lines = m.ui.StepLines([]vm.Step{{Text: "Reaching " + sb.Host}}, width-4, in.Dy()-2)
	case len(sb.Steps) > 0:
		tone, title, next = l.Info, name, key.Binding{}
		lines = m.ui.StepLines(sb.Steps, width-4, in.Dy()-2)
	case sb.Untrusted:
		tone, title, next = l.Warning, name+" waits for you", look.Hint("Enter", "review")
		lines = look.Wrap(l.Text, "It starts once you accept its cohort.toml.", width-4)
	case sb.Failure != "":
		tone, title, next = l.Danger, name+" failed", look.Hint("Enter", "retry")
		lines = l.Explain(sb.Failure, width-4)
	case sb.State == sandbox.Suspended:
		next = look.Hint("any key", "resume")
	}
	action := l.Hints(in.Dx(), next)
	if lines == nil {
		lines, action = []string{action}, ""
		width = min(width, max(ansi.StringWidth(title)+6, ansi.StringWidth(lines[0])+4))
	}
	if room := in.Dy() - 2; room < 1 || in.Dx() < 24 { // There is no room for a border.
		lines = slices.DeleteFunc([]string{lines[0], action}, func(line string) bool { return line == "" })
		return tty.Layer{Area: look.Centered(in.Dx(), len(lines), in), Text: strings.Join(lines, "\n")}
	} else if len(lines) > room && room > 2 { // The cause is first, and the end of the console is last.
		lines = slices.Concat(lines[:room/2], []string{l.Muted.Render("…")}, lines[len(lines)-(room-1)/2:])
	}
	b := look.Box{Tone: tone, Title: tone.Bold(true).Render(look.Spaced(title)), Footer: look.Spaced(action), Lines: look.Indent(lines)}
	return b.Layer(look.Centered(width, len(lines)+2, in))
}
