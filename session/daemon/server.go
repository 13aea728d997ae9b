package daemon

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cohort/session"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/sandbox"
	"cohort/session/service"
	"cohort/session/socket"
	"cohort/session/trial/audit"
	"cohort/session/wakeup"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// AttachFunc shows the deck on a client's terminal, and returns when the user
// detaches or ctx ends.
type AttachFunc func(ctx context.Context, m *session.Manager, client session.Client) error

// finalWriteWait bounds the writes to a client once the daemon is stopping.
const finalWriteWait = 5 * time.Second

type server struct {
	manager *session.Manager
	attach  AttachFunc
	render  audit.Render
	build   build
	stop    func()
	// commands counts the calls under way that run a command.
	commands atomic.Int32
}

// Serve runs the daemon until ctx ends or a client stops it. Sandboxes run on.
// It returns nil at once if this home already has a daemon.
func Serve(ctx context.Context, h home.Home, attach AttachFunc, render audit.Render) error {
	if err := h.Create(); err != nil {
		return err
	}
	self, err := thisBuild()
	if err != nil {
		return err
	}
	lock, err := becomeTheDaemon(ctx, h)
	if lock == nil {
		return err
	}
	defer lock.Close()
	limitGarbage(0)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	local, err := hosts.Local(h)
	if err != nil {
		return err
	}
	manager, err := session.Open(ctx, h, local)
	if err != nil {
		return err
	}
	if err := manager.Projects.Watch(); err != nil {
		return errors.Join(err, manager.Close())
	}
	listener, err := socket.Listen(h.Socket())
	if err != nil {
		return errors.Join(err, manager.Close())
	}
	defer os.Remove(h.Socket()) // while the lock is held
	context.AfterFunc(ctx, func() { listener.Close() })
	if err := service.NotifyReady(); err != nil {
		slog.Error("cannot tell systemd that the daemon is ready", "error", err)
	}

	s := &server{manager: manager, attach: attach, render: render, build: self, stop: func() {
		stop()
		listener.Close() // Before the reply, as the client takes whoever answers next for a new daemon.
	}}
	var calls sync.WaitGroup
	calls.Go(func() { wakeup.Watch(ctx, manager.Sandboxes.CheckClocks) })
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err == nil {
			calls.Go(func() { s.serve(ctx, conn) })
		} else if ctx.Err() == nil {
			slog.Error("cannot accept a client", "error", problem.Text(err))
			time.Sleep(retryInterval) // Descriptors may have run out; they come back.
		}
	}
	calls.Wait()
	return manager.Close()
}

// becomeTheDaemon returns the held lock, or nil if another daemon answers. A
// holder that does not answer is starting or stopping, so it is waited for.
func becomeTheDaemon(ctx context.Context, h home.Home) (*os.File, error) {
	lock, err := os.OpenFile(h.Lock(), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		if taken, err := hostfs.TryLock(lock); err != nil {
			return nil, errors.Join(err, lock.Close())
		} else if taken {
			return lock, nil
		}
		if conn, err := socket.Dial(h.Socket()); err == nil {
			return nil, errors.Join(conn.Close(), lock.Close())
		}
		select {
		case <-ctx.Done():
			return nil, lock.Close()
		case <-time.After(retryInterval):
		}
	}
}

// call is one request being served.
type call struct {
	*server
	ctx     context.Context
	files   []*os.File
	resized events.Signal
	// events holds what is yet to be written, so that a client that stops
	// reading cannot stall the work that it asked for.
	events chan Event
}

func (s *server) serve(daemon context.Context, conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(daemon, func() { _ = conn.SetDeadline(time.Now().Add(finalWriteWait)) })()
	if err := socket.CheckPeer(conn); err != nil {
		slog.Warn("refused a client", "error", problem.Text(err))
		return
	}
	files, err := socket.ReceiveFiles(conn)
	defer closeAll(files)
	if err != nil {
		return
	}
	input := bufio.NewReader(conn)
	var req request
	if line, err := input.ReadBytes('\n'); err != nil || json.Unmarshal(line, &req) != nil {
		return
	}

	ctx, cancel := context.WithCancel(daemon)
	defer cancel()
	c := &call{server: s, ctx: ctx, files: files, resized: events.NewSignal(), events: make(chan Event, 256)}
	go func() {
		defer cancel()
		c.readResizes(input)
	}()
	final := make(chan reply, 1)
	go func() { final <- c.answer(daemon, req) }()

	// A write fails only when the client is gone, which has cancelled the call.
	output := json.NewEncoder(conn)
	for {
		select {
		case event := <-c.events:
			_ = output.Encode(reply{Event: &event})
		case last := <-final:
			for range len(c.events) {
				_ = output.Encode(reply{Event: new(<-c.events)})
			}
			closeAll(files)
			_ = output.Encode(last)
			return
		}
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func (c *call) readResizes(input *bufio.Reader) {
	for {
		if _, err := input.ReadByte(); err != nil {
			return
		}
		c.resized.Fire()
	}
}

func (c *call) answer(daemon context.Context, req request) (last reply) {
	defer fault.Recover("the command "+req.Method, func(bug error) { last = reply{Wire: problem.ToWire(bug)} })
	fault.Bug("call", []byte(req.Params))
	// A client that meets a stopping daemon waits for the next in just the same way.
	if (req.Client.replaces(c.build) || daemon.Err() != nil) && !slices.Contains([]string{stopDaemon.name, status.name, makeWay.name, suspendAll.name}, req.Method) {
		return reply{Outdated: true}
	}
	handle, known := handlers[req.Method]
	if !known {
		err := problem.New("the running daemon does not know %q: it is another version of Cohort", req.Method).
			Hint("Run `cohort daemon stop`, then try again. Sandboxes run on")
		return reply{Wire: problem.ToWire(err)}
	}
	c.manager.Hosts.UseSSHAgent(req.SSHAgent)
	c.manager.Hosts.UseKubeconfig(req.Kubeconfig)
	result, err := handle(c, req.Params)
	if err == nil {
		last.Result, err = json.Marshal(result)
	}
	if err != nil && daemon.Err() != nil {
		err = problem.New("the daemon was stopped").Kind(problem.NoDaemon).Hint("Sandboxes run on. Run the command again to start a new one")
	}
	last.Wire = problem.ToWire(err)
	return last
}

// reporting returns the call's context, set to send the client the steps of
// slow work. It drops those that a slow client has no room for.
func (c *call) reporting() context.Context {
	return vm.WithProgress(c.ctx, c.step)
}

func (c *call) step(step vm.Step) {
	select {
	case c.events <- Event{Step: &step}:
	default:
	}
}

// stdio returns the files that a call which runs a command comes with. They are
// closed when it is cancelled, so that a client that reads nothing holds nothing up.
func (c *call) stdio() sandbox.Stdio {
	c.commands.Add(1)
	context.AfterFunc(c.ctx, func() {
		closeAll(c.files)
		c.commands.Add(-1)
	})
	return sandbox.Stdio{In: c.files[0], Out: c.files[1], Err: c.files[2]}
}

// emit waits until the client has room for event.
func (c *call) emit(event Event) error {
	select {
	case c.events <- event:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}
