package deck

import (
	"cmp"
	"fmt"
	"image/color"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"
	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/themes"
	"cohort/ui/tty"
)

// look is a theme made into styles for one terminal.
type look struct {
	theme                               themes.Theme
	text, strong, muted, border         lipgloss.Style
	accent, good, warning, danger, info lipgloss.Style
	key                                 lipgloss.Style
	colorless, ascii                    bool
}

func newLook(theme themes.Theme, profile colorprofile.Profile, env uv.Environ) look {
	ink := func(c color.Color) lipgloss.Style { return lipgloss.NewStyle().Foreground(c) }
	locale := strings.ToLower(cmp.Or(env.Getenv("LC_ALL"), env.Getenv("LC_CTYPE"), env.Getenv("LANG"), "utf"))
	l := look{
		theme: theme, text: ink(theme.Text), strong: ink(theme.Text).Bold(true), muted: ink(theme.Muted), border: ink(theme.Border),
		accent: ink(theme.Accent), good: ink(theme.Good), warning: ink(theme.Warning), danger: ink(theme.Danger), info: ink(theme.Info),
		key:       ink(theme.Accent).Bold(true),
		colorless: profile <= colorprofile.ASCII,
		ascii:     !strings.Contains(locale, "utf") || strings.HasPrefix(env.Getenv("TERM"), "vt"),
	}
	if l.colorless || theme.Muted == nil {
		l.muted = l.muted.Faint(true)
	}
	return l
}

// pill is a label on a ground of tone's colour. It uses reverse video, so that
// it stands out without colours too.
func (l look) pill(tone lipgloss.Style, text string) string {
	return tone.Background(l.theme.OnAccent).Reverse(true).Bold(true).Render(" " + text + " ")
}

// wash puts a background under a styled line.
func wash(line string, ground color.Color) string {
	if ground == nil {
		return line
	}
	set := ansi.Style{}.BackgroundColor(ground).String()
	return set + strings.ReplaceAll(line, ansi.ResetStyle, ansi.ResetStyle+set) + ansi.ResetStyle
}

// row is one line of a list, marked if it is the selected one.
func (l look) row(line string, selected bool, width int) string {
	if !selected {
		return " " + line
	}
	return wash(fit(l.key.Render("›")+line, width), l.theme.Selection)
}

// bar shows a fraction from 0 to 1.
func (l look) bar(tone lipgloss.Style, fraction float64, width int) string {
	halves := int(min(max(fraction, 0), 1)*float64(2*width) + 0.5)
	full := repeat("━", halves/2) + repeat("╸", halves%2)
	return tone.Render(full) + l.border.Render(repeat("─", width-(halves+1)/2))
}

// A hint is a key and what it does.
type hint struct{ key, does string }

// hints shows as many as fit in the width.
func (l look) hints(hints []hint, width int) string {
	line, gap := "", ""
	for _, h := range hints {
		next := line + gap + l.key.Render(h.key) + " " + l.muted.Render(h.does)
		if h.key != "" && ansi.StringWidth(next) <= width {
			line, gap = next, "   "
		}
	}
	return line
}

// A box is a border with labels set into it. A label is styled already, with
// the space that it wants around it.
type box struct {
	border             lipgloss.Border
	tone               lipgloss.Style
	title, corner      string // top left, top right
	footer, footCorner string
	lines              []string
}

// divider marks a line of a box as a rule across it, followed by its label.
const divider = "\x00"

func (b box) render(width, height int) string {
	if width < 2 || height < 2 {
		return ""
	}
	edge := b.border
	if edge == (lipgloss.Border{}) {
		edge = lipgloss.RoundedBorder()
	}
	// Lip Gloss is asked once, as a deck has hundreds of these pieces.
	on, off, _ := strings.Cut(b.tone.Render("|"), "|")
	paint := func(text string) string { return on + text + off }
	rule := func(left, label, corner, right string) string {
		lead := edge.Top
		if ansi.StringWidth(label+corner)+4 > width {
			lead = ""
		}
		room := width - 2 - 2*ansi.StringWidth(lead)
		corner = clip(corner, room)
		label = clip(label, room-ansi.StringWidth(corner))
		return paint(left+lead) + label + paint(repeat(edge.Top, room-ansi.StringWidth(label+corner))) + corner + paint(lead+right)
	}
	side := paint(edge.Left)
	empty := side + repeat(" ", width-2) + side
	rows := []string{rule(edge.TopLeft, b.title, b.corner, edge.TopRight)}
	for y := range height - 2 {
		if y >= len(b.lines) {
			rows = append(rows, empty)
		} else if label, ok := strings.CutPrefix(b.lines[y], divider); ok {
			rows = append(rows, rule(edge.MiddleLeft, label, "", edge.MiddleRight))
		} else {
			rows = append(rows, side+fit(b.lines[y], width-2)+side)
		}
	}
	return strings.Join(append(rows, rule(edge.BottomLeft, b.footer, b.footCorner, edge.BottomRight)), "\n")
}

// plainGlyphs has one ASCII character for each other one that the deck draws.
var plainGlyphs = strings.NewReplacer(
	"╭", "+", "╮", "+", "╰", "+", "╯", "+", "├", "+", "┤", "+", "─", "-", "│", "|", "└", "`",
	"┏", "#", "┓", "#", "┗", "#", "┛", "#", "┣", "#", "┫", "#", "━", "=", "┃", "#", "╸", "-",
	"╔", "!", "╗", "!", "╚", "!", "╝", "!", "═", "!", "║", "!",
	"✓", "+", "✗", "x", "▲", "!", "●", "*", "○", "o", "■", "#", "◐", "|", "◓", "/", "◑", "-", "◒", `\`,
	"›", ">", "·", "-", "…", "~", "×", "x", "←", "<", "→", ">", "↑", "^", "↓", "v", "⇹", "x", "−", "-",
)

func repeat(text string, n int) string { return strings.Repeat(text, max(n, 0)) }

// clip shortens styled text to a width.
func clip(text string, width int) string {
	if width <= 0 {
		return ""
	}
	return ansi.Truncate(text, width, "…")
}

// fit clips or pads styled text to exactly a width.
func fit(text string, width int) string {
	text = clip(text, width)
	return text + repeat(" ", width-ansi.StringWidth(text))
}

// spread puts texts at both ends of a line. The left one gives way.
func spread(left, right string, width int) string {
	if right == "" {
		return fit(left, width)
	}
	return fit(left, width-ansi.StringWidth(right)-1) + " " + right
}

func spaced(text string) string {
	if text == "" {
		return ""
	}
	return " " + text + " "
}

// wrap makes untrusted text into lines of at most a width, in a style.
func wrap(style lipgloss.Style, text string, width int) []string {
	var lines []string
	for paragraph := range strings.Lines(text) {
		wrapped := ansi.Wrap(tty.Safe(strings.TrimRight(paragraph, "\r\n")), max(width, 2), "")
		for line := range strings.SplitSeq(wrapped, "\n") {
			lines = append(lines, style.Render(line))
		}
	}
	return lines
}

// explain wraps a message whose first line is the cause and whose others are the way out.
func (l look) explain(text string, width int) []string {
	cause, rest, _ := strings.Cut(text, "\n")
	return append(wrap(l.text, cause, width), wrap(l.muted, rest, width)...)
}

// around returns the range of a list to show, with the selected item near its middle.
func around(selected, length, height int) (from, to int) {
	height = max(height, 0)
	from = max(min(selected-height/2, length-height), 0)
	return from, min(from+height, length)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// countdown shows a time that is left, to the second.
func countdown(d time.Duration) string {
	seconds := int(max(d, 0).Seconds())
	if seconds >= 3600 {
		return fmt.Sprintf("%dh%02d", seconds/3600, seconds/60%60)
	}
	return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
}

// shortPath writes the user's home folder as ~.
func (m *model) shortPath(path string) string {
	home := m.env.Getenv("HOME")
	if rest, ok := strings.CutPrefix(path, home); ok && len(home) > 1 && (rest == "" || rest[0] == '/') {
		path = "~" + rest
	}
	return tty.Safe(path)
}

// hanging puts a label before the first line, and as much space before the others.
func hanging(label string, lines []string) []string {
	for i := range lines {
		lines[i], label = label+lines[i], repeat(" ", ansi.StringWidth(label))
	}
	return lines
}
