package tty

import (
	"image"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/term"
)

const (
	// The screen is painted after each piece of output, so the history of an
	// Inline needs room only for the lines of one.
	inlinePiece   = 8 << 10
	inlineHistory = inlinePiece
)

// Inline shows one program on a terminal as if it ran there: from the cursor down, with the
// terminal's own scrollback and selection. Its output only ever changes a Screen, which is
// then painted. One goroutine reads the keys, and another copies them for it.
type Inline struct {
	send     Send
	keys     net.Conn
	answered chan struct{} // closed once the terminal has told its colours, or will not
	reading  sync.WaitGroup

	mu      sync.Mutex
	out     io.Writer
	err     error // of the first write that failed
	screen  *term.Screen
	outer   outerReplies
	painter scrollPainter
	release *time.Timer // paints a frame that the program has held for too long
}

// Send gets a program's input. If that is a press of a key, it also gets the key's name,
// such as "enter" or "~", which does not depend on the modes that the program has set.
type Send func(input []byte, key string)

// NewInline takes over a terminal that is in raw mode.
func NewInline(in io.Reader, out io.Writer, env []string, cols, rows int, send Send) *Inline {
	keys, feed := net.Pipe() // It has the deadlines that tell Esc from the start of a sequence.
	go func() {
		_, _ = io.Copy(feed, in)
		feed.Close()
	}()
	t := &Inline{send: send, keys: keys, answered: make(chan struct{}), out: out, screen: term.New(cols, rows, inlineHistory)}
	t.painter.profile, t.painter.erasesInColor = profileOf(env), !strings.HasPrefix(uv.Environ(env).Getenv("TERM"), "screen")
	t.painter.cursor.Visible = true
	t.release = time.AfterFunc(time.Hour, func() { _ = t.change("", func(*term.Screen) []byte { return nil }) }) // The next Write fails too.
	t.write([]byte("\x1b[?2031h" + askColors))
	t.reading.Go(t.readKeys)
	return t
}

// Write takes the program's output, and returns once the terminal has it.
func (t *Inline) Write(output []byte) (int, error) {
	<-t.answered // The program's first words may ask for the colours.
	for rest := output; len(rest) > 0; {
		piece := rest[:min(len(rest), inlinePiece)]
		rest = rest[len(piece):]
		if err := t.change("", func(s *term.Screen) []byte { _, _ = s.Write(piece); return nil }); err != nil {
			return 0, err
		}
	}
	return len(output), nil
}

// Resize says that the terminal has a new size. resizePTY comes before the program hears of it.
func (t *Inline) Resize(cols, rows int, resizePTY func()) {
	_ = t.change("", func(s *term.Screen) []byte { s.Resize(cols, rows); return nil }) // The next Write fails too.
	resizePTY()
	_ = t.change("", (*term.Screen).TakeReports)
}

// Close undoes whatever the program left set, and puts the cursor below its text.
func (t *Inline) Close() error {
	<-t.answered // Or the next program on this terminal would get the answer.
	t.keys.Close()
	t.reading.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.release.Stop()
	t.screen.Restart()
	t.write(append(t.painter.paint(t.screen), "\x1b[?2031l"...))
	return t.err
}

// change edits the screen, paints it, and sends the input that edit returns.
func (t *Inline) change(key string, edit func(*term.Screen) []byte) error {
	t.mu.Lock()
	s := t.screen
	version := s.Version()
	input := append(edit(s), s.TakeReplies()...)
	if _, top, _ := s.Lines(); s.Holding() && top-t.painter.settled < inlineHistory/2 {
		t.release.Reset(time.Until(s.Frame().HeldUntil))
	} else if s.Version() != version || len(input) == 0 {
		frame := t.painter.paint(s)
		for _, event := range s.TakeEvents() {
			if event.Kind == term.Bell || event.Kind == term.Notification {
				frame = append(frame, '\a')
			}
		}
		t.write(frame)
	}
	err := t.err
	t.mu.Unlock()
	if len(input) > 0 {
		t.send(input, key)
	}
	return err
}

// write needs t.mu once the goroutines run.
func (t *Inline) write(b []byte) {
	if t.err == nil && len(b) > 0 {
		_, t.err = t.out.Write(b)
	}
}

func (t *Inline) readKeys() {
	answered := sync.OnceFunc(func() { close(t.answered) })
	defer answered()
	defer time.AfterFunc(statusWait, answered).Stop()
	for r := (reader{file: t.keys}); ; {
		event, err := r.next(false)
		if err != nil {
			return
		}
		var key string
		if press, ok := event.(uv.KeyPressEvent); ok {
			key = press.String()
		}
		_ = t.change(key, func(s *term.Screen) []byte { return t.encode(s, event) }) // The next Write fails too.
		if _, last := event.(uv.PrimaryDeviceAttributesEvent); last {
			answered()
		}
	}
}

// encode returns the program's input for an event. The caller holds t.mu.
func (t *Inline) encode(s *term.Screen, event uv.Event) []byte {
	if t.outer.take(event) {
		s.SetOuter(t.outer.told)
		return s.TakeReports()
	}
	switch e := event.(type) {
	case uv.KeyEvent:
		return s.EncodeKey(e)
	case uv.PasteEvent:
		return s.EncodePaste(e.Content)
	case uv.MouseEvent:
		return s.EncodeMouse(e, e.Mouse().X, e.Mouse().Y)
	case uv.FocusEvent:
		return s.EncodeFocus(true)
	case uv.BlurEvent:
		return s.EncodeFocus(false)
	case uv.DarkColorSchemeEvent, uv.LightColorSchemeEvent:
		t.write([]byte(askColors))
	case PasteTooLong:
		t.write([]byte("\a"))
	}
	return nil
}

// Usable returns the size to draw at for a terminal that reports one. A serial line
// has none, nor has a PTY that nobody sized.
func Usable(size image.Point) image.Point {
	if size.X <= 0 || size.Y <= 0 {
		return image.Pt(80, 24)
	}
	return image.Pt(min(size.X, maxSide), min(size.Y, maxSide))
}
