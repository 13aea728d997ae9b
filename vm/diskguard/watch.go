package diskguard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/hostfs"
)

const (
	// answerWait allows for a guard that starts on a busy host.
	answerWait = time.Minute
	retryTime  = 200 * time.Millisecond
)

// shown is a state that others can wait on.
type shown struct {
	mu      sync.Mutex
	state   vm.Shortage
	changed chan struct{}
}

func (s *shown) get() (vm.Shortage, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.state, s.changed
}

func (s *shown) set(state vm.Shortage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state != s.state && s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	s.state = state
}

func (s *shown) next(ctx context.Context, last vm.Shortage) (vm.Shortage, error) {
	for {
		state, changed := s.get()
		if state != last {
			return state, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return last, context.Cause(ctx)
		}
	}
}

// A Watch follows a machine's guard. It implements vm.Guarded.
type Watch struct {
	shown   shown
	life    context.Context
	release context.CancelFunc
	ended   chan struct{}

	mu        sync.Mutex
	conn      net.Conn // nil while there is no guard
	diskBytes int64
}

// Watch starts a guard if there is none, and returns once that has told its state.
// Even after an error the Watch goes on trying, until it is released or life ends.
func (k Kind[A]) Watch(life context.Context, post Post[A]) (*Watch, error) {
	w := &Watch{ended: make(chan struct{}), diskBytes: post.DiskBytes}
	w.life, w.release = context.WithCancel(life)
	first := make(chan error, 1)
	report := func(err error) {
		select {
		case first <- err:
		default:
		}
	}
	go func() {
		defer close(w.ended)
		for {
			w.mu.Lock()
			post.DiskBytes = w.diskBytes
			w.mu.Unlock()
			err := k.ensure(post)
			if err == nil {
				err = w.follow(post.Dir, func() { report(nil) })
			}
			if post.Process.WaitFor(0) {
				err = nil // Whoever waits for the machine has more to say of that.
			}
			if report(err); vm.Sleep(w.life, retryTime) != nil {
				return
			}
		}
	}()
	if err := <-first; err != nil {
		return w, fmt.Errorf("the guard of the host's disk does not run: %w", err)
	}
	return w, nil
}

// follow returns once the guard or the Watch has ended.
func (w *Watch) follow(dir string, answered func()) error {
	// The socket is there before its guard, so only one that has died refuses.
	ctx, cancel := context.WithTimeout(w.life, time.Second)
	defer cancel()
	conn, err := hostfs.Untrusted(dir).Dial(ctx, socketName)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(w.life, func() { conn.Close() })()
	defer w.use(nil)
	w.use(conn)
	silent := time.AfterFunc(answerWait, func() { conn.Close() })
	defer silent.Stop()
	for in := json.NewDecoder(conn); ; answered() {
		var state vm.Shortage
		if err := in.Decode(&state); err != nil {
			return err
		}
		silent.Stop()
		w.shown.set(state)
	}
}

func (w *Watch) use(conn net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn = conn; conn != nil {
		_ = json.NewEncoder(conn).Encode(vm.GuardOrder{DiskBytes: w.diskBytes}) // The next read fails too.
	}
}

// Shortage is what the guard last said.
func (w *Watch) Shortage() vm.Shortage {
	state, _ := w.shown.get()
	return state
}

// NextShortage implements vm.Guarded.
func (w *Watch) NextShortage(ctx context.Context, last vm.Shortage) (vm.Shortage, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.life, func() { cancel(os.ErrProcessDone) })()
	return w.shown.next(ctx, last)
}

// Instruct implements vm.Guarded. A limit also holds for later guards.
func (w *Watch) Instruct(_ context.Context, order vm.GuardOrder) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if order.DiskBytes > 0 {
		w.diskBytes = order.DiskBytes
	}
	if w.conn == nil {
		return errors.New("the guard of the host's disk does not run")
	}
	return json.NewEncoder(w.conn).Encode(order)
}

// Release stops following. The guard stays.
func (w *Watch) Release() {
	w.release()
	<-w.ended
}
