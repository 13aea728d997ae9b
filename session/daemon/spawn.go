package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"cohort/session/service"
	"cohort/vm/problem"
)

const (
	retryInterval = 10 * time.Millisecond
	waitTimeout   = 2 * time.Minute
	maxLogBytes   = 4 << 20
)

// spawn starts a daemon in a session of its own, so that it outlives the
// terminal, and connects to it. If the user has a unit for it, systemd does that.
func (c Client) spawn(ctx context.Context) (*net.UnixConn, error) {
	if err := c.Home.Create(); err != nil {
		return nil, err
	}
	log, logStart, err := openLog(c.Home.Log())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// Where systemd cannot be reached, as under su or cron, a daemon must start all the same.
	if unit, err := service.For(c.Home); err == nil && unit.Installed() && unit.Start(ctx) == nil {
		return c.dialRunning(ctx)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	daemon := exec.Command(self, "daemon", "run")
	// What the daemon runs must not find itself in a project that nobody has trusted.
	daemon.Dir, daemon.Env = "/", os.Environ()
	for _, name := range []string{"COHORT_HOME", "COHORT_CACHE", "SSL_CERT_FILE"} {
		if path, err := filepath.Abs(os.Getenv(name)); err == nil && os.Getenv(name) != "" {
			daemon.Env = append(daemon.Env, name+"="+path)
		}
	}
	daemon.Stdout, daemon.Stderr = log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	failed := make(chan error, 1)
	go func() {
		// A clean exit means that another client's daemon won.
		if err := daemon.Wait(); err != nil {
			failed <- err
		}
	}()

	var conn *net.UnixConn
	err = poll(ctx, func() (bool, error) {
		select {
		case exit := <-failed:
			said, _ := io.ReadAll(io.NewSectionReader(log, logStart, 8<<10))
			return false, problem.New("the daemon did not start (%w)", exit).Detail("%s", bytes.TrimPrefix(bytes.TrimSpace(said), []byte("cohort: ")))
		default:
		}
		var err error
		if conn, err = c.dialRunning(ctx); errors.Is(err, ErrNotRunning) {
			return false, nil
		}
		return true, err
	})
	return conn, err
}

// openLog opens the log for appending and returns its size. A long one is moved aside.
func openLog(path string) (*os.File, int64, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogBytes {
		if err := os.Rename(path, path+".old"); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, 0, err
		}
	}
	log, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_RDWR, 0o600)
	if err != nil {
		return nil, 0, err
	}
	size, err := log.Seek(0, io.SeekEnd)
	return log, size, err
}

// poll waits for a daemon to come or go.
func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, waitTimeout, problem.New("the daemon does not answer").Hint("`cohort daemon status` names its process and its log"))
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryInterval):
		}
	}
}
