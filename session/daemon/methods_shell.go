package daemon

import (
	"context"
	"errors"
	"os"

	"cohort/session/sandbox"
	"cohort/session/shell"
	"cohort/vm"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// What `cohort shell` and ssh ask for. Both come with stdin, stdout and stderr.
var (
	Shell = define("shell", func(c *call, in shell.Request) (shell.Outcome, error) {
		return c.manager.Shells.Follow(c.reporting(), in, c.files[0], c.files[1])
	})
	// ExecUnrecorded is Exec for an editor or a copy of files, which a replay must not run again.
	ExecUnrecorded = define("exec-unrecorded", func(c *call, in ExecRequest) (int, error) {
		return c.manager.Sandboxes.Exec(c.reporting(), in.Sandbox, in.Command, c.stdio())
	})
)

// EnsureRunning starts a sandbox unless it runs. One whose set-up fails is where
// a shell is needed most, so that is only a warning.
var EnsureRunning = action("ensure-running", func(c *call, name string) error {
	sb, err := c.manager.Sandboxes.Get(name)
	if err != nil || sb.ReadyConn() != nil {
		return err
	}
	if err = c.manager.Sandboxes.Resume(c.reporting(), name); errors.Is(err, sandbox.ErrSetUp) {
		c.step(vm.Step{Text: problem.Text(err), Warning: true})
		return nil
	}
	return err
})

// Port is one on a sandbox's loopback.
type Port struct {
	Sandbox string
	Number  int
}

// dial comes with a socket, on which it writes one byte once it is connected.
var dial = action("dial", func(c *call, port Port) error {
	defer c.manager.Sandboxes.Use(port.Sandbox)()
	conn, err := c.manager.Sandboxes.Connected(c.ctx, port.Sandbox)
	if err != nil {
		return err
	}
	guest, err := conn.Link.DialPort(c.ctx, port.Number)
	if err != nil {
		return err
	}
	defer guest.Close()
	client, err := pipe.TakeSocket(c.files[0])
	if err != nil {
		return err
	}
	defer context.AfterFunc(c.ctx, func() { _, _ = guest.Reset(), client.Close() })()
	_, _ = client.Write([]byte{0}) // Join fails too.
	return pipe.Join(client, guest)
})

// Relay connects to a port, and then relays between it and what accept returns, to the end.
func (c Client) Relay(ctx context.Context, port Port, accept func() (pipe.Duplex, error)) error {
	ours, theirs, err := pipe.Socket()
	if err != nil {
		return err
	}
	defer ours.Close()
	c.Files = []*os.File{theirs}
	ended := make(chan error, 1)
	go func() {
		defer theirs.Close()
		_, err := dial.Call(ctx, c, port)
		ended <- err
	}()
	if _, err := ours.Read(make([]byte, 1)); err != nil {
		return <-ended
	}
	other, err := accept()
	if err == nil {
		err = pipe.Join(other, ours)
	}
	if err != nil {
		return err
	}
	return <-ended // The daemon may have more to send on.
}
