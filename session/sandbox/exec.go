package sandbox

import (
	"context"
	"errors"
	"io"

	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// Connected returns a ready sandbox's connection, waiting out a start that is under way.
func (s *Sandboxes) Connected(ctx context.Context, name string) (conn *Conn, err error) {
	sb, err := s.Get(name)
	if err != nil {
		return nil, err
	}
	if err := sb.reachWithoutOperating(ctx); err != nil {
		return nil, err
	}
	sb.awaitGuard(ctx)
	sb.TellOfPauses(ctx)
	err = s.Events.Await(ctx, func() (bool, error) {
		if err := sb.checkAnswers(); err != nil {
			return false, err
		}
		var busy bool
		if conn, busy = sb.readyConn(); conn == nil && !busy {
			return false, sb.NotRunning()
		}
		return conn != nil && !sb.shortage.settling(), nil
	})
	return conn, err
}

// readyConn is nil unless the sandbox is ready. busy is as of the same instant.
func (sb *Sandbox) readyConn() (conn *Conn, busy bool) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.phase == PhaseReady && !sb.room.yielding {
		conn = sb.conn
	}
	return conn, sb.queue.length > 0 || sb.queue.waking && sb.phase != PhaseRemoved
}

// ReadyConn is Connected that does not wait. It is nil unless the sandbox is ready.
func (sb *Sandbox) ReadyConn() *Conn {
	conn, _ := sb.readyConn()
	return conn
}

// ClientPTY starts the ids of the PTYs that belong to a client, and not to a pane.
const ClientPTY = "client-"

// Stdio is a command's input and output.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
}

// Exec runs a command in a sandbox's /workspace and returns its exit status.
func (s *Sandboxes) Exec(ctx context.Context, name string, command []string, stdio Stdio) (int, error) {
	defer s.Use(name)()
	conn, err := s.Connected(ctx, name)
	if err != nil {
		return 0, err
	}
	if conn.Sandbox.Record().ThrowAway {
		var cancel context.CancelFunc
		ctx, cancel = conn.UnlessPaused(ctx)
		defer cancel()
	}
	conn.checkClock(ctx)
	status, err := conn.Link.Exec(ctx, link.Command{Argv: command, Env: conn.Environment(), Explain: true, Stdin: stdio.In, Stdout: stdio.Out, Stderr: stdio.Err})
	if errors.Is(err, link.ErrDown) {
		if hasEnded(conn.Machine) {
			err = endOf(conn.Machine)
		}
		return 0, problem.New("%s went away while the command ran: %w", name, err).Hint("`cohort ls` shows its state")
	}
	return status, err
}

// RunBriefly runs a command of Cohort's own, which a guest cannot drag out for long.
func (c *Conn) RunBriefly(ctx context.Context, argv []string, stdin io.Reader) (status int, output *pipe.Tail, err error) {
	ctx, cancel := c.whileRunning(ctx, answerWait)
	defer cancel()
	output = &pipe.Tail{}
	status, err = c.Link.Exec(ctx, link.Command{Argv: argv, Own: true, Stdin: stdin, Stdout: output, Stderr: output})
	return status, output, err
}

// Unpack has the guest extract the tar that pack writes.
func (c *Conn) Unpack(ctx context.Context, dir string, pack func(io.Writer) error) error {
	return pipe.Run(pack, func(archive io.Reader) error { return c.Link.Unpack(ctx, dir, archive) })
}

// Peek lets look at the sandbox's guest, in whatever phase that is. One that does not
// run is woken with no network, lease or service, and then put back.
func (op *Operation) Peek(ctx context.Context, look func(context.Context, *Conn) error) (err error) {
	sb := op.Sandbox
	switch err := sb.checkAnswers(); {
	case err != nil:
		return err
	case sb.conn != nil:
		return look(ctx, sb.conn)
	case sb.phase == PhaseLaunched, sb.record.Machine == "":
		return sb.NotRunning()
	}
	if err := op.loadSettings(ctx); err != nil { // Its leases stay lapsed.
		return err
	}
	if err := op.checkIsolation(ctx); err != nil {
		return err
	}
	if err := op.all.Parts.Mounts.Prepare(ctx, op); err != nil {
		return err
	}
	before := sb.phase
	if err := op.launch(ctx, sb.record.Machine); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, op.putBack(before)) }()
	if err := op.connectThrough(nil, nil); err != nil {
		return err
	}
	op.Step("Looking at its files")
	op.heedLaterStops()
	return op.Interruptibly(ctx, func(ctx context.Context, _ *Operation) error { return look(ctx, sb.conn) })
}

// putBack ends a machine that was only peeked at.
func (op *Operation) putBack(phase Phase) error {
	const cause = "it was only looked at"
	if phase != PhaseSuspended {
		if op.Sandbox.conn != nil {
			_ = op.shutDown(cause) // It is switched off in any case.
		}
		op.powerOff(cause)
		return nil
	}
	err := op.halt(cause)
	if err != nil {
		op.Disconnect("it could not be suspended again") // It runs on, so it must not be left without its network.
		return errors.Join(err, op.Start(op.ctx))
	}
	return nil
}
