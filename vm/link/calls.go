package link

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"
)

// A call is one request to the guest, on a Conn of its own.
type call struct {
	*Conn
	ctx context.Context
	// keep frees the Conn from ctx, and returns false if it is too late.
	keep func() bool
}

// begin sends a request. The call's Conn is reset when ctx is done.
func (c *Client) begin(ctx context.Context, req request) (call, error) {
	if ctx.Err() != nil {
		return call{}, context.Cause(ctx)
	}
	conn, err := c.mux.open()
	if err != nil {
		return call{}, err
	}
	k := call{conn, ctx, context.AfterFunc(ctx, func() { _ = conn.Reset() })}
	if err := writeJSON(conn, msgRequest, req); err != nil {
		k.end()
		return call{}, k.explain(err)
	}
	return k, nil
}

func (k call) end() {
	k.keep()
	_ = k.Reset()
}

// explain puts the cause in place of an error that cancelling brought about.
func (k call) explain(err error) error {
	if err != nil && k.ctx.Err() != nil {
		return context.Cause(k.ctx)
	}
	return err
}

// do makes a call that streams nothing.
func (c *Client) do(ctx context.Context, req request) (result, error) {
	return c.exchange(ctx, req, nil, nil, nil)
}

// exchange makes a call, feeds it in, and copies its output until the result.
func (c *Client) exchange(ctx context.Context, req request, in io.Reader, stdout, stderr io.Writer) (result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	k, err := c.begin(ctx, req)
	if err != nil {
		return result{}, err
	}
	defer k.end()
	if in == nil {
		_ = k.CloseWrite()
	} else {
		go feed(k.Conn, in, cancel)
	}
	res, err := readResult(k, stdout, stderr)
	return res, k.explain(err)
}

// feed copies in to conn. Only a failure to read is its to report: if the guest
// stops listening, the result says why.
func feed(conn *Conn, in io.Reader, fail func(error)) {
	if readErr, _ := relay(conn, in); readErr != nil {
		fail(readErr)
		return
	}
	_ = conn.CloseWrite()
}

// establish makes a call whose Conn lives on after the result, free of ctx.
func (c *Client) establish(ctx context.Context, req request) (*Conn, result, error) {
	k, err := c.begin(ctx, req)
	if err != nil {
		return nil, result{}, err
	}
	res, err := readResult(k, nil, nil)
	if err == nil && !k.keep() {
		err = ctx.Err()
	}
	if err != nil {
		k.end()
		return nil, result{}, k.explain(err)
	}
	return k.Conn, res, nil
}

// Setup makes the guest ready for this epoch: it sets the clock, the host name
// and the CA, and reseeds the random pool. The first one after a boot also mounts
// the disks, and nothing else but Shutdown works before it. Call it after every
// Connect; calling it again does no harm.
func (c *Client) Setup(ctx context.Context, s Setup) (Status, error) {
	res, err := c.do(ctx, request{Op: opSetup, Host: s.Hostname, CA: s.CA, Time: time.Now().UTC(), Entropy: random(64)})
	return res.Status, err
}

// StartPTY starts a program on a new terminal, which outlives the epoch. Its
// output is kept from offset 0, so nothing is missed before AttachPTY.
func (c *Client) StartPTY(ctx context.Context, p PTY) error {
	_, err := c.do(ctx, request{
		Op: opStart, ID: p.ID, Argv: convert[[]byte](p.Argv), Env: convert[[]byte](p.Env),
		Path: []byte(p.Dir), Beside: p.Beside, Cols: p.Cols, Rows: p.Rows,
	})
	return err
}

// ResizePTY sets a terminal's size. Unread input does not delay it.
func (c *Client) ResizePTY(ctx context.Context, id string, cols, rows int) error {
	_, err := c.do(ctx, request{Op: opResize, ID: id, Cols: cols, Rows: rows})
	return err
}

// KillPTY hangs a terminal up and forgets it. The guest kills whatever then fails
// to end. An unknown id is no error.
func (c *Client) KillPTY(ctx context.Context, id string) error {
	_, err := c.do(ctx, request{Op: opKill, ID: id})
	return err
}

// Exec runs a command and returns its exit status: 128 plus the signal if one
// killed it, and 127 (or 126) with a message on Stderr if it could not start.
// Cancelling ctx, or the end of the epoch, kills its process group. Children that
// it leaves behind when it exits live on, and Exec does not wait for them, nor
// for a Read of Stdin that is under way.
func (c *Client) Exec(ctx context.Context, cmd Command) (int, error) {
	req := request{Op: opExec, Argv: convert[[]byte](cmd.Argv), Env: convert[[]byte](cmd.Env), Path: []byte(cmd.Dir), Root: cmd.Root, Own: cmd.Own, Explain: cmd.Explain}
	res, err := c.exchange(ctx, req, cmd.Stdin, cmp.Or(cmd.Stdout, io.Discard), cmp.Or(cmd.Stderr, io.Discard))
	return res.Exit, err
}

// Unpack extracts a tar archive into dir, which it makes if need be, over what is
// there. The files belong to the sandbox's user, keep their modes, times and
// links, and are on disk when it returns. An archive that lacks its end is an error.
func (c *Client) Unpack(ctx context.Context, dir string, tar io.Reader) error {
	_, err := c.exchange(ctx, request{Op: opUnpack, Path: []byte(dir)}, tar, nil, nil)
	return err
}

// Pack returns a tar archive of a file or folder, whose names all begin with the
// last element of path. Read reports any failure, with fs.ErrNotExist if there is
// no such path. The guest wrote the archive: trust no name or size in it.
func (c *Client) Pack(ctx context.Context, path string) io.ReadCloser {
	k, err := c.begin(ctx, request{Op: opPack, Path: []byte(path)})
	if err != nil {
		r, w := io.Pipe()
		w.CloseWithError(err)
		return r
	}
	return archive{k, newOutputReader(k)}
}

type archive struct {
	call   call
	output *outputReader
}

func (a archive) Read(p []byte) (int, error) {
	n, err := a.output.Read(p)
	return n, a.call.explain(err)
}

func (a archive) Close() error {
	a.call.end()
	return nil
}

// Files carries one request of package files to the guest, and its answer back.
func (c *Client) Files(ctx context.Context, question io.Reader, answer io.Writer) error {
	_, err := c.exchange(ctx, request{Op: opFiles}, question, answer, nil)
	return err
}

// maxListening bounds the ports that a guest can have shown.
const maxListening = 64

// Listening returns, in order, the TCP ports on which the guest's programs listen.
func (c *Client) Listening(ctx context.Context) ([]int, error) {
	res, err := c.do(ctx, request{Op: opListening})
	ports := slices.DeleteFunc(res.Ports, func(port int) bool { return port < 1 || port > 0xffff })
	slices.Sort(ports)
	ports = slices.Compact(ports)
	return ports[:min(len(ports), maxListening)], err
}

// DialPort connects to a TCP port on the guest's loopback. ctx bounds only the dial.
func (c *Client) DialPort(ctx context.Context, port int) (*Conn, error) {
	conn, _, err := c.establish(ctx, request{Op: opDial, Port: port})
	if err != nil {
		return nil, fmt.Errorf("port %d in the sandbox: %w", port, err)
	}
	return conn, nil
}

// Sync returns once everything that the guest's programs wrote is on its disk.
func (c *Client) Sync(ctx context.Context) error {
	_, err := c.do(ctx, request{Op: opSync})
	return err
}

// ShedCache has a VM clear the memory in which it caches its disks.
func (c *Client) ShedCache(ctx context.Context) error {
	_, err := c.do(ctx, request{Op: opShedCache})
	return err
}

// PausePrograms stops the programs that run now, or lets all that it has stopped go on.
// The guest itself, Cohort's own commands and whatever starts later are not stopped.
func (c *Client) PausePrograms(ctx context.Context, pause bool) error {
	_, err := c.do(ctx, request{Op: opPause, Pause: pause})
	return err
}

// Shutdown ends the guest's programs and leaves its disk clean. The machine ends
// just after Shutdown returns: wait for that, and Close the Client.
func (c *Client) Shutdown(ctx context.Context) error {
	_, err := c.do(ctx, request{Op: opShutdown})
	return err
}
