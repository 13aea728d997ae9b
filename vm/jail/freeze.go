//go:build linux

package jail

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/confine"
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
	// The end of the tracing thread lets all go.
	confine.OnDoomedThread(func() {
		if err = freeze(ctx, first); err == nil {
			err = f()
		}
	})
	return err
}

func freeze(ctx context.Context, first int) error {
	seen := map[int]bool{}
	for ctx.Err() == nil {
		var stopping []int
		known := len(seen)
		for _, thread := range threadsUnder(first) {
			if seen[thread] {
				continue
			}
			seen[thread] = true
			if err := unix.PtraceSeize(thread); err == nil {
				_ = unix.PtraceInterrupt(thread) // it can only have ended
				stopping = append(stopping, thread)
			} else if len(seen) == 1 {
				return problem.New("cannot pause it: %w", os.NewSyscallError("ptrace", err)).Hint("Stop the sandbox first")
			}
			// Any other is ending, or is traced by a thread that is held in its place.
		}
		if len(seen) == known {
			return nil
		}
		// Until they stop, they may start more.
		for deadline := time.Now().Add(stopWait); len(stopping) > 0 && time.Now().Before(deadline); {
			if state, _ := readStat(stopping[0]); state == 'R' || state == 'S' || state == 'D' {
				_ = vm.Sleep(ctx, 200*time.Microsecond) // the outer loop notices the end of ctx
			} else {
				stopping = stopping[1:]
			}
		}
	}
	return context.Cause(ctx)
}

// threadsUnder lists the threads of a process and of its descendants, parents first.
func threadsUnder(first int) (threads []int) {
	children := map[int][]int{}
	for _, pid := range numbersIn("/proc") {
		_, parent := readStat(pid)
		children[parent] = append(children[parent], pid)
	}
	for queue := []int{first}; len(queue) > 0; queue = queue[1:] {
		threads = append(threads, numbersIn(fmt.Sprintf("/proc/%d/task", queue[0]))...)
		queue = append(queue, children[queue[0]]...)
		delete(children, queue[0])
	}
	return threads
}

func numbersIn(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir) // a process that has ended has no threads
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// readStat returns zeros for a thread that has ended.
func readStat(thread int) (state rune, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
	// The second field is the process's own choice of name, in parentheses.
	_, _ = fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d", &state, &parent)
	return state, parent
}
