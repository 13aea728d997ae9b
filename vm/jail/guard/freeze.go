//go:build linux

package guard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/confine"
	"cohort/vm/guest/procfs"
	"cohort/vm/problem"
)

// stopWait is how long threads get to finish the system calls that they are in.
// One that takes longer cannot return to its program either.
const stopWait = 2 * time.Second

// whileFrozen runs f while no thread of the process first, or of a descendant, runs.
//
// It holds them as a debugger would. Unlike SIGSTOP, that is invisible to a shell's
// job control. Unlike a freezer, it needs no cgroup, and ends if this process dies.
func whileFrozen(ctx context.Context, first int, f func() error) (err error) {
	var signalled []int
	// The end of the tracing thread lets all go.
	confine.OnDoomedThread(func() {
		if signalled, err = freeze(ctx, first); err == nil {
			err = f()
		}
	})
	for _, thread := range signalled {
		_ = unix.Kill(thread, unix.SIGCONT) // it can only have ended
	}
	return err
}

// A Freezer is whileFrozen for a caller that does not know for how long.
type Freezer struct {
	First int
	thaw  func() // nil unless it holds the machine
	since time.Time
	// hasDebuggers means that some threads are not held by the freezer itself.
	hasDebuggers bool
}

// Hold may be called again while it lasts.
func (z *Freezer) Hold() error {
	if z.thaw != nil {
		// What is killed while it is held cannot end until it is let go.
		if procfs.State(z.First) != 't' {
			return errors.Join(z.LetGo(), os.ErrProcessDone)
		}
		if z.hasDebuggers && time.Since(z.since) > stopWait {
			z.killRunaways()
		}
		return nil
	}
	held, release, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- whileFrozen(context.Background(), z.First, func() error { close(held); <-release; return nil })
	}()
	select {
	case err := <-ended:
		return err
	case <-held:
		z.thaw = func() { close(release); <-ended } //nolint:errcheck // It is the nil above.
		z.since, z.hasDebuggers = time.Now(), len(notHeld(z.First)) > 0
		return nil
	}
}

// killRunaways ends programs that debug each other, and so set each other going again.
func (z *Freezer) killRunaways() {
	for _, thread := range notHeld(z.First) {
		if state := procfs.State(thread); state == 'R' || state == 'S' {
			_ = unix.Kill(thread, unix.SIGKILL) // it can only have ended
		}
	}
}

// notHeld lists the threads that first's tracer does not trace.
func notHeld(first int) []int {
	ours := tracerOf(first)
	return slices.DeleteFunc(threadsOf(processesUnder(first)), func(thread int) bool {
		return procfs.State(thread) == 'Z' || tracerOf(thread) == ours
	})
}

// LetGo ends any Hold.
func (z *Freezer) LetGo() error {
	if z.thaw != nil {
		z.thaw()
	}
	z.thaw = nil
	return nil
}

// seizeFirst waits its turn, as a snapshot and the guard may both want the machine.
func seizeFirst(ctx context.Context, first int) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		traced := tracerOf(first) != 0
		err := unix.PtraceSeize(first)
		if err == nil {
			return nil
		}
		if traced = traced || tracerOf(first) != 0; !traced || vm.Sleep(ctx, 5*time.Millisecond) != nil {
			return problem.New("cannot pause it: %w", os.NewSyscallError("ptrace", err)).Hint("Stop the sandbox first")
		}
	}
}

// freeze returns the threads that it had to stop with a signal.
func freeze(ctx context.Context, first int) (signalled []int, err error) {
	if err := seizeFirst(ctx, first); err != nil {
		return nil, err
	}
	seen := map[int]bool{}
	var debugged []int
	// A writer gets far while all of the host's processes are listed, so the quick way comes first.
	for list := descendantsByKernel; ctx.Err() == nil; list = processesUnder {
		var stopping []int
		known := len(seen)
		for _, thread := range threadsOf(list(first)) {
			if seen[thread] {
				continue
			}
			seen[thread] = true
			if thread == first || unix.PtraceSeize(thread) == nil {
				_ = unix.PtraceInterrupt(thread) // it can only have ended
				stopping = append(stopping, thread)
			} else {
				debugged = append(debugged, thread)
			}
		}
		// A signal stops these until their debugger goes on. One that was not yet held may have dropped it.
		for _, thread := range debugged {
			if procfs.State(thread) != 't' && tracerOf(thread) != 0 {
				_, _, _ = unix.Syscall(unix.SYS_TKILL, uintptr(thread), uintptr(unix.SIGSTOP), 0)
				signalled = append(signalled, thread)
			}
		}
		if len(seen) == known {
			return signalled, nil
		}
		// Until they stop, they may start more.
		for deadline := time.Now().Add(stopWait); len(stopping) > 0 && time.Now().Before(deadline); {
			if procfs.Runs(stopping[0]) && !waitsForGuest(stopping[0]) {
				_ = vm.Sleep(ctx, 200*time.Microsecond) // the outer loop notices the end of ctx
			} else {
				stopping = stopping[1:]
			}
		}
	}
	return signalled, context.Cause(ctx)
}

// waitsForGuest reports whether a thread's rename is held until the guest has seen it. It does nothing while that stands still.
func waitsForGuest(thread int) bool {
	where, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", thread)) // Without it, the pause is only longer.
	return bytes.HasPrefix(where, []byte("seccomp"))
}

func threadsOf(processes []int) (threads []int) {
	for _, pid := range processes {
		threads = append(threads, procfs.Threads(pid)...)
	}
	return threads
}

// descendantsByKernel is processesUnder that may miss some, and on a kernel without such lists all.
func descendantsByKernel(first int) []int {
	found := []int{first}
	for i := 0; i < len(found); i++ {
		for _, thread := range threadsOf(found[i : i+1]) {
			children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/children", found[i], thread))
			for child := range bytes.FieldsSeq(children) {
				if pid, err := strconv.Atoi(string(child)); err == nil {
					found = append(found, pid)
				}
			}
		}
	}
	return found
}

// processesUnder lists a process and its descendants, parents first.
func processesUnder(first int) []int {
	children := procfs.ChildrenByParent()
	found := []int{first}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
		delete(children, found[i])
	}
	return found
}

// tracerOf is 0 for a thread that has none, or has ended.
func tracerOf(thread int) (tracer int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := bytes.Cut(status, []byte("\nTracerPid:"))
	_, _ = fmt.Sscan(string(rest), &tracer)
	return tracer
}
