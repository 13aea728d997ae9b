package simulated

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"cohort/session/events"
	"cohort/vm/link"
	"cohort/vm/link/files"
)

// A guest has real files and terminals that echo. Each command succeeds, and prints nothing.
type guest struct {
	backend   *backend
	workspace string
	halt      func()

	mu        sync.Mutex
	greeted   bool
	roots     []byte
	env       []string // of its latest terminal
	terminals map[string]*terminal
}

type terminal struct {
	output []byte
	grew   events.Signal // wakes the latest viewer
	typed  bool
}

func (t *terminal) write(output []byte) {
	t.output = append(t.output, output...)
	t.grew.Fire()
}

func (g *guest) locked(use func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	use()
}

func (g *guest) Setup(setup link.Setup) (status link.Status, _ error) {
	g.locked(func() {
		g.roots = setup.CA
		status.FreshBoot, g.greeted = !g.greeted, true
		for id, t := range g.terminals {
			status.PTYs = append(status.PTYs, link.PTYStatus{ID: id, End: int64(len(t.output))})
		}
	})
	return status, nil
}

func (g *guest) StartPTY(pty link.PTY) error {
	g.locked(func() { g.terminals[pty.ID], g.env = &terminal{output: slices.Clip(g.backend.greeting)}, pty.Env })
	return nil
}

func (g *guest) AttachPTY(ctx context.Context, id string, from int64, host *link.Viewer) (int, error) {
	var t *terminal
	grew := events.NewSignal()
	if g.locked(func() { t = g.terminals[id] }); t == nil {
		return 0, errors.New("there is no such terminal")
	}
	g.locked(func() { t.grew = grew })
	g.backend.attached.Add(1)
	defer g.backend.attached.Add(-1)
	err := host.Begin(from, 0, func(input link.Input) {
		const eraseLine = "\x15"
		g.locked(func() {
			t.typed = true
			t.write(bytes.ReplaceAll(input.Bytes, []byte(eraseLine), []byte("\r\x1b[K")))
		})
	})
	for err == nil {
		var unsent []byte
		g.locked(func() { unsent = t.output[from:] })
		from += int64(len(unsent))
		if _, err = host.Write(unsent); err == nil {
			select {
			case <-grew:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
	return 0, err
}

func (g *guest) KillPTY(id string) { g.locked(func() { delete(g.terminals, id) }) }

func (g *guest) Unpack(dir string, archive io.Reader) error {
	if dir != "." {
		_, err := io.Copy(io.Discard, archive)
		return err
	}
	tar := exec.Command("tar", "-x", "-C", g.workspace)
	tar.Stdin = archive
	return tar.Run()
}

// Files keeps no server between requests, as a thousand would use up this user's inotify instances.
func (g *guest) Files(ctx context.Context, question io.Reader, answer io.Writer) error {
	server := files.NewServer(g.workspace)
	defer server.Close()
	return server.Serve(ctx, question, answer, os.Getuid(), os.Getgid())
}

func (*guest) AwaitLimits(ctx context.Context) []link.Limit {
	<-ctx.Done()
	return nil
}

func (g *guest) Shutdown() (func(), error)                         { return g.halt, nil }
func (*guest) Exec(context.Context, link.Command) (int, error)     { return 0, nil }
func (*guest) Pack(string, io.Writer) error                        { return errors.ErrUnsupported }
func (*guest) DialPort(context.Context, int) (*net.TCPConn, error) { return nil, errors.ErrUnsupported }
func (*guest) ResizePTY(string, int, int) error                    { return nil }
func (*guest) StepClock(time.Duration) error                       { return nil }
func (*guest) Sync() error                                         { return nil }
func (*guest) Listening() []int                                    { return nil }
func (*guest) PausePrograms(bool)                                  {}
func (*guest) ShedCache()                                          {}
func (*guest) HostAway(bool)                                       {}
