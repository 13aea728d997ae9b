package tty

import (
	"image/color"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/term"
)

// degrade fits a style to the profile. A terminal without true colour is taken
// to have one kind of underline.
func (p *painter) degrade(style term.Style) term.Style {
	if p.profile == colorprofile.TrueColor {
		return style
	}
	if style.Attr&term.Underlines != 0 {
		style.Attr = style.Attr&^term.Underlines | term.Underline
	}
	return term.Style{Fg: p.convert(style.Fg), Bg: p.convert(style.Bg), Attr: style.Attr}
}

// convert does not use Profile.Convert, whose cache a pane could grow at will.
func (p *painter) convert(c term.Color) term.Color {
	if c == 0 || p.profile <= colorprofile.ASCII {
		return 0
	}
	entry := &p.converted[uint8(c^c>>8^c>>16)]
	if entry.from != c {
		value := c.Value()
		if rgb, ok := value.(color.RGBA); ok {
			value = nearestIndexed(rgb)
		}
		if p.profile == colorprofile.ANSI {
			value = ansi.Convert16(value)
		}
		entry.from, entry.to = c, term.ColorOf(value)
	}
	return entry.to
}

// nearestIndexed picks the nearer of a colour of the 6×6×6 cube and a grey.
// ansi.Convert256 measures by hue, and so makes grey of a red and navy of a grey.
func nearestIndexed(c color.RGBA) ansi.IndexedColor {
	channels := [...]int{int(c.R), int(c.G), int(c.B)}
	grey := min(max((channels[0]+channels[1]+channels[2])/3-3, 0)/10, 23)
	var cube, offCube, offGrey int
	for _, v := range channels {
		step, level := 0, 0
		if v >= 48 {
			step = max((v-35)/40, 1)
			level = 55 + 40*step
		}
		cube = 6*cube + step
		offCube += (v - level) * (v - level)
		offGrey += (v - 8 - 10*grey) * (v - 8 - 10*grey)
	}
	if offGrey < offCube {
		return ansi.IndexedColor(232 + grey)
	}
	return ansi.IndexedColor(16 + cube)
}
