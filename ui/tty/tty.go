// Package tty drives the terminal that a person has attached.
//
// The client calls Acquire and hands the file to the daemon, which calls Open.
// From then on one goroutine of the Terminal draws: it alone owns the cells and
// writes to the file, and it holds a pane's lock only while it copies changed
// rows. Show and Wake leave it a note and never wait, so a slow terminal skips
// to the newest frame. Input is decoded in the goroutine that calls Read.
package tty

import (
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/charmbracelet/colorprofile"
	uv "github.com/charmbracelet/ultraviolet"
	"golang.org/x/sys/unix"

	"cohort/session/layout"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/link"
	"cohort/vm/safetext"
)

const (
	// setUp turns wrapping off, so that a character that is wider than expected
	// cannot scroll the screen. Then come paste, focus, mouse, news of the colour
	// scheme, and both ways to tell modified keys apart.
	setUp = "\x1b[?7l\x1b[?2004h\x1b[?1004h\x1b[?1000h\x1b[?1002h\x1b[?1006h\x1b[?2031h\x1b[>4;2m\x1b[>5u"

	// askFeatures is followed by askColors, whose DA1 every terminal answers.
	askFeatures = "\x1b[?2026$p\x1b[?69$p\x1b[?u\x1b[?996n"

	maxSide       = 2000
	maxNotices    = 8
	maxNoticeText = 512 // bytes
)

// Terminal is the daemon's side of an attached terminal. Its methods may be
// called from any goroutine, but Read from only one.
type Terminal struct {
	file    *os.File
	direct  io.ReadWriter // for reading and writing file
	profile colorprofile.Profile
	name    string // $TERM
	reader  reader
	outer   outerReplies // belongs to Read

	features atomic.Uint32 // set by Read as the terminal answers
	typed    atomic.Bool   // there was input since the last frame

	wake    chan struct{}
	closing chan struct{}
	done    chan struct{}
	close   func() error
	bug     error // what ended the drawing, if it panicked; set before done is closed

	mu     sync.Mutex
	notes  notes
	title  string
	putOff []layout.PaneID // the timer will have them read
}

// notes is what waits for the drawing goroutine.
type notes struct {
	scene      *Scene
	cols, rows int // not 0 if everything must be drawn again
	bell       bool
	askColors  bool
	title      string
	clipboard  string
	notices    []string
}

// What a terminal has said of itself.
const (
	answered uint32 = 1 << iota
	hasSync
	hasSideMargins
	hasKittyKeys
)

// Open sets up the terminal f of a client with the environment env. It works on
// a copy of the descriptor, so closing f stays the caller's job.
func Open(f *os.File, env []string) (*Terminal, error) {
	file, direct, err := take(f)
	if err != nil {
		return nil, fmt.Errorf("cannot use the terminal: %w", err)
	}
	t := &Terminal{
		file: file, direct: direct, profile: profileOf(env), name: uv.Environ(env).Getenv("TERM"), reader: reader{file: input{direct, file}},
		wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	t.close = sync.OnceValue(func() error {
		close(t.closing)
		return file.Close()
	})
	if _, _, err := t.Resize(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	go t.draw()
	return t, nil
}

// take returns a copy of f, and the quickest way to read and write it that is safe.
func take(f *os.File) (*os.File, io.ReadWriter, error) {
	if own := reopen(f); own != nil {
		return own, link.Direct(own), nil
	}
	shared, err := pollable(f)
	return shared, shared, err
}

// input is the source that a terminal is.
type input struct {
	io.Reader
	file *os.File
}

func (in input) SetReadDeadline(t time.Time) error { return in.file.SetReadDeadline(t) }

// pollable returns a copy of f whose reads and writes end when it is closed.
func pollable(f *os.File) (*os.File, error) {
	var copied int
	if err := hostfs.Control(f, func(fd int) (err error) {
		copied, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	}); err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(copied, true); err != nil {
		return nil, errors.Join(err, unix.Close(copied))
	}
	return os.NewFile(uintptr(copied), "terminal"), nil
}

func profileOf(env uv.Environ) colorprofile.Profile {
	switch {
	case env.Getenv("NO_COLOR") != "": // colorprofile wants a boolean there
		return colorprofile.ASCII
	case strings.HasPrefix(env.Getenv("TERM"), "tmux") && env.Getenv("COLORTERM") == "truecolor":
		return colorprofile.TrueColor
	}
	return max(colorprofile.Env(env), colorprofile.ASCII)
}

// Profile returns the colours that the terminal has. Cells are converted to them
// as they are drawn.
func (t *Terminal) Profile() colorprofile.Profile { return t.profile }

// Close ends Read and the drawing, even if the terminal is frozen. It leaves
// the terminal's modes to the client.
func (t *Terminal) Close() error {
	err := t.close()
	<-t.done
	return errors.Join(t.bug, err)
}

// Resize returns the terminal's present size, and has the next frame drawn
// afresh at that size. Follow it with Show.
func (t *Terminal) Resize() (cols, rows int, err error) {
	var size *unix.Winsize
	if err := hostfs.Control(t.file, func(fd int) (err error) {
		size, err = unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		return err
	}); err != nil {
		return 0, 0, fmt.Errorf("cannot read the terminal's size: %w", err)
	}
	usable := Usable(image.Pt(int(size.Col), int(size.Row)))
	cols, rows = usable.X, usable.Y
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notes.cols, t.notes.rows, t.notes.askColors = cols, rows, true // The font may be another.
	return cols, rows, nil
}

// Show replaces the scene. The caller must not change what it refers to.
func (t *Terminal) Show(scene Scene) { t.note(func(n *notes) { n.scene = &scene }) }

// Wake says that the screen of a pane may have changed.
func (t *Terminal) Wake() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// WakeFor is Wake for one pane. It spares the thread that a flood would wake in vain.
func (t *Terminal) WakeFor(pane layout.PaneID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.typed.Load() || !slices.Contains(t.putOff, pane) {
		t.Wake()
	}
}

// Bell rings the terminal's bell.
func (t *Terminal) Bell() { t.note(func(n *notes) { n.bell = true }) }

// Copy puts text on the user's clipboard, if the terminal allows OSC 52.
func (t *Terminal) Copy(text string) {
	sequence := "\x1b]52;c;" + base64.StdEncoding.EncodeToString([]byte(text)) + "\a"
	t.note(func(n *notes) { n.clipboard = sequence })
}

// SetTitle sets the title of the terminal's window.
func (t *Terminal) SetTitle(title string) {
	t.note(func(n *notes) {
		if title != t.title {
			t.title, n.title = title, "\x1b]2;"+oscText(title)+"\a"
		}
	})
}

// Notify asks the terminal for a desktop notification.
func (t *Terminal) Notify(title, body string) {
	// A semicolon would start another field, or make a command of OSC 9.
	title, body = strings.ReplaceAll(oscText(title), ";", ","), strings.ReplaceAll(oscText(body), ";", ",")
	sequence := "\x1b]9;" + title + ": " + body + "\a"
	if strings.HasPrefix(t.name, "foot") || strings.HasPrefix(t.name, "rxvt") {
		sequence = "\x1b]777;notify;" + title + ";" + body + "\a"
	}
	t.note(func(n *notes) {
		if len(n.notices) < maxNotices {
			n.notices = append(n.notices, sequence)
		}
	})
}

func oscText(text string) string {
	return safetext.Line(strings.ToValidUTF8(text[:min(len(text), maxNoticeText)], ""))
}

func (t *Terminal) note(change func(*notes)) {
	t.mu.Lock()
	change(&t.notes)
	t.mu.Unlock()
	t.Wake()
}

func (t *Terminal) takeNotes() notes {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := t.notes
	t.notes, t.putOff = notes{}, t.putOff[:0]
	return taken
}

func (n *notes) appendSequences(b []byte) []byte {
	if n.bell {
		b = append(b, '\a')
	}
	if n.askColors {
		b = append(b, askColors...)
	}
	for _, notice := range n.notices {
		b = append(b, notice...)
	}
	return append(append(b, n.title...), n.clipboard...)
}

// draw is the drawing goroutine. It has no tick: its timer runs only while a
// pane's changes are put off.
func (t *Terminal) draw() {
	defer close(t.done)
	defer fault.Recover("the deck", func(bug error) { t.bug, _ = bug, t.close() })
	fault.Bug("drawing", t.name)
	c := newCompositor(t.profile, !strings.HasPrefix(t.name, "screen"))
	timer := time.NewTimer(0)
	timer.Stop()
	defer timer.Stop()
	var alarm time.Time
	out := []byte(setUp + askFeatures + askColors)
	for {
		if len(out) > 0 {
			if _, err := t.direct.Write(out); err != nil {
				_ = t.close() // ends Read; Close returns the result
				return
			}
		}
		select {
		case <-t.wake:
		case <-timer.C:
			alarm = time.Time{}
		case <-t.closing:
			return
		}
		notes := t.takeNotes()
		if notes.cols > 0 {
			c.resize(notes.cols, notes.rows)
		}
		if notes.scene != nil {
			c.show(*notes.scene)
		}
		again := c.update(time.Now(), t.typed.Swap(false))
		out = notes.appendSequences(c.flush(out[:0], t.features.Load()))
		if !again.IsZero() && !again.Equal(alarm) {
			alarm = again
			timer.Reset(time.Until(again))
		}
		t.mu.Lock()
		t.putOff = append(t.putOff, c.putOff...)
		t.mu.Unlock()
	}
}
