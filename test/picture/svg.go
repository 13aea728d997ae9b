// Package picture makes the README's picture from the real program:
//
//	go test -tags picture ./test/picture
//
// It has no state and starts no goroutines.
package picture

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
)

const (
	cellWidth, cellHeight = 9, 19
	margin                = 14
	ground, ink           = "#161923", "#d5dae6"
)

var basic = [16]string{
	"#232736", "#ff7f8a", "#86d79b", "#f0c36a", "#7fb0ff", "#bfa3ff", "#7ad0e0", "#d5dae6",
	"#6b7389", "#ff9aa3", "#a3e6b4", "#f7d590", "#9dc3ff", "#d2bdff", "#9be0ec", "#ffffff",
}

// strokes draws lines as paths, so that borders join in any font. Each path
// starts in the middle of its cell.
var strokes = map[rune]struct {
	path  string
	width float64
}{
	'─': {"m-4.5 0h9", 1.2}, '│': {"m0 -9.5v19", 1.2}, '├': {"h4.5m-4.5 -9.5v19", 1.2}, '┤': {"h-4.5m4.5 -9.5v19", 1.2},
	'╭': {"m4.5 0q-4.5 0 -4.5 4.5v5", 1.2}, '╮': {"m-4.5 0q4.5 0 4.5 4.5v5", 1.2},
	'╰': {"m4.5 0q-4.5 0 -4.5 -4.5v-5", 1.2}, '╯': {"m-4.5 0q4.5 0 4.5 -4.5v-5", 1.2},
	'━': {"m-4.5 0h9", 3}, '╸': {"h-4.5", 3},
}

// SVG draws a screen that `tmux capture-pane -e` has printed.
func SVG(capture string, cols, rows int) []byte {
	screen := term.New(cols, rows, 0)
	_, _ = screen.Write([]byte(strings.ReplaceAll(strings.TrimSuffix(capture, "\n"), "\n", "\r\n"))) // It never fails.
	var out bytes.Buffer
	width, height := cols*cellWidth+2*margin, rows*cellHeight+2*margin
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" font-size="15" `+
		`font-family="ui-monospace,'DejaVu Sans Mono',Menlo,Consolas,monospace">`+"\n", width, height)
	fmt.Fprintf(&out, `<rect width="%d" height="%d" rx="10" fill="%s"/>`+"\n", width, height, ground)
	frame, cells := screen.Frame(), make([]term.Cell, cols)
	for y := range rows {
		frame.Row(y, cells)
		for from, to := 0, 0; from < cols; from = to {
			for to < cols && cells[to].Style == cells[from].Style {
				to++
			}
			drawRun(&out, cells[from:to], margin+from*cellWidth, margin+y*cellHeight)
		}
		out.WriteByte('\n')
	}
	out.WriteString("</svg>\n")
	return out.Bytes()
}

// drawRun draws cells of one style, with every character pinned to its column.
func drawRun(out *bytes.Buffer, cells []term.Cell, x, y int) {
	style := cells[0].Style
	fg, bg := cmp.Or(hex(style.Fg), ink), hex(style.Bg)
	if style.Attr&term.Reverse != 0 {
		fg, bg = cmp.Or(bg, ground), fg
	}
	if bg != "" {
		fmt.Fprintf(out, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`, x, y, len(cells)*cellWidth, cellHeight, bg)
	}
	var extra string
	if style.Attr&term.Bold != 0 {
		extra += ` font-weight="bold"`
	}
	if style.Attr&term.Faint != 0 {
		extra += ` opacity=".5"`
	}
	var path, text string
	var thickness float64
	for i, cell := range cells {
		left := x + i*cellWidth
		if stroke, ok := strokes[cell.Rune]; ok {
			path, thickness = path+fmt.Sprintf("M%d.5 %d.5%s", left+cellWidth/2, y+cellHeight/2, stroke.path), stroke.width
		} else if cell.Rune != ' ' && cell.Width > 0 {
			text += fmt.Sprintf(`<tspan x="%d">%s</tspan>`, left, html.EscapeString(string(cell.AppendText(nil))))
		}
	}
	if path != "" {
		fmt.Fprintf(out, `<path d="%s" fill="none" stroke="%s" stroke-width="%g"/>`, path, fg, thickness)
	}
	if text != "" {
		fmt.Fprintf(out, `<text y="%d" fill="%s"%s>%s</text>`, y+cellHeight-5, fg, extra, text)
	}
}

// hex is empty for the default colour.
func hex(c term.Color) string {
	switch value := c.Value().(type) {
	case nil:
		return ""
	case ansi.BasicColor:
		return basic[value]
	default:
		r, g, b, _ := value.RGBA()
		return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
	}
}
