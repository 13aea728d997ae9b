package hostproc

import (
	"context"

	"golang.org/x/sys/unix"
)

// A Watch follows the process that a machine lives in.
type Watch struct {
	// Life ends once the process has, and has been cleaned up after.
	Life context.Context

	process Process
	signal  unix.Signal // set before Life ends
	release context.CancelFunc
	watched chan struct{} // closed when the watching goroutine returns
}

// Watch returns os.ErrProcessDone if p has ended. Otherwise p's end calls cleanUp,
// and then ends Life with the cause ended.
func (p Process) Watch(cleanUp func() error, ended error) (*Watch, error) {
	h, err := p.open()
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancelCause(context.Background())
	watching, release := context.WithCancel(context.Background())
	w := &Watch{Life: life, process: p, release: release, watched: make(chan struct{})}
	go func() {
		defer close(w.watched)
		defer h.Close()
		if h.wait(watching) == nil {
			w.signal = h.signal()
			_ = cleanUp() // the next use of the machine's folder tries again
			end(ended)
		}
	}()
	return w, nil
}

// WhileAlive returns a context that also ends when Life does, with its cause.
func (w *Watch) WhileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(w.Life, func() { cancel(context.Cause(w.Life)) })
	return ctx, func() { stop(); cancel(nil) }
}

// Wait returns once Life has ended or w is released.
func (w *Watch) Wait() { <-w.watched }

// Release stops watching. The process runs on.
func (w *Watch) Release() {
	w.release()
	w.Wait()
}
