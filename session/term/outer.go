package term

import (
	"cmp"
	"fmt"
	"image"
	"slices"
)

// A Scheme says whether a terminal is dark or light, by the number that reports it. 0 is unknown.
type Scheme int

// The schemes.
const (
	Dark Scheme = iota + 1
	Light
)

// maxCellPixels bounds each side of a cell.
const maxCellPixels = 500

// Outer is what the user's own terminal has said of itself, for programs that ask.
// Its colours are true colours. What is zero is unknown, and has a default.
type Outer struct {
	Foreground  Color       `json:"outer_fg"`
	Background  Color       `json:"outer_bg"`
	BasicColors [16]Color   `json:"outer_basic,omitzero"`
	Scheme      Scheme      `json:"outer_scheme,omitempty"`
	CellPixels  image.Point `json:"outer_cell,omitzero"`
}

func (o Outer) withDefaults() Outer {
	ink, paper := RGB(0xe5, 0xe5, 0xe5), RGB(0, 0, 0)
	if o.Scheme == Light {
		ink, paper = RGB(0, 0, 0), RGB(0xff, 0xff, 0xff)
	}
	o.Foreground, o.Background = cmp.Or(o.Foreground, ink), cmp.Or(o.Background, paper)
	if !within(o.CellPixels.X, 1, maxCellPixels) || !within(o.CellPixels.Y, 1, maxCellPixels) {
		o.CellPixels = image.Pt(8, 16)
	}
	return o
}

func (o Outer) sound() bool {
	untrue := func(c Color) bool { return c != 0 && c&colorKind != rgbColor }
	return within(int(o.Scheme), 0, int(Light)) && !untrue(o.Foreground) && !untrue(o.Background) && !slices.ContainsFunc(o.BasicColors[:], untrue)
}

// SetOuter says what the user's terminal is like. Follow it with TakeReports.
func (s *Screen) SetOuter(now Outer) {
	was := s.Outer
	s.Outer = now.withDefaults()
	if was.CellPixels != s.CellPixels {
		s.Unreported |= s.Modes & modeSizeReports
	}
	if was.CellPixels = s.CellPixels; was != s.Outer {
		s.Unreported |= s.Modes & modeSchemeReports
	}
}

// TakeReports returns the input that tells the program of a new size or new colours, if it has
// asked to hear of them. Call it after Resize and SetOuter, once the PTY has the new size.
// Until then the news is kept, also in a stored screen.
func (s *Screen) TakeReports() (input []byte) {
	if s.Unreported&modeSizeReports != 0 {
		input = append(input, s.sizeReport()...)
	}
	if s.Unreported&modeSchemeReports != 0 {
		input = append(input, s.schemeReport()...)
	}
	s.Unreported = 0
	return input
}

func (s *Screen) sizeReport() string {
	return fmt.Sprintf("\x1b[48;%d;%d;%d;%dt", s.Rows, s.Cols, s.Rows*s.CellPixels.Y, s.Cols*s.CellPixels.X)
}

// schemeReport passes on the terminal's own word, unless the program has set a background.
func (s *Screen) schemeReport() string {
	scheme := s.Scheme
	if _, redefined := s.Palette[slotBackground]; redefined || scheme == 0 {
		scheme = Dark
		if bg := s.colorAt(slotBackground); 299*(bg>>16&0xff)+587*(bg>>8&0xff)+114*(bg&0xff) > 1000*0x7f {
			scheme = Light
		}
	}
	return fmt.Sprintf("\x1b[?997;%dn", scheme)
}
