package tty

import (
	"image"
	"time"

	"github.com/charmbracelet/colorprofile"

	"cohort/session/term"
)

// Render returns the bytes that would draw a screen on a terminal that can do everything.
func Render(screen *term.Screen) []byte {
	cols, rows := screen.Size()
	c := newCompositor(colorprofile.TrueColor, true)
	c.resize(cols, rows)
	c.show(Scene{Layers: []Layer{{Area: image.Rect(0, 0, cols, rows), Focused: true, Screen: func(read func(*term.Screen)) { read(screen) }}}})
	c.update(time.Now(), false)
	return c.flush(nil, ^uint32(0))
}
