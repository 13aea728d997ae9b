package link

import (
	"context"
	"io"
	"net"
	"time"

	"cohort/vm/problem"
)

// Guest does what the host asks. Each method but HostAway stands for the Client's
// of the same name, and many may run at once. A ctx is done when the host gives
// the request up or the epoch ends.
type Guest interface {
	Setup(Setup) (Status, error)
	StartPTY(PTY) error
	// AttachPTY calls host.Begin, writes output to host until the program has
	// ended, and returns its exit status.
	AttachPTY(ctx context.Context, id string, from int64, host *Viewer) (int, error)
	ResizePTY(id string, cols, rows int) error
	KillPTY(id string)
	Exec(ctx context.Context, cmd Command) (int, error)
	Unpack(dir string, tar io.Reader) error
	Pack(path string, tar io.Writer) error
	DialPort(ctx context.Context, port int) (*net.TCPConn, error)
	Files(ctx context.Context, question io.Reader, answer io.Writer) error
	Listening() []int
	AwaitLimits(ctx context.Context) []Limit
	// StepClock stands for the second half of CorrectClock.
	StepClock(by time.Duration) error
	Sync() error
	ShedCache()
	PausePrograms(pause bool)
	// Shutdown does all but end the machine. halt does that, once the host knows.
	Shutdown() (halt func(), err error)
	// HostAway says whether the host has been unreachable for longer than a redial
	// takes. Programs should not wait for it meanwhile. It must not block.
	HostAway(bool)
}

// haltWithin is how long the host has to take in that the guest has shut down.
const haltWithin = 2 * time.Second

func (s *Server) handle(conn *Conn) {
	req, err := readRequest(conn, maxHostMessage)
	if err == nil && req.Op == opAttach {
		s.attach(conn, req)
		return
	}
	defer conn.Close()
	switch {
	case err != nil:
		_ = answer(conn, result{}, err)
	case req.Op == opDial:
		tcp, err := s.guest.DialPort(conn.ctx, req.Port)
		_ = answer(conn, result{}, err)
		if err == nil {
			Splice(tcp, conn)
		}
	case req.Op == opShutdown:
		halt, err := s.guest.Shutdown()
		_ = conn.SetWriteDeadline(time.Now().Add(haltWithin))
		_ = answer(conn, result{}, err)
		select {
		case <-conn.ctx.Done():
		case <-time.After(haltWithin):
		}
		halt()
	default:
		res, err := s.perform(conn, req)
		_ = answer(conn, res, err)
	}
}

func answer(conn *Conn, res result, err error) error {
	if err != nil {
		res = failure(err)
	}
	return writeJSON(conn, msgResult, res)
}

// perform does the operations that end with their result.
func (s *Server) perform(conn *Conn, req request) (res result, err error) {
	argv, env, path := convert[string](req.Argv), convert[string](req.Env), string(req.Path)
	stdout := &chunkWriter{to: conn, kind: msgStdout}
	switch req.Op {
	case opSetup:
		res.Status, err = s.guest.Setup(Setup{Hostname: req.Host, CA: req.CA, Time: req.Time, Entropy: req.Entropy})
	case opStart:
		err = s.guest.StartPTY(PTY{ID: req.ID, Argv: argv, Env: env, Dir: path, Beside: req.Beside, Cols: req.Cols, Rows: req.Rows})
	case opResize:
		err = s.guest.ResizePTY(req.ID, req.Cols, req.Rows)
	case opKill:
		s.guest.KillPTY(req.ID)
	case opExec:
		res.Exit, err = s.guest.Exec(conn.ctx, Command{
			Argv: argv, Env: env, Dir: path, Root: req.Root, Own: req.Own, Explain: req.Explain,
			Stdin: conn, Stdout: stdout, Stderr: &chunkWriter{to: conn, kind: msgStderr},
		})
	case opUnpack:
		err = s.guest.Unpack(path, conn)
	case opPack:
		err = s.guest.Pack(path, stdout)
	case opFiles:
		err = s.guest.Files(conn.ctx, conn, stdout)
	case opListening:
		res.Ports = s.guest.Listening()
	case opLimits:
		res.Limits = s.guest.AwaitLimits(conn.ctx)
	case opClock:
		if req.Offset != 0 {
			err = s.guest.StepClock(time.Duration(req.Offset))
		}
		res.Time = time.Now().UTC()
	case opPause:
		s.guest.PausePrograms(req.Pause)
	case opShedCache:
		s.guest.ShedCache()
	case opSync:
		err = s.guest.Sync()
	default:
		err = problem.New("%w to %s", ErrTooOld, req.Op).Hint("Stop the sandbox and start it again")
	}
	return res, err
}
