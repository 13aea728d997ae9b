package peers

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"

	"cohort/session/term"
	"cohort/test/rig"
)

const cols, rows = 200, 50

// terminal is the outer terminal that a client runs in. It reads at once and
// answers queries, as a fast real one does.
type terminal struct {
	b       *testing.B
	pty     *os.File
	client  *exec.Cmd
	changed chan struct{}

	mu       sync.Mutex
	screen   *term.Screen
	received int
	lastRead time.Time
}

func attach(b *testing.B, client *exec.Cmd) *terminal {
	t := &terminal{b: b, client: client, changed: make(chan struct{}, 1), screen: term.New(cols, rows, 0)}
	client.Env = append(client.Env, "COLORTERM=truecolor")
	var err error
	t.pty, err = pty.StartWithSize(client, &pty.Winsize{Cols: cols, Rows: rows})
	rig.Must(b, err)
	go t.read()
	b.Cleanup(t.close)
	return t
}

func (t *terminal) read() {
	buffer := make([]byte, 64<<10)
	for {
		n, err := t.pty.Read(buffer)
		if err != nil {
			return
		}
		t.mu.Lock()
		t.lastRead = time.Now()
		t.received += n
		_, _ = t.screen.Write(buffer[:n])
		_, _ = t.pty.Write(t.screen.TakeReplies())
		t.mu.Unlock()
		select {
		case t.changed <- struct{}{}:
		default:
		}
	}
}

// close may be called twice.
func (t *terminal) close() {
	_ = t.client.Process.Kill()
	_ = t.client.Wait()
	t.pty.Close()
}

func (t *terminal) send(text string) {
	_, err := t.pty.WriteString(text)
	rig.Must(t.b, err)
}

// wait returns when the bytes arrived that put text on the screen so many times.
func (t *terminal) wait(text string, times int) time.Time {
	deadline := time.After(rig.Patience)
	for {
		t.mu.Lock()
		screen, arrived := t.screen.Capture(false), t.lastRead
		t.mu.Unlock()
		if strings.Count(screen, text) >= times {
			return arrived
		}
		select {
		case <-t.changed:
		case <-deadline:
			t.b.Fatalf("waited for %d of %q, but the screen shows:\n%s", times, text, screen)
		}
	}
}

// run has the focused pane's shell run a command, and waits for its end.
func (t *terminal) run(command string) {
	mark := time.Now().UnixNano()
	t.send(fmt.Sprintf("%s; echo; echo end$((%d))\r", command, mark))
	t.wait(fmt.Sprint("end", mark), 1)
}

func (t *terminal) bytesReceived() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.received
}
