package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/socket"
	"cohort/vm/problem"
)

// ErrNotRunning is returned by the calls that do not start a daemon.
var ErrNotRunning = errors.New("the daemon is not running")

var errOutdated = problem.New("the running daemon is another build of Cohort").Hint("Run `cohort daemon stop`, then try again")

// Client calls one home's daemon, starting it when there is none.
type Client struct {
	Home home.Home
	// OnEvent, if set, hears what a call reports while it runs.
	OnEvent func(Event)
	// Files go to the daemon with each call.
	Files []*os.File
	// Resized tells the daemon to read the size of the terminal in Files again.
	Resized <-chan os.Signal
}

// Call runs the method in the daemon. When ctx ends, the daemon is told to give
// up, and Call returns once it has cleaned up.
func (m Method[In, Out]) Call(ctx context.Context, c Client, in In) (out Out, err error) {
	const tries = 3
	for range tries {
		if out, err = m.call(ctx, c, in, c.connect); errors.Is(err, errOutdated) {
			if err := c.takeOver(ctx); err != nil {
				return out, err
			}
		} else if !c.requestWasUnread(err) {
			break
		}
	}
	return out, err
}

func (m Method[In, Out]) call(ctx context.Context, c Client, in In, connect func(context.Context) (*net.UnixConn, error)) (out Out, err error) {
	req := request{Method: m.name, SSHAgent: os.Getenv("SSH_AUTH_SOCK"), Kubeconfig: hosts.Kubeconfig()}
	if req.Params, err = json.Marshal(in); err != nil {
		return out, err
	}
	if req.Client, err = thisBuild(); err != nil {
		return out, err
	}
	conn, err := connect(ctx)
	if err != nil {
		return out, err
	}
	defer conn.Close()
	last, err := c.exchange(ctx, conn, req)
	switch {
	case err != nil:
		return out, problem.New("lost the daemon: %w", err).Kind(problem.NoDaemon).Hint("Sandboxes run on. Run the command again to start a new one. Its log is %s", c.Home.Log())
	case last.Outdated:
		return out, errOutdated
	case last.Err() != nil:
		return out, last.Err()
	}
	return out, json.Unmarshal(last.Result, &out)
}

func (c Client) exchange(ctx context.Context, conn *net.UnixConn, req request) (reply, error) {
	if err := socket.SendFiles(conn, c.Files); err != nil {
		return reply{}, err
	}
	if err := json.NewEncoder(conn).Encode(req); err != nil {
		return reply{}, err
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	go func() {
		for {
			select {
			case <-c.Resized:
				_, _ = conn.Write([]byte{0}) // The read below reports a broken socket.
			case <-ctx.Done():
				_ = conn.CloseWrite()
				return
			}
		}
	}()
	replies := json.NewDecoder(conn)
	for {
		var next reply
		if err := replies.Decode(&next); errors.Is(err, io.EOF) {
			return reply{}, errors.New("it ended in the middle of the call")
		} else if err != nil || next.Event == nil {
			return next, err
		}
		if c.OnEvent != nil {
			c.OnEvent(*next.Event)
		}
	}
}

// dialRunning connects to the daemon that there is, or returns ErrNotRunning.
func (c Client) dialRunning(context.Context) (*net.UnixConn, error) {
	conn, err := socket.Dial(c.Home.Socket())
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, ErrNotRunning
	} else if errors.Is(err, os.ErrPermission) {
		return nil, problem.New("%s is closed to this user", c.Home.Run()).Hint("Run cohort as its owner, or set COHORT_HOME to a folder of your own")
	}
	return conn, err
}

func (c Client) connect(ctx context.Context) (*net.UnixConn, error) {
	conn, err := c.dialRunning(ctx)
	if errors.Is(err, ErrNotRunning) {
		return c.spawn(ctx)
	}
	return conn, err
}

// Status describes the daemon without starting one.
func (c Client) Status(ctx context.Context) (Status, error) {
	return status.call(ctx, c, None{}, c.dialRunning)
}

// Stop ends the daemon and waits until it has gone. Sandboxes run on.
func (c Client) Stop(ctx context.Context) error {
	if _, err := stopDaemon.call(ctx, Client{Home: c.Home}, None{}, c.dialRunning); err != nil {
		return err
	}
	return c.awaitEnd(ctx)
}

// awaitEnd waits for a daemon that is stopping.
func (c Client) awaitEnd(ctx context.Context) error {
	lock, err := os.Open(c.Home.Lock())
	if err != nil {
		return err
	}
	defer lock.Close()
	return poll(ctx, func() (bool, error) {
		if unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
			return true, nil
		}
		// Another client may have started the next daemon already.
		_, err := Client{Home: c.Home}.Status(ctx)
		return err == nil, nil
	})
}
