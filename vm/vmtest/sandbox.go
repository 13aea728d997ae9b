//go:build linux

package vmtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/link"
)

// timeout bounds any one wait. It allows for a guest inside an emulated guest.
const timeout = 10 * time.Minute

// Small is the size of the suite's machines.
var Small = vm.Resources{CPUs: 1, MemoryBytes: 256 << 20, DiskBytes: 1 << 30}

// Sandbox is a machine and its link, driven as the daemon drives them. Its
// methods fail the test instead of returning errors.
type Sandbox struct {
	Link *link.Client

	t        testing.TB
	backend  vm.Backend
	id       vm.ID
	size     vm.Resources
	volumes  []vm.Volume
	machine  vm.Machine
	status   link.Status // from the latest Setup
	warnings []string    // from the latest start
}

// Boot creates and starts a machine, which is removed when the test ends.
func Boot(t testing.TB, backend vm.Backend, size vm.Resources) *Sandbox {
	t.Helper()
	s := create(t, backend, size)
	s.start()
	return s
}

// ID is the machine's id.
func (s *Sandbox) ID() vm.ID { return s.id }

// Machine is nil unless the machine runs.
func (s *Sandbox) Machine() vm.Machine { return s.machine }

// Warnings is what the latest start reported.
func (s *Sandbox) Warnings() []string { return s.warnings }

// reserve names a machine that does not exist yet.
func reserve(t testing.TB, backend vm.Backend, size vm.Resources) *Sandbox {
	s := &Sandbox{t: t, backend: backend, id: vm.NewID(), size: size}
	t.Cleanup(s.Remove)
	return s
}

func create(t testing.TB, backend vm.Backend, size vm.Resources) *Sandbox {
	t.Helper()
	s := reserve(t, backend, size)
	must(t, backend.Create(s.ctx(), s.id, vm.Spec{Resources: size}, s.report))
	return s
}

// in lends s to a subtest.
func (s *Sandbox) in(t *testing.T) *Sandbox {
	owner := s.t
	s.t = t
	t.Cleanup(func() { s.t = owner })
	return s
}

func (s *Sandbox) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), timeout)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *Sandbox) report(step vm.Step) {
	if step.Warning {
		s.warnings = append(s.warnings, step.Text)
	}
}

func (s *Sandbox) tryStart() error {
	s.warnings = nil
	machine, err := s.backend.Start(s.ctx(), s.id, vm.Spec{Resources: s.size, Volumes: s.volumes}, s.report)
	if err == nil {
		s.connect(machine)
	}
	return err
}

func (s *Sandbox) start() {
	s.t.Helper()
	must(s.t, s.tryStart())
}

func (s *Sandbox) adopt() error {
	s.release()
	machine, err := s.backend.Adopt(s.ctx(), s.id)
	if err == nil {
		s.connect(machine)
	}
	return err
}

func (s *Sandbox) connect(machine vm.Machine) {
	s.t.Helper()
	s.release()
	s.machine = machine
	var err error
	if s.Link, err = link.Connect(s.ctx(), machine.Dial, echo); err == nil {
		s.status, err = s.Link.Setup(s.ctx(), link.Setup{Hostname: string(s.id)})
	}
	if err != nil {
		s.t.Fatalf("%v\nconsole:\n%s", err, machine.Console())
	}
}

// echo stands for the network: it names the destination and then echoes.
func echo(conn net.Conn, host string, port int) {
	defer conn.Close()
	fmt.Fprintf(conn, "%s:%d\n", host, port)
	_, _ = io.Copy(conn, conn) // it ends with the connection
}

func (s *Sandbox) release() {
	if s.Link != nil {
		s.Link.Close()
	}
	if s.machine != nil {
		s.machine.Release()
	}
	s.Link, s.machine = nil, nil
}

// Remove destroys the machine before the test ends.
func (s *Sandbox) Remove() {
	s.t.Helper()
	s.release()
	must(s.t, s.backend.Remove(context.Background(), s.id))
}

// awaitEnd waits for the machine to end, and lets go of it.
func (s *Sandbox) awaitEnd() {
	s.t.Helper()
	select {
	case <-s.machine.Done():
		s.release()
	case <-s.ctx().Done():
		s.t.Fatalf("the machine has not ended\nconsole:\n%s", s.machine.Console())
	}
}

func (s *Sandbox) kill() {
	s.t.Helper()
	must(s.t, s.machine.Kill())
	s.awaitEnd()
}

func (s *Sandbox) suspend() {
	s.t.Helper()
	must(s.t, s.Link.Sync(s.ctx()))
	must(s.t, s.backend.(vm.Suspender).Suspend(s.ctx(), s.id))
	s.awaitEnd()
}

// WhileSuspended suspends the machine, calls meanwhile, and resumes it.
func (s *Sandbox) WhileSuspended(meanwhile func()) {
	s.t.Helper()
	s.suspend()
	meanwhile()
	s.start()
}

// Copy makes a copy that is not started, and that is removed when the test ends.
func (s *Sandbox) Copy() (*Sandbox, vm.Copied) {
	s.t.Helper()
	if s.Link != nil {
		must(s.t, s.Link.Sync(s.ctx()))
	}
	to := reserve(s.t, s.backend, s.size)
	copied, err := s.backend.(vm.Copier).Copy(s.ctx(), s.id, to.id)
	must(s.t, err)
	return to, copied
}

// Shell runs a script as root, and returns its output without the last newline.
func (s *Sandbox) Shell(script string) string {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	status, err := s.Link.Exec(s.ctx(), link.Command{Argv: []string{"sh", "-ec", script}, Root: true, Stdout: &stdout, Stderr: &stderr})
	if err != nil || status != 0 {
		s.t.Fatalf("%s: status %d, %v\n%s%s\nconsole:\n%s", script, status, err, &stdout, &stderr, s.machine.Console())
	}
	return strings.TrimSuffix(stdout.String(), "\n")
}

// ownsKernel reports whether the guest's clock, caches and devices are its own.
func (s *Sandbox) ownsKernel() bool { return s.machine.Isolation().Tier >= vm.TierVM }

func (s *Sandbox) expect(script, want string) {
	s.t.Helper()
	if got := s.Shell(script); got != want {
		s.t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

// expectState checks what Adopt says: nil for a machine that runs.
func (s *Sandbox) expectState(want error) {
	s.t.Helper()
	if err := s.adopt(); !errors.Is(err, want) {
		s.t.Fatalf("Adopt: %v, want %v", err, want)
	}
}

// counterPTY runs a program whose only state is in its memory: it answers each
// line with how many it has had.
const counterPTY = "counter"

func (s *Sandbox) startCounter() {
	s.t.Helper()
	argv := []string{"sh", "-c", `n=0; while read -r line; do n=$((n+1)); echo "count=$n."; done`}
	must(s.t, s.Link.StartPTY(s.ctx(), link.PTY{ID: counterPTY, Argv: argv, Cols: 80, Rows: 24}))
	s.expectCount(1)
}

// expectCount gives the counter a line, and expects that to be its nth.
func (s *Sandbox) expectCount(n int) {
	s.t.Helper()
	pty, err := s.Link.AttachPTY(s.ctx(), counterPTY, 0)
	must(s.t, err)
	defer pty.Close()
	must(s.t, pty.Input([]byte("\n")))
	s.readUntil(pty, fmt.Sprintf("count=%d.", n))
}

func (s *Sandbox) readUntil(r io.ReadCloser, want string) {
	s.t.Helper()
	defer context.AfterFunc(s.ctx(), func() { r.Close() })()
	var seen bytes.Buffer
	for !bytes.Contains(seen.Bytes(), []byte(want)) {
		if _, err := io.CopyN(&seen, r, 1); err != nil {
			s.t.Fatalf("read %q and then %v, want %q", &seen, err, want)
		}
	}
}
