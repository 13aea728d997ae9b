package guest

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/procfs"
)

// stopWait is how long a process gets to stop before its children are stopped all the same.
const stopWait = 100 * time.Millisecond

// paused knows how to undo each pause.
type paused struct {
	mu   sync.Mutex
	undo []func()
}

// PausePrograms implements link.Guest. A parent stops before its children and goes on
// after them, so that no shell sees a job of its own stop. Those that are stopped
// already, as by Ctrl-Z, are left alone, so that they stay so.
func (s *Services) PausePrograms(pause bool) {
	p := &s.paused
	p.mu.Lock()
	defer p.mu.Unlock()
	if !pause {
		for _, undo := range slices.Backward(p.undo) {
			undo()
		}
		p.undo = nil
		return
	}
	// A process that was stopped before its exec would hold up every later start.
	s.children.starting.Lock()
	defer s.children.starting.Unlock()
	if s.config.GVisor {
		p.undo = append(p.undo, s.children.pauseByTracing())
	} else {
		p.undo = append(p.undo, s.children.pauseBySignal())
	}
}

func (c *children) pauseBySignal() (undo func()) {
	pids := c.stopAll(func(pid int) []int {
		if procfs.Runs(pid) && syscall.Kill(pid, syscall.SIGSTOP) == nil {
			return []int{pid}
		}
		return nil
	})
	return func() {
		for _, pid := range slices.Backward(pids) {
			_ = syscall.Kill(pid, syscall.SIGCONT) // It may have been killed meanwhile.
		}
	}
}

// pauseByTracing holds each thread as a debugger would, until the tracing thread ends.
func (c *children) pauseByTracing() (undo func()) {
	held, release := make(chan []int), make(chan struct{})
	goOnDoomedThread(func() {
		held <- c.stopAll(func(pid int) (threads []int) {
			for _, thread := range procfs.Threads(pid) {
				if procfs.Runs(thread) && unix.PtraceSeize(thread) == nil && unix.PtraceInterrupt(thread) == nil {
					threads = append(threads, thread)
				}
			}
			return threads
		})
		<-release
	})
	threads := <-held
	return func() {
		close(release)
		awaitNone(threads, func(thread int) bool { return procfs.State(thread) == 't' })
	}
}

// goOnDoomedThread starts f on a thread that ends with it.
func goOnDoomedThread(f func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // The main thread never ends. Go parks it for good instead.
			goOnDoomedThread(f)
		} else {
			f()
		}
	}()
}

// stopAll calls stop for each program, parents first, and returns all that it has stopped.
func (c *children) stopAll(stop func(pid int) []int) (stopped []int) {
	isOwn := func(pid int) bool { return c.byPID[pid] != nil && c.byPID[pid].own }
	// Until they stop, they may start more. The host deals with what outruns this.
	const rounds = 8
	for range rounds {
		before, family := len(stopped), procfs.ChildrenByParent()
		for level := slices.DeleteFunc(family[os.Getpid()], isOwn); len(level) > 0; {
			var stopping, next []int
			for _, pid := range level {
				stopping, next = append(stopping, stop(pid)...), append(next, family[pid]...)
				delete(family, pid)
			}
			awaitNone(stopping, procfs.Runs)
			stopped, level = append(stopped, stopping...), next
		}
		if len(stopped) == before {
			break
		}
	}
	return stopped
}

func awaitNone(pids []int, is func(pid int) bool) {
	for deadline := time.Now().Add(stopWait); slices.ContainsFunc(pids, is) && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
}
