//go:build linux

package boot_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/qemu"
	"cohort/vm/vmtest"
)

// patience is long because the machine may be emulated on a busy host.
const patience = 3 * time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A sandbox is a real virtual machine with this checkout's guest.
type sandbox struct {
	backend vm.Backend
	id      vm.ID
	size    vm.Resources
	outside *outside
	machine vm.Machine
	*link.Client

	mu      sync.Mutex
	carrier io.Closer // the latest
}

func newSandbox(t *testing.T) *sandbox {
	s := &sandbox{
		backend: qemu.New(vmtest.Options(t)), id: vm.NewID(), outside: newOutside(t),
		size: vm.Resources{CPUs: 1, MemoryBytes: 512 << 20, DiskBytes: 1 << 30},
	}
	must(t, s.backend.Create(t.Context(), s.id, vm.Spec{Resources: s.size}, func(vm.Step) {}))
	t.Cleanup(func() {
		if s.Client != nil {
			s.Close()
		}
		if s.machine != nil {
			if t.Failed() {
				t.Log("console:\n" + s.machine.Console())
			}
			s.machine.Release()
		}
		must(t, s.backend.Remove(context.Background(), s.id))
	})
	s.boot(t)
	return s
}

func (s *sandbox) boot(t *testing.T) {
	t.Helper()
	machine, err := s.backend.Start(t.Context(), s.id, vm.Spec{Resources: s.size}, func(vm.Step) {})
	must(t, err)
	s.machine = machine
	if status := s.connect(t, "api"); !status.FreshBoot || len(status.PTYs) != 0 {
		t.Fatalf("a new boot reports %+v", status)
	}
}

// connect starts a new epoch.
func (s *sandbox) connect(t *testing.T, hostname string) link.Status {
	t.Helper()
	if s.Client != nil {
		s.Close()
	}
	machine := s.machine
	client, err := link.Connect(within(t), func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, err := machine.Dial(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil {
			s.carrier = conn
		}
		return conn, err
	}, func(conn net.Conn, host string, port int) { s.outside.serve(conn, host, port) })
	must(t, err)
	s.Client = client
	status, err := client.Setup(within(t), link.Setup{Hostname: hostname, CA: s.outside.ca})
	must(t, err)
	if status.Warning != "" {
		t.Errorf("Setup warns: %s", status.Warning)
	}
	return status
}

// cut breaks the connection under the link.
func (s *sandbox) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.carrier.Close()
}

// try runs a bash script, and returns all that it printed.
func (s *sandbox) try(t *testing.T, script string) (string, int) {
	t.Helper()
	var out bytes.Buffer
	status, err := s.Exec(within(t), link.Command{Argv: []string{"bash", "-ec", script}, Stdout: &out, Stderr: &out})
	must(t, err)
	return strings.TrimSpace(out.String()), status
}

func (s *sandbox) expect(t *testing.T, script, want string) {
	t.Helper()
	if got, status := s.try(t, script); got != want || status != 0 {
		t.Errorf("%s\nexits %d with %q, want %q", script, status, got, want)
	}
}

func (s *sandbox) expectFailure(t *testing.T, script, want string) {
	t.Helper()
	if got, status := s.try(t, script); !strings.Contains(got, want) || status == 0 {
		t.Errorf("%s\nexits %d with %q, want a failure with %q", script, status, got, want)
	}
}

// A pane is an attached PTY.
type pane struct {
	*link.Attachment
	unseen []byte
}

func (s *sandbox) attach(t *testing.T, id string) *pane {
	t.Helper()
	a, err := s.AttachPTY(within(t), id, 0)
	must(t, err)
	t.Cleanup(func() { a.Close() })
	return &pane{Attachment: a}
}

// press types keys, and reads up to the next appearance of want.
func (p *pane) press(t *testing.T, keys, want string) {
	t.Helper()
	must(t, p.Input([]byte(keys)))
	defer time.AfterFunc(patience, func() { p.Close() }).Stop()
	for buf := make([]byte, 4096); ; {
		if _, rest, found := bytes.Cut(p.unseen, []byte(want)); found {
			p.unseen = rest
			return
		}
		n, err := p.Read(buf)
		if err != nil {
			t.Fatalf("after %q, no %q in %q: %v", keys, want, p.unseen, err)
		}
		p.unseen = append(p.unseen, buf[:n]...)
	}
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
