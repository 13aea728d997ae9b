package session

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/link/files"
)

// memoryBackend runs machines that are goroutines. Their guests speak the real link.
type memoryBackend struct {
	mu       sync.Mutex
	machines map[vm.ID]*memoryDisk
	boots    int
	// before, if set, is called ahead of each call, and may block it or fail it.
	before func(call string) error
}

type memoryDisk struct {
	running *memoryMachine
	saved   *memoryGuest // a suspended machine's memory
	evicted bool         // and no Adopt has said so
}

func (b *memoryBackend) intercept(before func(call string) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.before = before
}

func (b *memoryBackend) do(call string, work func() error) error {
	b.mu.Lock()
	before := b.before
	b.mu.Unlock()
	if before != nil {
		if err := before(call); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return work()
}

func (b *memoryBackend) Name() string { return "qemu" }

func (b *memoryBackend) Probe(context.Context) (vm.Isolation, error) {
	return vm.Isolation{Tier: vm.TierVM}, nil
}

func (b *memoryBackend) Create(_ context.Context, id vm.ID, _ vm.Spec, _ vm.Progress) error {
	return b.do("create", func() error { b.machines[id] = &memoryDisk{}; return nil })
}

func (b *memoryBackend) Start(_ context.Context, id vm.ID, _ vm.Spec, _ vm.Progress) (machine vm.Machine, err error) {
	err = b.do("start", func() error {
		disk := b.machines[id]
		if disk.running.runs() {
			return errors.New("it runs already")
		}
		guest := disk.saved
		if guest == nil {
			guest = &memoryGuest{fresh: true, ptys: map[string][]byte{}}
			b.boots++
		}
		disk.running, disk.saved = guest.run(), nil
		machine = disk.running
		return nil
	})
	return machine, err
}

func (b *memoryBackend) Adopt(_ context.Context, id vm.ID) (machine vm.Machine, err error) {
	err = b.do("adopt", func() error {
		switch disk := b.machines[id]; {
		case disk.running.runs():
			machine = disk.running
			return nil
		case disk.evicted:
			disk.evicted = false
			return errors.Join(vm.ErrSuspended, vm.ErrEvicted)
		case disk.saved != nil:
			return vm.ErrSuspended
		}
		return vm.ErrStopped
	})
	return machine, err
}

func (b *memoryBackend) Suspend(_ context.Context, id vm.ID) error {
	return b.do("suspend", func() error {
		disk := b.machines[id]
		disk.saved = disk.running.guest.clone()
		return disk.running.Kill()
	})
}

func (b *memoryBackend) Copy(_ context.Context, from, to vm.ID) (copied vm.Copied, err error) {
	err = b.do("copy", func() error {
		disk, clone := b.machines[from], &memoryDisk{}
		if disk.running.runs() {
			clone.saved = disk.running.guest.clone()
		} else if disk.saved != nil {
			clone.saved = disk.saved.clone()
		}
		b.machines[to], copied.HasMemory = clone, clone.saved != nil
		return nil
	})
	return copied, err
}

func (b *memoryBackend) Remove(_ context.Context, id vm.ID) error {
	return b.do("remove", func() error {
		if disk := b.machines[id]; disk != nil && disk.running != nil {
			_ = disk.running.Kill()
		}
		delete(b.machines, id)
		return nil
	})
}

// count returns how many machines there are, how many of them run, and how many boots there have been.
func (b *memoryBackend) count() (stored, running, boots int) {
	running = len(b.running())
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.machines), running, b.boots
}

func (b *memoryBackend) running() (machines []*memoryMachine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, disk := range b.machines {
		if disk.running.runs() {
			machines = append(machines, disk.running)
		}
	}
	return machines
}

type memoryMachine struct {
	guest  *memoryGuest
	server *link.Server
	ctx    context.Context
	end    context.CancelFunc
	cause  error // set before it ends
}

func (m *memoryMachine) runs() bool              { return m != nil && m.ctx.Err() == nil }
func (m *memoryMachine) Isolation() vm.Isolation { return vm.Isolation{Tier: vm.TierVM} }
func (m *memoryMachine) Done() <-chan struct{}   { return m.ctx.Done() }
func (m *memoryMachine) Console() string         { return "its last line" }
func (m *memoryMachine) Cause() error            { return m.cause }
func (m *memoryMachine) Kill() error             { m.end(); return nil }
func (m *memoryMachine) Release()                {}

func (m *memoryMachine) Dial(context.Context) (io.ReadWriteCloser, error) {
	if !m.runs() {
		return nil, net.ErrClosed
	}
	host, guest := net.Pipe()
	context.AfterFunc(m.ctx, func() { guest.Close() })
	go m.server.Serve(guest)
	return host, nil
}

// memoryGuest has PTYs that echo. Each command succeeds, and prints nothing.
type memoryGuest struct {
	link.Guest
	halt  func()
	files atomic.Pointer[files.Server] // nil unless a test gives it some

	mu    sync.Mutex
	fresh bool
	ptys  map[string][]byte // their output
}

func (g *memoryGuest) run() *memoryMachine {
	m := &memoryMachine{guest: g, server: link.NewServer(g)}
	m.ctx, m.end = context.WithCancel(context.Background())
	g.halt = m.end
	context.AfterFunc(m.ctx, func() { m.server.Close() })
	return m
}

func (g *memoryGuest) edit(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}

func (g *memoryGuest) clone() (c *memoryGuest) {
	g.edit(func() { c = &memoryGuest{ptys: maps.Clone(g.ptys)} })
	return c
}

func (g *memoryGuest) Setup(link.Setup) (status link.Status, err error) {
	g.edit(func() {
		status.FreshBoot, g.fresh = g.fresh, false
		for id, output := range g.ptys {
			status.PTYs = append(status.PTYs, link.PTYStatus{ID: id, End: int64(len(output))})
		}
	})
	return status, nil
}

func (g *memoryGuest) StartPTY(pty link.PTY) error {
	g.edit(func() { g.ptys[pty.ID] = nil })
	return nil
}

func (g *memoryGuest) AttachPTY(ctx context.Context, id string, from int64, host *link.Viewer) (int, error) {
	var missed []byte
	g.edit(func() { missed = g.ptys[id][from:] })
	typed := make(chan []byte, 16)
	err := host.Begin(from, 0, func(input link.Input) { typed <- slices.Clone(input.Bytes) })
	for output := missed; err == nil; {
		_, err = host.Write(output)
		select {
		case output = <-typed:
			g.edit(func() { g.ptys[id] = slices.Concat(g.ptys[id], output) })
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return 0, err
}

func (g *memoryGuest) KillPTY(id string)                             { g.edit(func() { delete(g.ptys, id) }) }
func (*memoryGuest) ResizePTY(string, int, int) error                { return nil }
func (*memoryGuest) Exec(context.Context, link.Command) (int, error) { return 0, nil }
func (*memoryGuest) Listening() []int                                { return nil }
func (*memoryGuest) PausePrograms(bool)                              {}
func (*memoryGuest) ShedCache()                                      {}
func (*memoryGuest) Sync() error                                     { return nil }
func (*memoryGuest) HostAway(bool)                                   {}
func (g *memoryGuest) Shutdown() (func(), error)                     { return g.halt, nil }

func (*memoryGuest) StepClock(time.Duration) error { return nil }

func (*memoryGuest) AwaitLimits(ctx context.Context) []link.Limit {
	<-ctx.Done()
	return nil
}

func (g *memoryGuest) Files(ctx context.Context, question io.Reader, answer io.Writer) error {
	if server := g.files.Load(); server != nil {
		return server.Serve(ctx, question, answer, -1, -1)
	}
	return errors.New("this guest has no files")
}

func (*memoryGuest) Unpack(_ string, archive io.Reader) error {
	_, err := io.Copy(io.Discard, archive)
	return err
}

// memoryHost is another machine, whose connection a test can cut.
type memoryHost struct {
	mu   sync.Mutex
	back chan struct{} // nil while it is connected
}

func (h *memoryHost) cut() (mend func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.back = make(chan struct{})
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		close(h.back)
		h.back = nil
	}
}

func (h *memoryHost) outage() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.back
}

func (*memoryHost) Name() string                            { return "devbox" }
func (*memoryHost) Arch() string                            { return "amd64" }
func (h *memoryHost) Reach(context.Context) error           { return h.Trouble() }
func (h *memoryHost) KeepDialing(ctx context.Context) error { return h.WaitConnected(ctx) }

func (h *memoryHost) Trouble() error {
	if h.outage() != nil {
		return vm.ErrUnreachable
	}
	return nil
}

func (h *memoryHost) WaitConnected(ctx context.Context) error {
	if back := h.outage(); back != nil {
		select {
		case <-back:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// breakLink has another host start an epoch, which ends the session's.
func (m *memoryMachine) breakLink(w *world) {
	other, err := link.Host{}.Connect(w.Context(), m.Dial)
	w.must(err)
	w.must(other.Close())
}
