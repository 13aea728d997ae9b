// Package shell is the terminals that belong to one client and not to the deck: those of
// `cohort shell`, `exec -t` and ssh. The client has the screen, so only bytes pass here, and
// nothing is stored. A goroutine for each carries its input, and one for each connection
// ends the terminals that no client has come back for.
package shell

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"cohort/session/sandbox"
	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// returnWait is how long a terminal waits for its client on a new connection.
const returnWait = 30 * time.Second

// Request starts a terminal, or takes one up again.
type Request struct {
	Sandbox string
	// ID is the client's choice, and must be unique.
	ID string
	// Start is set the first time. An empty Command is the user's shell.
	Start      bool
	Command    []string
	Cols, Rows int
	// Offset is how much of the output the client has had.
	Offset int64
}

// Input is keys, or a new size. The client sends one for each line, as JSON.
type Input struct {
	Keys       []byte `json:",omitempty"`
	Cols, Rows int    `json:",omitzero"`
}

// Outcome is how Follow ended. Without an ExitStatus the program runs on, and the client may ask again.
type Outcome struct {
	ExitStatus *int
	Suspended  bool
}

// Shells serves one session.
type Shells struct {
	Sandboxes *sandbox.Sandboxes

	claimed sandbox.ConnSlot[*sync.Map] // the PTYs that have a client
}

// Attach is the sandbox.Service that ends the terminals whose clients have gone, or are another sandbox's.
func (s *Shells) Attach(_ context.Context, op *sandbox.Operation) error {
	conn := op.Sandbox.Conn()
	for pty := range conn.Written {
		if strings.HasPrefix(pty, sandbox.ClientPTY) {
			conn.Go(func() {
				if vm.Sleep(conn.Context(), returnWait) == nil && s.claim(conn, pty) {
					_ = conn.Link.KillPTY(conn.Context(), pty) // The next connection tries again.
				}
			})
		}
	}
	return nil
}

// claim reports whether nobody had the PTY yet.
func (s *Shells) claim(conn *sandbox.Conn, pty string) bool {
	_, taken := s.claimed.GetOrSet(conn, &sync.Map{}).LoadOrStore(pty, true)
	return !taken
}

// Follow writes where the output really starts, as 8 bytes, and then the output. The end of
// input hangs the terminal up. ctx bounds only the start, since it also ends with the
// daemon, which a terminal outlasts.
func (s *Shells) Follow(ctx context.Context, r Request, input io.Reader, output io.WriteCloser) (Outcome, error) {
	defer s.Sandboxes.Use(r.Sandbox)()
	conn, err := s.Sandboxes.Connected(ctx, r.Sandbox)
	if sb, _ := s.Sandboxes.Get(r.Sandbox); err != nil && !r.Start && sb != nil && sb.Phase() == sandbox.PhaseSuspended {
		return Outcome{Suspended: true}, nil
	} else if err != nil {
		return Outcome{}, err
	}
	ctx, pty := conn.Context(), sandbox.ClientPTY+r.ID
	s.claim(conn, pty)
	if r.Start {
		conn.Active.Fire()
		if err := conn.Link.StartPTY(ctx, link.PTY{ID: pty, Argv: r.Command, Env: conn.Environment(), Cols: r.Cols, Rows: r.Rows}); err != nil {
			return Outcome{}, err
		}
	}
	status, err := relay(conn, pty, r, input, output)
	switch {
	case err != nil && (ctx.Err() != nil || errors.Is(err, link.ErrDown)):
		return Outcome{}, nil
	case errors.Is(err, link.ErrNoPTY):
		return Outcome{}, problem.New("the program is gone: %s was started again or restored", r.Sandbox).Hint("Run the command again")
	}
	_ = conn.Link.KillPTY(ctx, pty) // If this fails, the next connection finds it.
	return Outcome{ExitStatus: &status}, err
}

func relay(conn *sandbox.Conn, pty string, r Request, input io.Reader, output io.WriteCloser) (status int, err error) {
	ctx := conn.Context()
	attachment, err := conn.Link.AttachPTY(ctx, pty, r.Offset)
	if err != nil {
		return 0, err
	}
	end := func() { attachment.Close(); output.Close() }
	defer attachment.Close()
	defer context.AfterFunc(ctx, end)()
	go func() { // It ends when the caller closes input.
		defer end()
		lines := json.NewDecoder(input)
		for next := (Input{Cols: r.Cols, Rows: r.Rows}); ; {
			if next.Cols > 0 {
				_ = conn.Link.ResizePTY(ctx, pty, next.Cols, next.Rows) // Reading the output reports a PTY that is gone.
			} else if len(next.Keys) > 0 {
				_ = attachment.Input(next.Keys) // What the program leaves unread is dropped, as on any terminal.
			}
			if next = (Input{}); lines.Decode(&next) != nil {
				return
			}
		}
	}()
	if err := binary.Write(output, binary.BigEndian, attachment.Offset); err != nil {
		return 0, err
	}
	if _, err := io.Copy(io.MultiWriter(conn.Printed, conn.Active, output), attachment); err != nil {
		return 0, err
	}
	return attachment.ExitStatus(), nil
}
