package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/reserve"
	"cohort/vm/link"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// maxTerminals keeps the answer to Setup, and the rings, within bounds.
const maxTerminals = 256

var errNotReady = errors.New("the sandbox is not set up, or is shutting down")

// System is the part of a sandbox that differs between tiers. Calls do not overlap.
type System interface {
	// Setup does link.Client.Setup's work.
	Setup(link.Setup) (Prepared, error)
	// Shutdown ends every program and leaves the disk clean.
	Shutdown() error
	// Halt ends the sandbox.
	Halt()
}

// A HashKeeper is a System with a place for files.Server.HashFile. A VM must not be
// one: the boots from one template may share the id by which the hashes expire.
type HashKeeper interface{ HashFile() string }

// Prepared is the result of System.Setup.
type Prepared struct {
	FreshBoot bool
	// Env holds KEY=value pairs for every program.
	Env []string
	// Trusts means that Etc has been given the CA, which programs are then led to.
	Trusts bool
	// Warning is a failure that leaves the sandbox usable, so that its files can
	// still be reached.
	Warning error
}

// Config says who and where a sandbox's user is.
type Config struct {
	// UID holds unless the root's image names a user, and FixedUser is not set.
	UID       int
	FixedUser bool
	Workspace string
	// Levels and Disk are the sandbox's reserves. Either may be nil.
	Levels Levels
	Disk   *reserve.Disk
	// GVisor means that the kernel is gVisor's. It tells no program of a terminal's new size. And SIGSTOP can
	// kill there: it hangs up a process group that no shell controls whenever one member is reaped while another is stopped.
	GVisor bool
}

// Services implements link.Guest.
type Services struct {
	config   Config
	system   System
	children *children
	limits   *limits
	files    *files.Server
	paused   paused
	hostAway atomic.Bool
	uses     atomic.Int64 // counts the programs and the archives, which is all that can write a new workspace
	changing sync.Mutex   // held through Setup and Shutdown
	// systemEnv is nil before the first Setup and after Shutdown.
	systemEnv atomic.Pointer[[]string]
	trusts    atomic.Bool                        // as in Prepared
	image     atomic.Pointer[link.ImageSettings] // nil before the first Setup

	starting  sync.Mutex // held while a terminal starts, which is too slow for mu
	sparePTYs sparePTYs  // guarded by starting
	mu        sync.Mutex
	terminals map[string]*terminal
}

// New returns Services that run programs in system. As PID 1 they also reap orphans.
func New(config Config, system System) *Services {
	config.Levels, config.Disk = cmp.Or[Levels](config.Levels, noLevels{}), cmp.Or(config.Disk, &reserve.Disk{})
	s := &Services{
		config: config, system: system, children: newChildren(config.Levels), limits: newLimits(config.Levels, config.Disk),
		files: files.NewServer(config.Workspace), terminals: map[string]*terminal{},
	}
	s.files.MakeRoom = config.Disk.Lend
	if keeper, ok := system.(HashKeeper); ok {
		s.files.HashFile = keeper.HashFile()
	}
	s.refillPTYs()
	return s
}

func (s *Services) refillPTYs() {
	if os.Getpid() == 1 { // Else they would be the host's.
		s.sparePTYs.fill(4)
	}
}

// Setup implements link.Guest.
func (s *Services) Setup(setup link.Setup) (link.Status, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	defer s.config.Disk.Lend()()
	prepared, err := s.system.Setup(setup)
	if err != nil {
		return link.Status{}, err
	}
	if s.image.Load() == nil {
		image, err := s.config.readImage()
		s.image.Store(image)
		prepared.Warning = errors.Join(prepared.Warning, err)
	}
	if s.trusts.Store(prepared.Trusts); prepared.Trusts {
		prepared.Warning = errors.Join(prepared.Warning, s.trustInHomes())
	}
	s.systemEnv.Store(new(slices.Concat(s.image.Load().Env, prepared.Env)))
	status := link.Status{FreshBoot: prepared.FreshBoot}
	if errors.Is(prepared.Warning, unix.ENOSPC) && s.config.Disk.Full() { // Each of many files would say so.
		prepared.Warning = fmt.Errorf("some of its settings, such as its certificate authority, could not be written: %w", link.Disk.Problem())
	}
	if prepared.Warning != nil {
		status.Warning = problem.Text(prepared.Warning)
	}
	for _, t := range s.list() {
		status.PTYs = append(status.PTYs, t.status())
	}
	return status, nil
}

// list returns the terminals in the order of their ids.
func (s *Services) list() []*terminal {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []*terminal
	for _, id := range slices.Sorted(maps.Keys(s.terminals)) {
		all = append(all, s.terminals[id])
	}
	return all
}

func (s *Services) terminal(id string) (*terminal, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.terminals[id]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w: %q", link.ErrNoPTY, id)
}

// resolve makes a path from the host absolute.
func (s *Services) resolve(path string) (string, error) {
	if s.systemEnv.Load() == nil {
		return "", errNotReady
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	return filepath.Join(s.config.Workspace, path), nil
}

// StartPTY implements link.Guest.
func (s *Services) StartPTY(spec link.PTY) error {
	const maxID = 64
	if spec.ID == "" || len(spec.ID) > maxID {
		return fmt.Errorf("a terminal's id must have 1 to %d bytes", maxID)
	}
	s.starting.Lock()
	defer s.starting.Unlock()
	if _, err := s.terminal(spec.ID); err == nil {
		return fmt.Errorf("%w: %q", link.ErrPTYExists, spec.ID)
	}
	if len(s.list()) == maxTerminals {
		return problem.New("the sandbox already has %d terminals", maxTerminals).Hint("Close a pane first")
	}
	p, err := s.program(spec.Argv, spec.Env, spec.Dir, s.uid())
	if err != nil {
		return err
	}
	s.refillPTYs()
	t, err := startTerminal(spec, p, s)
	if err != nil {
		return fmt.Errorf("cannot open a terminal: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terminals[spec.ID] = t
	return nil
}

// AttachPTY implements link.Guest.
func (s *Services) AttachPTY(ctx context.Context, id string, from int64, host *link.Viewer) (int, error) {
	t, err := s.terminal(id)
	if err != nil {
		return 0, err
	}
	return t.attach(ctx, from, host)
}

// ResizePTY implements link.Guest.
func (s *Services) ResizePTY(id string, cols, rows int) error {
	t, err := s.terminal(id)
	if err != nil {
		return err
	}
	if err := t.resize(cols, rows); err != nil || !s.config.GVisor {
		return err
	}
	t.signalResize()
	return nil
}

// KillPTY implements link.Guest.
func (s *Services) KillPTY(id string) {
	s.mu.Lock()
	t := s.terminals[id]
	delete(s.terminals, id)
	s.mu.Unlock()
	if t != nil {
		t.kill()
	}
}

// HostAway implements link.Guest.
func (s *Services) HostAway(away bool) {
	s.hostAway.Store(away)
	for _, t := range s.list() {
		t.wake()
	}
}

// DialPort implements link.Guest. A server on "localhost" may have either address.
func (s *Services) DialPort(ctx context.Context, port int) (*net.TCPConn, error) {
	if port < 1 || port > 0xffff {
		return nil, errors.New("not a TCP port")
	}
	dialer := net.Dialer{KeepAlive: -1}
	var err error
	for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		conn, failure := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(ip, uint16(port)))
		if failure == nil {
			return conn, nil
		}
		if err == nil {
			err = failure
		}
	}
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil, errors.New("nothing listens there")
	}
	return nil, err
}

// StepClock implements link.Guest.
func (s *Services) StepClock(by time.Duration) error {
	now := unix.NsecToTimespec(time.Now().Add(by).UnixNano())
	return os.NewSyscallError("clock_settime", unix.ClockSettime(unix.CLOCK_REALTIME, &now))
}

// Sync implements link.Guest.
func (s *Services) Sync() error {
	unix.Sync()
	return nil
}

// Shutdown implements link.Guest. Terminals are hung up a moment before the rest,
// so that shells can save their history.
func (s *Services) Shutdown() (halt func(), err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.systemEnv.Store(nil)
	s.PausePrograms(false)
	terminals := s.list()
	for _, t := range terminals {
		t.hangUp(errShutdown)
	}
	grace, cancel := context.WithTimeout(context.Background(), hangUpGrace)
	defer cancel()
	for _, t := range terminals {
		if t.isRunning() {
			select {
			case <-t.process.exited:
			case <-grace.Done():
			}
		}
	}
	return s.system.Halt, s.system.Shutdown()
}
