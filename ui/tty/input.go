package tty

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/vm/lazy"
)

const (
	esc      = 0x1b
	pasteEnd = "\x1b[201~"

	// MaxPaste is the size in bytes of the largest paste.
	MaxPaste    = 8 << 20
	maxSequence = 256 << 10

	// keyWait is how long the start of a sequence waits for the rest if it could
	// as well be a key that people press, such as Esc. Other starts wait longer.
	keyWait      = 25 * time.Millisecond
	sequenceWait = time.Second
	pasteWait    = 10 * time.Second
)

// PasteTooLong is the event for a paste over MaxPaste, all of which is dropped.
type PasteTooLong struct{}

// Read waits for a thing that the user does: a uv.KeyPressEvent, uv.MouseEvent,
// uv.PasteEvent, uv.FocusEvent, uv.BlurEvent or PasteTooLong. It returns a term.Outer
// when the terminal has first described itself, and whenever that changes.
// While the Focused pane asks for them, there are also uv.KeyReleaseEvents.
// It fails once the terminal is closed or gone.
func (t *Terminal) Read() (uv.Event, error) {
	for {
		event, err := t.reader.next(t.features.Load()&hasKittyKeys != 0)
		if err != nil {
			return nil, err
		}
		switch event.(type) {
		case uv.KeyEvent, uv.MouseEvent, uv.PasteEvent:
			t.typed.Store(true)
			return event, nil
		case uv.FocusEvent: // Many terminals do not announce a new theme, which is chosen in another window.
			t.note(func(n *notes) { n.askColors = true })
			return event, nil
		case uv.BlurEvent, PasteTooLong:
			return event, nil
		}
		if t.learn(event); t.outer.take(event) {
			return t.outer.told, nil
		}
	}
}

// learn takes note of a reply.
func (t *Terminal) learn(reply uv.Event) {
	switch e := reply.(type) {
	case uv.PrimaryDeviceAttributesEvent:
		t.features.Or(answered)
	case uv.KeyboardEnhancementsEvent:
		if e.SupportsKeyDisambiguation() {
			t.features.Or(hasKittyKeys)
		}
	case uv.DarkColorSchemeEvent, uv.LightColorSchemeEvent:
		t.note(func(n *notes) { n.askColors = true })
	case uv.ModeReportEvent:
		switch settable := e.Value == ansi.ModeSet || e.Value == ansi.ModeReset; {
		case settable && e.Mode == ansi.DECMode(2026):
			t.features.Or(hasSync)
		case settable && e.Mode == ansi.DECMode(69):
			t.features.Or(hasSideMargins)
		}
	}
}

// source is the part of os.File that a reader needs.
type source interface {
	Read([]byte) (int, error)
	SetReadDeadline(time.Time) error
}

// reader cuts a terminal's input into events. uv.EventDecoder cannot say that a
// sequence is unfinished, so it is only ever given whole ones.
type reader struct {
	file    source
	decoder uv.EventDecoder
	chunk   [4096]byte
	pending []byte
	// lastEsc is when an ESC was last taken for the key, and lastMouse when the
	// mouse last reported.
	lastEsc, lastMouse time.Time
}

// withoutESC matches a report or a reply without its ESC.
var withoutESC = lazy.Compile(`^(\[[<?]|\](1[01]|4;\d+);)`)

// next returns the next event of any kind. With kittyKeys, no key is ambiguous.
func (r *reader) next(kittyKeys bool) (uv.Event, error) {
	for {
		if n := frame(r.pending); n > 0 {
			return r.decode(n)
		}
		var wait time.Duration
		if len(r.pending) > 0 {
			wait = sequenceWait
			if couldBeKey(r.pending) && !kittyKeys && time.Since(r.lastMouse) > sequenceWait {
				wait = keyWait
			}
		}
		idle := len(r.pending) == 0
		switch err := r.fill(wait); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			if event, ok := r.flushUnfinished(); ok {
				return event, nil
			}
		case err != nil:
			return nil, err
		case idle && time.Since(r.lastEsc) < sequenceWait && withoutESC().Match(r.pending):
			r.pending = slices.Insert(r.pending, 0, esc)
		}
	}
}

func couldBeKey(start []byte) bool {
	return start[0] == esc && (len(start) == 1 || len(start) == 2 && start[1] != '[' && start[1] != ']')
}

// fill reads more input, waiting at most wait unless that is 0.
func (r *reader) fill(wait time.Duration) error {
	var deadline time.Time
	if wait > 0 {
		deadline = time.Now().Add(wait)
	}
	if err := r.file.SetReadDeadline(deadline); err != nil {
		return err
	}
	n, err := r.file.Read(r.chunk[:])
	r.pending = append(r.pending, r.chunk[:n]...)
	return err
}

// flushUnfinished takes an unfinished sequence for a key if it can be one, or drops it.
func (r *reader) flushUnfinished() (uv.Event, bool) {
	n := len(r.pending)
	switch {
	case r.pending[0] == esc && (n == 1 || r.pending[1] == esc):
		r.lastEsc, n = time.Now(), 1
	case r.pending[0] != esc || n > 2:
		r.pending = nil
		return nil, false
	}
	return r.take(n), true
}

func (r *reader) decode(n int) (uv.Event, error) {
	event := r.take(n)
	switch event.(type) {
	case uv.PasteStartEvent:
		return r.paste()
	case uv.MouseEvent:
		r.lastMouse = time.Now()
	}
	return event, nil
}

// take decodes the first n pending bytes.
func (r *reader) take(n int) uv.Event {
	raw := r.pending[:n]
	if raw[0] >= utf8.RuneSelf && !utf8.Valid(raw) { // the decoder would see an 8-bit control
		r.pending = r.pending[n:]
		return nil
	}
	used, event := r.decoder.Decode(raw)
	if n > 1 && raw[1] == esc { // Esc, then something that Alt cannot modify
		n = used
	}
	r.pending = r.pending[n:]
	switch e := event.(type) {
	case uv.KeyPressEvent:
		event = uv.KeyPressEvent(normalizeKey(e.Key()))
	case uv.KeyReleaseEvent:
		event = uv.KeyReleaseEvent(normalizeKey(e.Key()))
	case uv.MultiEvent: // F3 with a modifier looks like a position, which is never asked for
		if key, ok := e[0].(uv.KeyPressEvent); ok && key.Mod != 0 {
			event = key
		}
	}
	return event
}

func normalizeKey(key uv.Key) uv.Key {
	key.Mod &^= uv.ModCapsLock | uv.ModNumLock
	if key.ShiftedCode == key.BaseCode { // the decoder stores the base key in both
		key.ShiftedCode = 0
	}
	return key
}

// paste reads up to the end marker. If that never comes, silence ends the paste.
func (r *reader) paste() (uv.Event, error) {
	searched, dropped := 0, false
	for {
		end := bytes.Index(r.pending[searched:], []byte(pasteEnd))
		if end >= 0 {
			text := r.pending[:searched+end]
			r.pending = slices.Clone(r.pending[searched+end+len(pasteEnd):])
			if dropped || len(text) > MaxPaste {
				return PasteTooLong{}, nil
			}
			return uv.PasteEvent{Content: string(text)}, nil
		}
		if searched = max(len(r.pending)-len(pasteEnd), 0); searched > MaxPaste {
			r.pending, searched, dropped = slices.Clone(r.pending[searched:]), 0, true
		}
		if err := r.fill(pasteWait); errors.Is(err, os.ErrDeadlineExceeded) {
			r.pending = append(r.pending, pasteEnd...)
		} else if err != nil {
			return nil, err
		}
	}
}

// frame returns the length of the character or sequence that b starts with, or
// 0 if it is unfinished.
func frame(b []byte) int {
	switch {
	case len(b) == 0 || len(b) == 1 && b[0] == esc:
		return 0
	case b[0] != esc:
		return frameRune(b)
	}
	switch b[1] {
	case '[', 'O':
		return frameCSI(b)
	case ']', 'P', '_':
		return frameString(b)
	case esc: // some terminals send Alt as an ESC before a key's sequence
		if len(b) == 2 {
			return 0
		} else if b[2] != '[' && b[2] != 'O' {
			return 1
		}
	}
	if n := frame(b[1:]); n > 0 {
		return 1 + n
	}
	return 0
}

func frameRune(b []byte) int {
	if !utf8.FullRune(b) {
		return 0
	}
	_, n := utf8.DecodeRune(b)
	return n
}

func frameCSI(b []byte) int {
	const oldMouse = "\x1b[M" // three bytes of any value follow
	if bytes.HasPrefix(b, []byte(oldMouse)) {
		if len(b) < len(oldMouse)+3 {
			return 0
		}
		return len(oldMouse) + 3
	}
	for i := 2; i < len(b); i++ {
		switch c := b[i]; {
		case c < ' ' || c > '~' || i >= maxSequence:
			return i
		case c >= '@':
			return i + 1
		}
	}
	return 0
}

// replyStarts holds the bytes that can follow the start of a string in a reply.
// With any other, the start was a key pressed with Alt.
var replyStarts = map[byte]string{']': "0123456789", 'P': "01>!", '_': "G"}

func frameString(b []byte) int {
	if len(b) > 2 && !strings.Contains(replyStarts[b[1]], string(b[2:3])) {
		return 2
	}
	for i := 2; i < len(b); i++ {
		switch {
		case b[i] == '\a', b[i] == '\\' && b[i-1] == esc:
			return i + 1
		case b[i-1] == esc:
			return i - 1
		case i >= maxSequence:
			return i
		}
	}
	return 0
}
