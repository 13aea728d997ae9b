// Package shell shows one program of a sandbox on a terminal, with no deck. It runs in the
// client, and follows the program from one connection and one daemon to the next. Beside
// the caller's, one goroutine follows the terminal's size and one carries each call's input.
package shell

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"cohort/session/daemon"
	"cohort/session/shell"
	"cohort/ui/tty"
	"cohort/vm/problem"
)

const (
	// While a program is out of reach, it is asked for every retryPeriod. The user is told after
	// quietWait, by when a daemon that was replaced is back. From then on it is asked for that often.
	retryPeriod = 250 * time.Millisecond
	quietWait   = 2 * time.Second
)

// hangUpKeys are ssh's, as Ctrl-C goes to the sandbox.
var hangUpKeys = [...]string{"enter", "~", "."}

// Terminal is the user's, in raw mode.
type Terminal struct {
	In  io.Reader
	Out io.Writer
	Env []string
	// Size returns the columns and rows, and Resized fires when they have changed.
	Size    func() image.Point
	Resized <-chan struct{}
}

// Run runs a command in a sandbox, or the user's shell if it is empty, and returns
// its exit status. The program is hung up when ctx ends, the terminal is gone, or at hangUpKeys.
func Run(ctx context.Context, client daemon.Client, sandbox string, command []string, t Terminal) (status int, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	f := &follower{client: client, input: make(chan input, 1024), hangUp: cancel}
	f.request = shell.Request{Sandbox: sandbox, ID: rand.Text(), Start: true, Command: command}
	size := tty.Usable(t.Size())
	f.size.Store(&size)
	send := func(next input) {
		select {
		case f.input <- next:
		case <-ctx.Done():
		}
	}
	var lastKeys [len(hangUpKeys)]string
	f.screen = tty.NewInline(t.In, t.Out, t.Env, size.X, size.Y, func(keys []byte, name string) {
		if name != "" {
			if lastKeys = [...]string{lastKeys[1], lastKeys[2], name}; lastKeys == hangUpKeys {
				cancel(errors.New("hung up"))
			}
		}
		send(input{shell.Input{Keys: keys}, name})
	})
	var resizing sync.WaitGroup
	resizing.Go(func() {
		for {
			select {
			case <-t.Resized:
				size := tty.Usable(t.Size())
				f.size.Store(&size)
				f.screen.Resize(size.X, size.Y, func() { send(input{Input: shell.Input{Cols: size.X, Rows: size.Y}}) })
			case <-ctx.Done():
				return
			}
		}
	})
	status, err = f.follow(ctx)
	cancel(nil)
	resizing.Wait()
	_ = f.screen.Close() // Nobody is left to tell that the terminal has gone.
	return status, err
}

type input struct {
	shell.Input
	key string // as tty.Send names it
}

type follower struct {
	client  daemon.Client
	request shell.Request
	screen  *tty.Inline
	input   chan input
	unsent  input // taken from input while the program was out of reach
	size    atomic.Pointer[image.Point]
	hangUp  context.CancelCauseFunc
}

func (f *follower) follow(ctx context.Context) (int, error) {
	var lost time.Time
	var told bool
	for {
		outcome, attached, err := f.attach(ctx)
		if attached {
			lost, told = time.Now(), false
		}
		switch {
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case err != nil && (f.request.Start && !attached || !errors.Is(err, problem.NoDaemon)):
			return 0, err
		case outcome.ExitStatus != nil:
			return *outcome.ExitStatus, nil
		}
		f.request.Start = false
		if !told && !attached && time.Since(lost) > quietWait {
			what := "Cohort's daemon is not running. Enter starts it"
			if outcome.Suspended {
				what = f.request.Sandbox + " is suspended. Enter resumes it"
			}
			_, _ = fmt.Fprintf(f.screen, "\x18\r\n\x1b[0;2m[%s]\x1b[0m\r\n", what)
			told = true
		}
		if err := f.wait(ctx, told); err != nil {
			return 0, err
		}
	}
}

// wait pauses between two tries. Keys wait too, until the user has been told that nothing gets them.
// From then on a key has one more try, since the program may have just come back.
func (f *follower) wait(ctx context.Context, told bool) error {
	key := f.unsent.key
	if f.unsent = (input{}); key == "enter" {
		_, err := daemon.EnsureRunning.Call(ctx, f.client, f.request.Sandbox)
		return err
	}
	keys, pause := (<-chan input)(nil), retryPeriod
	if told {
		keys, pause = f.input, quietWait
	}
	select {
	case f.unsent = <-keys:
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return nil
}

// attach makes one call to the daemon.
func (f *follower) attach(ctx context.Context) (outcome shell.Outcome, attached bool, err error) {
	if !f.request.Start { // A daemon that the user has stopped stays so.
		if _, err := f.client.Status(ctx); err != nil {
			return outcome, false, problem.New("%w", err).Kind(problem.NoDaemon)
		}
	}
	size := f.size.Load()
	f.request.Cols, f.request.Rows = size.X, size.Y
	stdin, feed := io.Pipe()
	calling, done := context.WithCancel(ctx)
	context.AfterFunc(calling, func() { feed.Close() })
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer done()
	show := func(output io.Reader) error {
		if binary.Read(output, binary.BigEndian, &f.request.Offset) != nil {
			return nil //nolint:nilerr // The call says why.
		}
		attached = true
		feeding.Go(func() { f.feed(calling, feed) })
		n, err := io.Copy(f.screen, output)
		if f.request.Offset += n; err != nil {
			f.hangUp(err)
		}
		return err
	}
	outcome, err = daemon.Shell.CallWithStreams(ctx, f.client, f.request, daemon.Streams{In: stdin, Out: show, Err: daemon.CopyTo(io.Discard)})
	return outcome, attached, err
}

func (f *follower) feed(ctx context.Context, to io.Writer) {
	for lines := json.NewEncoder(to); ; {
		_ = lines.Encode(f.unsent.Input) // It fails only once ctx has ended.
		f.unsent = input{}
		select {
		case f.unsent = <-f.input:
		case <-ctx.Done():
			return
		}
	}
}
