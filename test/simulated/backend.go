package simulated

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"cohort/vm"
	"cohort/vm/link"
)

var isolation = vm.Isolation{Tier: vm.TierMicroVM}

// backend keeps a folder for each machine's workspace. Its copies have no memory.
type backend struct {
	dir      string
	greeting []byte
	attached atomic.Int64

	mu       sync.Mutex
	machines map[vm.ID]*machine
}

func (b *backend) Name() string                                { return Backend }
func (b *backend) Probe(context.Context) (vm.Isolation, error) { return isolation, nil }
func (b *backend) workspace(id vm.ID) string                   { return filepath.Join(b.dir, "workspaces", string(id)) }

func (b *backend) Create(_ context.Context, id vm.ID, _ vm.Spec, _ vm.Progress) error {
	return os.MkdirAll(b.workspace(id), 0o700)
}

func (b *backend) Copy(_ context.Context, from, to vm.ID) (vm.Copied, error) {
	return vm.Copied{}, os.CopyFS(b.workspace(to), os.DirFS(b.workspace(from)))
}

func (b *backend) Start(_ context.Context, id vm.ID, _ vm.Spec, _ vm.Progress) (vm.Machine, error) {
	m := &machine{}
	m.life, m.end = context.WithCancel(context.Background())
	m.guest = &guest{backend: b, workspace: b.workspace(id), halt: m.end, terminals: map[string]*terminal{}}
	m.server = link.NewServer(m.guest)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.machines[id] = m
	return m, nil
}

func (b *backend) Adopt(_ context.Context, id vm.ID) (vm.Machine, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m := b.machines[id]; m != nil && m.life.Err() == nil {
		return m, nil
	}
	return nil, vm.ErrStopped
}

func (b *backend) Remove(ctx context.Context, id vm.ID) error {
	if m, err := b.Adopt(ctx, id); err == nil {
		_ = m.Kill() // It never fails.
	}
	return os.RemoveAll(b.workspace(id))
}

func (b *backend) running() (machines []*machine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.machines {
		if m.life.Err() == nil {
			machines = append(machines, m)
		}
	}
	return machines
}

type machine struct {
	guest  *guest
	server *link.Server
	life   context.Context
	end    context.CancelFunc
}

func (m *machine) Isolation() vm.Isolation { return isolation }
func (m *machine) Done() <-chan struct{}   { return m.life.Done() }
func (m *machine) Console() string         { return "" }
func (m *machine) Kill() error             { m.end(); return nil }
func (m *machine) Release()                {}

func (m *machine) Dial(context.Context) (io.ReadWriteCloser, error) {
	host, guest := net.Pipe()
	go func() {
		defer context.AfterFunc(m.life, func() { guest.Close() })()
		m.server.Serve(guest)
	}()
	return host, nil
}

// NextShortage implements vm.Guarded, so that the daemon waits on it as on a real machine.
func (m *machine) NextShortage(ctx context.Context, last vm.Shortage) (vm.Shortage, error) {
	<-ctx.Done()
	return last, ctx.Err()
}

func (m *machine) Instruct(context.Context, vm.GuardOrder) error { return nil }
