package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/procfs"
	"cohort/vm/link"
	"cohort/vm/link/compact"
)

const (
	ringSize = 4 << 20
	// maxLead is how far a program may get ahead of the attached host. More would
	// only make Ctrl-C slower to show.
	maxLead = link.MaxBatch
	// readSize is what the kernel hands over of a terminal's output at once.
	readSize = 4 << 10

	// hangUpGrace is how long a program has to end after its terminal is hung up.
	hangUpGrace = 3 * time.Second
)

var (
	errKilled   = fmt.Errorf("%w: it was killed", link.ErrNoPTY)
	errShutdown = errors.New("the sandbox is shutting down")
	errReplaced = errors.New("the terminal was attached elsewhere")
)

// A terminal is a PTY, its program and its recent output.
type terminal struct {
	id       string
	master   *os.File
	process  *process // nil if it never started
	hostAway *atomic.Bool
	typing   sync.Mutex // keeps each input in one piece
	keyboard io.Writer  // to master

	mu         sync.Mutex
	drained    sync.Cond // the program may get further ahead
	ring       ring
	compaction compact.Schedule // of the ring
	viewer     *viewer          // nil if no host is attached
	latest     *viewer          // the last to attach, even if it has left
	answered   int64
	exit       *int  // set once all output is in the ring
	gone       error // why it was hung up, if it was
}

func startTerminal(spec link.PTY, p program, s *Services) (*terminal, error) {
	master, slave, err := s.sparePTYs.open()
	if err != nil {
		return nil, err
	}
	t := &terminal{id: spec.ID, master: master, keyboard: link.Direct(master), hostAway: &s.hostAway, ring: ring{size: ringSize}}
	t.drained.L, t.compaction.PackOne = &t.mu, t.packOne
	if err := t.resize(cmp.Or(spec.Cols, 80), cmp.Or(spec.Rows, 24)); err != nil {
		return nil, errors.Join(err, master.Close(), slave.Close())
	}
	before := s.limits.look()
	child, failure := p.startIn(s.folderOf(spec.Beside), s.children, slave)
	if failure != nil {
		t.ring.write([]byte(failure.message + "\r\n"))
		t.exit = &failure.status
		return t, errors.Join(master.Close(), slave.Close())
	}
	t.process = child
	go func() {
		<-child.exited
		stopWaiting(master)
	}()
	go func() {
		// With the slave held open, a program that closes its terminal and opens
		// it again does not look as if it had ended.
		defer slave.Close()
		t.record(s.limits, before)
	}()
	return t, nil
}

// record moves the program's output to the ring until it has ended.
func (t *terminal) record(limits *limits, before hits) {
	causes := commentator{limits: limits, isPlain: t.isPlain}
	var flood pacer
	from, buf := newOutput(t.master), make([]byte, readSize)
	for {
		n, err := from.Read(buf)
		if err != nil {
			break
		}
		t.append(causes.comment(buf[:n]))
		flood.pace(n)
	}
	_ = t.master.Close()
	<-t.process.exited
	if limits.lookSoon(); t.process.status != 0 {
		limits.believe(t.tail(), before)
		if text := limits.explainRecent(link.Limits...); text != "" {
			t.append(forTerminal("\n" + text))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.exit = &t.process.status
	t.wakeLocked()
}

func (t *terminal) tail() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ring.last(tailBytes)
}

// isPlain relies on programs that draw a whole screen taking Ctrl-C as a key, which shells do not.
func (t *terminal) isPlain() bool {
	var modes *unix.Termios
	err := control(t.master, func(fd int) (err error) {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	return err == nil && modes.Lflag&unix.ISIG != 0
}

func (t *terminal) append(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.viewer != nil && t.ring.end-t.viewer.sent >= maxLead && !t.hostAway.Load() {
		t.drained.Wait()
	}
	t.ring.write(p)
	t.compaction.Grew(len(p))
	if t.viewer != nil {
		t.sendOrBatch(t.viewer)
	}
}

func (t *terminal) packOne(packer *compact.Packer) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ring.packOne(packer)
}

func (t *terminal) wake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wakeLocked()
}

func (t *terminal) wakeLocked() {
	t.drained.Signal()
	if t.viewer != nil {
		t.viewer.changed.Signal()
	}
}

func (t *terminal) status() link.PTYStatus {
	t.mu.Lock()
	defer t.mu.Unlock()
	return link.PTYStatus{ID: t.id, End: t.ring.end, ExitStatus: t.exit}
}

// resize does nothing once the program has ended.
func (t *terminal) resize(cols, rows int) error {
	if min(cols, rows) < 1 || max(cols, rows) > 0xffff {
		return fmt.Errorf("%d×%d is not a terminal's size", cols, rows)
	}
	err := control(t.master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(cols), Row: uint16(rows)})
	})
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	return err
}

// signalResize tells the terminal's whole session, since gVisor names its foreground only to a member of that.
func (t *terminal) signalResize() {
	for _, pid := range procfs.Processes() {
		if session, err := unix.Getsid(pid); err == nil && session == t.process.pid {
			_ = unix.Kill(pid, unix.SIGWINCH) // It may have just ended.
		}
	}
}

// hangUp sends SIGHUP, and closes the terminal only if that is not enough. Closing
// sends the signal too, but bash at times fails to save its history then.
func (t *terminal) hangUp(why error) {
	t.mu.Lock()
	t.gone = why
	t.dismissViewer(why)
	t.mu.Unlock()
	if t.isRunning() {
		_ = unix.Kill(t.process.pid, unix.SIGHUP)
		_ = unix.Kill(t.process.pid, unix.SIGCONT)
		time.AfterFunc(hangUpGrace/2, func() { _ = t.master.Close() })
	}
}

// isRunning must hold before any signal: long after its exit, the program's id may
// be another's.
func (t *terminal) isRunning() bool { return t.process != nil && !t.process.hasExited() }

// kill hangs up, and after a grace kills what is left of the program and of the
// job in the foreground. Jobs that were put beyond a hang-up's reach live on.
func (t *terminal) kill() {
	foreground := t.foreground()
	if t.isRunning() {
		time.AfterFunc(hangUpGrace, func() {
			killGroup(t.process.pid)
			killGroup(foreground)
		})
	}
	t.hangUp(errKilled)
}
