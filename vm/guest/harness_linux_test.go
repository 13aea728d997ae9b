package guest

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/vm/link"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	// Under nohup or in a script's background, programs would inherit these as
	// ignored. A real guest catches them, which ends that.
	for _, inherited := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(inherited) {
			signal.Notify(make(chan os.Signal, 1), inherited)
		}
	}
	goleak.VerifyTestMain(m)
}

// thisSystem is the machine that the tests run on, which needs no setting up.
type thisSystem struct{}

func (thisSystem) Setup(link.Setup) (Prepared, error) {
	return Prepared{Env: []string{"FROM_SYSTEM=yes"}}, nil
}
func (thisSystem) Shutdown() error { return nil }
func (thisSystem) Halt()           {}

// A sandbox is the real services on a unix socket, as a container tier runs them.
type sandbox struct {
	*link.Client
	services  *Services
	workspace string
	socket    string

	mu      sync.Mutex
	carrier net.Conn
	offline bool
}

func startSandbox(t testing.TB) *sandbox { return startSandboxWith(t, nil) }

func startSandboxWith(t testing.TB, levels Levels) *sandbox {
	s := &sandbox{workspace: t.TempDir(), socket: filepath.Join(t.TempDir(), "s")}
	s.services = New(Config{UID: os.Getuid(), Workspace: s.workspace, Levels: levels}, thisSystem{})
	server := link.NewServer(s.services)
	listener, err := net.Listen("unix", s.socket)
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { server.Serve(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
		server.Close()
		s.services.Close()
	})
	return s
}

func newSandbox(t testing.TB) *sandbox {
	s := startSandbox(t)
	s.relink(t)
	return s
}

func (s *sandbox) connect(t testing.TB) {
	s.setOffline(false)
	client, err := link.Connect(within(t), s.dial, nil)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	s.Client = client
}

// relink starts a new epoch, as a new daemon would.
func (s *sandbox) relink(t testing.TB) link.Status {
	s.connect(t)
	return s.status(t)
}

func (s *sandbox) status(t testing.TB) link.Status {
	status, err := s.Setup(within(t), link.Setup{})
	must(t, err)
	return status
}

// roundTrip returns once the guest has taken in all that was sent before.
func (s *sandbox) roundTrip(t testing.TB) { must(t, s.KillPTY(within(t), "absent")) }

func (s *sandbox) dial(context.Context) (conn io.ReadWriteCloser, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.offline {
		return nil, net.ErrClosed
	}
	s.carrier, err = net.Dial("unix", s.socket)
	return s.carrier, err
}

func (s *sandbox) setOffline(offline bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.offline = offline; offline {
		s.carrier.Close()
	}
}

func sh(script string) []string { return []string{"sh", "-c", script} }

func (s *sandbox) exists(name string) bool {
	_, err := os.Lstat(filepath.Join(s.workspace, name))
	return err == nil
}

func (s *sandbox) touch(t *testing.T, name string) {
	must(t, os.WriteFile(filepath.Join(s.workspace, name), nil, 0o644))
}

// untilGo is shell for waiting until the test has touched "go".
const untilGo = "until [ -e go ]; do sleep 0.01; done; "

// pid waits for a program to write a process id to a file.
func (s *sandbox) pid(t *testing.T, name string) (pid int) {
	t.Helper()
	eventually(t, name+" is written", func() bool {
		text, _ := os.ReadFile(filepath.Join(s.workspace, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	return pid
}

func isAlive(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("still waiting until " + what)
		}
	}
}

func within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Close ends every terminal and waits for all children.
func (s *Services) Close() {
	for _, t := range s.list() {
		s.KillPTY(t.id)
	}
	s.children.close()
	s.files.Close()
}

func (c *children) close() {
	c.running.Wait()
	signal.Stop(c.exits)
	close(c.exits)
	<-c.reaped
}
