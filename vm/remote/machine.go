package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"cohort/vm"
)

// consoleWait is short, as the console only adorns an error.
const consoleWait = 5 * time.Second

var errEnded = errors.New("the machine has ended")

// machine is a watch on a machine of the host's, through any number of connections.
type machine struct {
	host      *Host
	about     request
	isolation vm.Isolation

	life    context.Context // ends only when the host says that the machine has
	end     context.CancelFunc
	last    atomic.Pointer[reply] // set at the end
	release context.CancelFunc
	watched chan struct{} // closed when the watching goroutine returns
}

func watch(host *Host, about request, isolation vm.Isolation) *machine {
	m := &machine{host: host, about: about, isolation: isolation, watched: make(chan struct{})}
	m.life, m.end = context.WithCancel(context.Background())
	var ctx context.Context
	ctx, m.release = context.WithCancel(m.life)
	go func() {
		defer close(m.watched)
		for host.KeepDialing(ctx) == nil {
			result, err := host.call(ctx, callAwaitEnd, about, quiet)
			if err == nil || errors.Is(err, vm.ErrStopped) || errors.Is(err, vm.ErrSuspended) {
				m.endWith(result)
				return
			}
			_ = vm.Sleep(ctx, minPause) // Whatever went wrong, it says nothing of the machine.
		}
	}()
	return m
}

func (m *machine) endWith(last reply) {
	m.last.CompareAndSwap(nil, &last)
	m.end()
}

// Cause implements vm.Explained.
func (m *machine) Cause() error {
	if last := m.last.Load(); last != nil {
		return last.Cause.Err()
	}
	return nil
}

func (m *machine) Isolation() vm.Isolation { return m.isolation }
func (m *machine) Done() <-chan struct{}   { return m.life.Done() }

func (m *machine) Release() {
	m.release()
	<-m.watched
}

func (m *machine) Console() string {
	if last := m.last.Load(); last != nil {
		return last.Text
	}
	if m.host.Trouble() != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), consoleWait)
	defer cancel()
	result, _ := m.host.call(ctx, callConsole, m.about, quiet)
	return result.Text
}

func (m *machine) Kill() error {
	if m.life.Err() != nil {
		return nil // The id may be a later run's by now.
	}
	if err := m.host.Trouble(); err != nil {
		return err
	}
	result, err := m.host.call(context.Background(), callKill, m.about, quiet)
	if err != nil && !errors.Is(err, vm.ErrStopped) && !errors.Is(err, vm.ErrSuspended) {
		return err
	}
	m.endWith(result)
	return nil
}

// NextShortage implements vm.Guarded. It waits for a host that is out of reach.
func (m *machine) NextShortage(ctx context.Context, last vm.Shortage) (vm.Shortage, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.life, cancel)()
	about := m.about
	about.Shortage = last
	for m.host.KeepDialing(ctx) == nil && ctx.Err() == nil {
		result, err := m.host.call(ctx, callShortage, about, quiet)
		if !errors.Is(err, vm.ErrUnreachable) {
			return result.Shortage, err
		}
		_ = vm.Sleep(ctx, minPause) // The loop sees its error.
	}
	return last, errEnded
}

// Instruct implements vm.Guarded. It waits for a host that is out of reach.
func (m *machine) Instruct(ctx context.Context, order vm.GuardOrder) error {
	if err := m.host.KeepDialing(ctx); err != nil {
		return err
	}
	about := m.about
	about.Order = order
	_, err := m.host.call(ctx, callInstruct, about, quiet)
	return err
}

// Dial waits for a host that is out of reach.
func (m *machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(m.life, func() { cancel(errEnded) })()
	if m.life.Err() != nil {
		return nil, errEnded
	}
	if err := m.host.KeepDialing(ctx); err != nil {
		return nil, err
	}
	// The pipe lets Close unblock a Read and a Write even while the connection stalls.
	near, far := net.Pipe()
	stream, endStream := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, endStream)()
	_, fromGuest, err := m.host.open(stream, callDial, m.about, far, quiet)
	if err != nil {
		endStream()
		return nil, errors.Join(context.Cause(ctx), err, near.Close())
	}
	go func() {
		defer endStream()
		_, _ = io.Copy(far, fromGuest) // The link sees either failure as a broken carrier.
		far.Close()
		fromGuest.Close()
	}()
	return near, nil
}
