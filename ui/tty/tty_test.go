package tty

import (
	"bufio"
	"fmt"
	"image"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	xterm "golang.org/x/term"

	"cohort/session/term"
	"cohort/vm/hostfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// window is a real PTY with a Screen as the terminal behind it. It reads only
// in await, so it is frozen at other times.
type window struct {
	*term.Screen
	t           *testing.T
	master, tty *os.File
	events      []term.Event
}

func newWindow(t *testing.T) *window {
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	if err := pty.Setsize(master, &pty.Winsize{Cols: 80, Rows: 24}); err != nil {
		t.Fatal(err)
	}
	w := &window{Screen: term.New(80, 24, 0), t: t, master: must(pollable(master)), tty: tty}
	t.Cleanup(func() { w.master.Close(); tty.Close() })
	return w
}

func (w *window) attach() (terminal *Terminal, restore func()) {
	restore = must(Acquire(w.tty))
	terminal = must(Open(w.tty, []string{"TERM=xterm-256color", "COLORTERM=truecolor"}))
	w.t.Cleanup(func() { terminal.Close() })
	return terminal, restore
}

func (w *window) await(what string, done func() bool) {
	w.t.Helper()
	buf := make([]byte, 4096)
	_ = w.master.SetDeadline(time.Now().Add(time.Minute))
	for !done() {
		n, err := w.master.Read(buf)
		if err != nil {
			w.t.Fatalf("waiting for %s: %v\n%s", what, err, w.Capture(false))
		}
		feed(w.Screen, string(buf[:n]))
		w.events = append(w.events, w.TakeEvents()...)
		must(w.master.Write(w.TakeReplies()))
	}
}

func (w *window) awaitText(text string) {
	w.t.Helper()
	w.await(text, func() bool { return strings.Contains(w.Capture(false), text) })
}

// run plays the terminal until work, which waits for its replies, has returned.
func (w *window) run(work func()) {
	w.t.Helper()
	go func() {
		work()
		must(w.tty.WriteString("\a"))
	}()
	w.await("the end of the work", func() bool { return slices.Contains(w.events, term.Event{Kind: term.Bell}) })
}

// livePane shows a pane that print writes to, as the session does.
func livePane(terminal *Terminal) (print func(string)) {
	var mu sync.Mutex
	s := term.New(80, 24, 0)
	terminal.Show(Scene{Layers: []Layer{{Area: image.Rect(0, 0, 80, 24), Focused: true, Screen: func(read func(*term.Screen)) {
		mu.Lock()
		defer mu.Unlock()
		read(s)
	}}}})
	return func(output string) {
		mu.Lock()
		defer mu.Unlock()
		feed(s, output)
		terminal.WakeFor(0)
	}
}

// freeze leaves the drawing goroutine blocked in a write.
func (w *window) freeze(terminal *Terminal) {
	terminal.note(func(n *notes) { // Both must be in one write.
		n.title, n.clipboard = "\x1b]2;freezing\a", "\x1b]52;c;"+strings.Repeat("eHh4", 170<<10)+"\a"
	})
	w.await("the start of the copy", func() bool { return w.Title() == "freezing" })
}

func TestRestoreUndoesEverything(t *testing.T) {
	w := newWindow(t)
	settings := func() (state string) {
		_ = hostfs.Control(w.tty, func(fd int) error {
			state = fmt.Sprint(must(unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)), *must(xterm.GetState(fd)))
			return nil
		})
		for _, mode := range []int{7, 25, 69, 1000, 1002, 1003, 1004, 1006, 1049, 2004, 2026, 2031} {
			feed(w.Screen, fmt.Sprintf("\x1b[?%d$p", mode))
		}
		feed(w.Screen, "\x1b[?u\x1b[?4m\x1bP$qm\x1b\\\x1bP$qr\x1b\\")
		return fmt.Sprintf("%s %q %v %q %q", state, w.TakeReplies(), w.Cursor(), w.Title(), w.Capture(false))
	}
	w.tty.Fd() // a shell's terminal blocks
	feed(w.Screen, "\x1b]2;shell\a$ cohort\r\n")
	before := settings()

	terminal, restore := w.attach()
	terminal.SetTitle("deck")
	livePane(terminal)("\x1b[?1003h\x1b[>3u\x1b[5 q\x1b]12;#ff0000\a\x1b[31mhello")
	w.awaitText("hello")
	w.await("the pane's modes", func() bool { return w.WantsMotion() && w.WantsReleases() && w.Cursor().Shape == 5 })
	equal(t, "close", terminal.Close(), nil)
	must(w.tty.WriteString(beginSync + hideCursor + "\x1b[2;5r\x1b]8;;https://cut.sh")) // as if killed there
	w.run(restore)
	equal(t, "settings", settings(), before)
}

func TestTheShellGetsOnlyWhatCameAfterTheDeck(t *testing.T) {
	w := newWindow(t)
	restore := must(Acquire(w.tty))
	must(w.tty.WriteString(askColors + askFeatures)) // answered only once restore has begun
	must(w.master.WriteString("\x1b[<35;7;3M" + "\x1b[100;1:3u" + "meant for a pane\r"))
	w.run(restore)
	must(w.master.WriteString("ls\r"))
	equal(t, "the shell's first line", must(bufio.NewReader(w.tty).ReadString('\n')), "ls\n")
}

func TestASilentTerminalIsRestored(t *testing.T) {
	w := newWindow(t)
	must(Acquire(w.tty))()
	must(w.master.WriteString("ls\r"))
	w.awaitText("ls") // Only a cooked terminal echoes.
}

func TestAcquireNeedsATerminal(t *testing.T) {
	file := must(os.Open(os.DevNull))
	defer file.Close()
	if _, err := Acquire(file); err == nil {
		t.Error("Acquire took /dev/null")
	}
	if _, err := Open(file, nil); err == nil {
		t.Error("Open took /dev/null")
	}
}

func TestRepliesAreNotKeys(t *testing.T) {
	w := newWindow(t)
	terminal, _ := w.attach()
	livePane(terminal)("ready")
	w.awaitText("ready")
	must(w.master.WriteString("\x1b[A"))
	outer := must(terminal.Read()).(term.Outer)
	equal(t, "colours", []term.Color{outer.Foreground, outer.Background, outer.BasicColors[9]}, []term.Color{term.RGB(0xe5, 0xe5, 0xe5), term.RGB(0, 0, 0), term.RGB(0xff, 0, 0)})
	equal(t, "scheme and cell", fmt.Sprint(outer.Scheme, outer.CellPixels), "1 (8,16)")
	equal(t, "key", fmt.Sprint(must(terminal.Read())), "up")
	equal(t, "features", terminal.features.Load(), answered|hasSync|hasSideMargins|hasKittyKeys)
}

func TestAFrameThatNeverEndsShows(t *testing.T) {
	w := newWindow(t)
	terminal, _ := w.attach()
	livePane(terminal)("\x1b[?2026hunfinished")
	w.awaitText("unfinished")
}

func TestTheEndOfEachBurstShows(t *testing.T) {
	w := newWindow(t)
	terminal, _ := w.attach()
	print := livePane(terminal)
	for burst := range 20 {
		for line := range 200 {
			print(fmt.Sprintf("\r%d.%d;", burst, line))
			runtime.Gosched()
		}
		w.awaitText(fmt.Sprint(burst, ".199;"))
	}
}

func TestAFrozenTerminalStallsNothing(t *testing.T) {
	w := newWindow(t)
	terminal, _ := w.attach()
	print := livePane(terminal)
	w.freeze(terminal)
	for i := range 1000 {
		print(fmt.Sprintf("\rframe %d.", i))
		terminal.Bell()
	}
	w.await("a frame", func() bool { return strings.Contains(w.Capture(false), ".") })
	equal(t, "the first frame after the thaw", strings.TrimSpace(w.Capture(false)), "frame 999.")
}

func TestCloseEndsABlockedReadAndWrite(t *testing.T) {
	w := newWindow(t)
	terminal, _ := w.attach()
	w.freeze(terminal)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for _, err := terminal.Read(); err == nil; _, err = terminal.Read() {
		}
	}()
	equal(t, "close", terminal.Close(), nil)
	<-ended
}

func TestMessagesStayText(t *testing.T) {
	w := newWindow(t)
	terminal, _ := w.attach()
	const hostile = "a\a\x1b]52;c;aGk=\a"
	terminal.Notify("4;1", hostile)
	terminal.Copy(hostile)
	terminal.SetTitle(hostile)
	w.await("all three", func() bool { return len(w.events) >= 2 && w.Title() != "" })
	equal(t, "events", w.events, []term.Event{
		{Kind: term.Notification, Text: "4,1: a\ufffd\ufffd]52,c,aGk=\ufffd"}, {Kind: term.Clipboard, Text: hostile},
	})
	equal(t, "title", w.Title(), "a\ufffd\ufffd]52;c;aGk=\ufffd")
}
