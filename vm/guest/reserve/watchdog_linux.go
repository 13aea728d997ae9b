package reserve

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/procfs"
)

const (
	// processCost is the host's memory that gVisor takes for a process, and keeps for the next.
	processCost = 384 << 10
	// fastestGrowth is how many bytes programs are thought to take in a second, at most.
	fastestGrowth = 2 << 30
	// MaxWatchedTasks is low, as each process takes up to a dozen of the host's threads.
	MaxWatchedTasks = 1024
	watchedTaskStep = 32
)

// MemoryEnv tells a guest to run a Watchdog, for so many bytes.
const MemoryEnv = "COHORT_MEMORY"

// A Watchdog keeps programs to their levels on gVisor. To the host's cgroups all of them are
// that kernel, which has no OOM killer, and ends with the first process that the host kills.
// It tells of no shortage either, so the Watchdog looks: the more often, the less is left.
type Watchdog struct {
	memory, tasks   int64
	kills, refusals atomic.Int64
	starting        sync.Mutex

	mu            sync.Mutex
	mostProcesses int64
	crowded       bool
}

// Watch starts a Watchdog.
func Watch(memory int64) *Watchdog {
	w := &Watchdog{memory: memory, tasks: min(memory>>20, MaxWatchedTasks)}
	go func() {
		for {
			// What is taken between two looks must fit in the reserve.
			left := w.look() + MemoryStep
			time.Sleep(min(time.Duration(left>>10)*time.Second/(fastestGrowth>>10), time.Second))
		}
	}()
	return w
}

// Start is syscall.ForkExec at the first level that has room, or if own, beyond the last.
func (w *Watchdog) Start(path string, argv []string, attr *syscall.ProcAttr, own bool) (int, error) {
	tasks, _ := usage()
	most := w.tasks
	for range len(levels) - 1 {
		if own || most-tasks < watchedTaskStep/2 {
			most += watchedTaskStep
		}
	}
	if own {
		most += watchedTaskStep
	}
	// A child takes its limit from this process.
	w.starting.Lock()
	defer w.starting.Unlock()
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &limit); err != nil {
		return 0, err
	}
	if err := unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: min(uint64(most), limit.Max), Max: limit.Max}); err != nil {
		return 0, err
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NPROC, &limit) }() // A soft limit can always be put back.
	return syscall.ForkExec(path, argv, attr)
}

// Hits counts the programs killed for want of memory, and the times that tasks were at their limit.
func (w *Watchdog) Hits() (kills, refusals int64) {
	w.look()
	return w.kills.Load(), w.refusals.Load()
}

// MissesRefusals is true, as a program can reach the limit and end between two looks.
func (*Watchdog) MissesRefusals() bool { return true }

// usage is cheap. Its memory includes the cache of files.
func usage() (tasks, memory int64) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad address.
	return int64(info.Procs), int64(info.Totalram-info.Freeram) * int64(info.Unit)
}

// look kills the largest program if too much memory is taken, and returns how much is left.
func (w *Watchdog) look() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	tasks, used := usage()
	if tasks >= w.tasks && !w.crowded {
		w.refusals.Add(1)
	}
	w.crowded = tasks >= w.tasks
	if tasks > w.mostProcesses+watchedTaskStep {
		w.mostProcesses = max(w.mostProcesses, int64(len(programs())))
	}
	most := w.memory - w.mostProcesses*processCost
	if used > most {
		used = Number(readFile("/proc/meminfo"), "AnonPages:") << 10 // gVisor counts tmpfs in that.
	}
	if used > most && w.killLargest() {
		w.kills.Add(1)
	}
	return max(most-used, 0)
}

func (w *Watchdog) killLargest() bool {
	var victim int
	var largest int64
	for _, pid := range programs() {
		if size := resident(pid); size > largest {
			victim, largest = pid, size
		}
	}
	if victim == 0 || unix.Kill(victim, unix.SIGKILL) != nil {
		return false
	}
	// Until its memory is free, the next look would kill another.
	for start := time.Now(); resident(victim) > 0 && time.Since(start) < 5*time.Second; {
		time.Sleep(time.Millisecond)
	}
	return true
}

func resident(pid int) int64 {
	var size, pages int64
	_, _ = fmt.Sscan(readFile(fmt.Sprintf("/proc/%d/statm", pid)), &size, &pages) // One that has ended has none.
	return pages
}

func programs() []int {
	return slices.DeleteFunc(procfs.Processes(), func(pid int) bool { return pid == 1 })
}
