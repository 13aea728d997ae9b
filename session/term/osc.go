package term

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

const (
	maxEvents  = 16
	maxTitle   = 256 // bytes, as are the next two
	maxMessage = 1024
	maxLink    = 2048
)

// EventKind says what a program asked of the world outside its screen.
type EventKind int

// The kinds of event. There is none for reading the clipboard.
const (
	Bell         EventKind = iota + 1
	Notification           // OSC 9 or 777
	Clipboard              // OSC 52: a request to copy Text
)

// Event is a request that the screen's owner may grant. Its text is the
// program's own.
type Event struct {
	Kind  EventKind
	Title string
	Text  string
}

// TakeEvents returns the events since the last call: of bells and of copies the
// last one, and the first few notifications.
func (s *Screen) TakeEvents() []Event {
	events := s.events
	s.events = nil
	return events
}

func (s *Screen) emit(e Event) {
	if e.Kind != Notification {
		s.events = slices.DeleteFunc(s.events, func(old Event) bool { return old.Kind == e.Kind })
	} else if len(s.events) >= maxEvents {
		return
	}
	s.events = append(s.events, e)
}

// command acts on an OSC. A reply ends as its query did.
func (s *Screen) command(text, end string) {
	number, arg, _ := strings.Cut(text, ";")
	switch n, err := strconv.Atoi(number); {
	case err != nil:
	case n == 0 || n == 2:
		s.Name = plain(arg, maxTitle)
	case n == 8:
		_, uri, _ := strings.Cut(arg, ";")
		s.Link, s.penOK = internLink(uri), false
	case n == 9:
		// A number in first place is one of ConEmu's commands, such as progress.
		if first, _, _ := strings.Cut(arg, ";"); strings.Trim(first, "0123456789") != "" {
			s.emit(Event{Kind: Notification, Text: plain(arg, maxMessage)})
		}
	case n == 777:
		if message, ok := strings.CutPrefix(arg, "notify;"); ok {
			title, body, _ := strings.Cut(message, ";")
			s.emit(Event{Kind: Notification, Title: plain(title, maxTitle), Text: plain(body, maxMessage)})
		}
	case n == 52:
		_, data, _ := strings.Cut(arg, ";")
		if copied, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(data, "=")); err == nil && len(copied) > 0 {
			s.emit(Event{Kind: Clipboard, Text: string(copied)})
		}
	case n == 7501:
		s.setStatus(arg, end)
	default:
		s.colorCommand(n, strings.Split(arg, ";"), end)
	}
}

// plain returns at most limit bytes of text, as UTF-8 without controls.
func plain(text string, limit int) string {
	var b []byte
	for _, r := range text {
		if len(b)+utf8.RuneLen(r) > limit {
			break
		}
		if classOf(r) != dropped {
			b = utf8.AppendRune(b, r)
		}
	}
	return string(b)
}

// internLink returns no link unless uri is text of a sane length.
func internLink(uri string) Text {
	if plain(uri, maxLink) != uri {
		return Text{}
	}
	return Intern(uri)
}

var statuses = []string{"idle", "working", "blocked", "done", "error"}

func (s *Screen) setStatus(arg, end string) {
	if arg == "?" {
		s.reply("\x1b]7501;?%s", end)
		return
	}
	status := s.Activity
	for field := range strings.SplitSeq(arg, ":") {
		switch key, value, _ := strings.Cut(field, "="); {
		case key == "id" && value != "":
			return // about one of the program's tasks, not the program
		case key == "state" && value == "clear":
			status = ""
		case key == "state" && slices.Contains(statuses, value):
			status = strings.Clone(value)
		}
	}
	s.SetStatus(status)
}

// The places in state.Palette after the 256 indexed colours.
const (
	slotForeground = 256 + iota
	slotBackground
	slotCursor
)

// colorCommand sets, reports or resets colours, for this screen alone.
func (s *Screen) colorCommand(n int, args []string, end string) {
	switch n {
	case 4:
		for ; len(args) >= 2; args = args[2:] {
			if i, err := strconv.ParseUint(args[0], 10, 8); err == nil {
				s.defineColor(int(i), args[1], "4;"+strconv.Itoa(int(i)), end)
			}
		}
	case 10, 11, 12:
		for i, spec := range args[:min(len(args), 13-n)] {
			s.defineColor(slotForeground+n-10+i, spec, strconv.Itoa(n+i), end)
		}
	case 104:
		for slot := range s.Palette {
			if slot < slotForeground && (args[0] == "" || slices.Contains(args, strconv.Itoa(slot))) {
				delete(s.Palette, slot)
			}
		}
		s.recolor++
	case 110, 111, 112:
		delete(s.Palette, slotForeground+n-110)
		s.recolor++
	}
}

func (s *Screen) defineColor(slot int, spec, name, end string) {
	if spec == "?" {
		r, g, b, _ := s.colorAt(slot).Value().RGBA()
		s.reply("\x1b]%s;rgb:%04x/%04x/%04x%s", name, r, g, b, end)
	} else if c := ansi.XParseColor(spec); c != nil {
		if s.Palette == nil {
			s.Palette = map[int]Color{}
		}
		s.Palette[slot] = trueColor(c)
		s.recolor++
	}
}

// colorAt returns the true colour in a slot of the palette.
func (s *Screen) colorAt(slot int) Color {
	if c, ok := s.Palette[slot]; ok {
		return c
	}
	switch {
	case slot == slotForeground, slot == slotCursor:
		return s.Foreground
	case slot == slotBackground:
		return s.Background
	case slot < len(s.BasicColors) && s.BasicColors[slot] != 0:
		return s.BasicColors[slot]
	}
	return trueColor(ansi.IndexedColor(slot))
}
