package guest

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// stopWait is how long a process gets to stop before its children are stopped all the same.
const stopWait = 100 * time.Millisecond

// paused is the processes that PausePrograms has stopped, parents first.
type paused struct {
	mu   sync.Mutex
	pids []int
}

// PausePrograms implements link.Guest. A parent stops before its children and goes on
// after them, so that no shell sees a job of its own stop.
func (s *Services) PausePrograms(pause bool) {
	p := &s.paused
	p.mu.Lock()
	defer p.mu.Unlock()
	if !pause {
		for _, pid := range slices.Backward(p.pids) {
			_ = syscall.Kill(pid, syscall.SIGCONT) // It may have been killed meanwhile.
		}
		p.pids = nil
		return
	}
	// A process that was stopped before its exec would hold up every later start.
	c := s.children
	c.starting.Lock()
	defer c.starting.Unlock()
	isOwn := func(pid int) bool { return c.byPID[pid] != nil && c.byPID[pid].own }
	// Until they stop, they may start more. The host deals with what outruns this.
	const rounds = 8
	for range rounds {
		before, family := len(p.pids), childrenByParent()
		for level := slices.DeleteFunc(family[os.Getpid()], isOwn); len(level) > 0; {
			p.stop(level)
			var next []int
			for _, pid := range level {
				next = append(next, family[pid]...)
				delete(family, pid)
			}
			level = next
		}
		if len(p.pids) == before {
			return
		}
	}
}

// stop leaves alone those that are stopped already, as by Ctrl-Z, so that they stay so.
func (p *paused) stop(pids []int) {
	runs := func(pid int) bool {
		state, _ := stateAndParent(pid)
		return state == 'R' || state == 'S' || state == 'D'
	}
	for _, pid := range pids {
		if runs(pid) && syscall.Kill(pid, syscall.SIGSTOP) == nil {
			p.pids = append(p.pids, pid)
		}
	}
	for deadline := time.Now().Add(stopWait); slices.ContainsFunc(pids, runs) && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
}

func childrenByParent() map[int][]int {
	family := map[int][]int{}
	entries, _ := os.ReadDir("/proc") // Without it, the host pauses the whole sandbox.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			_, parent := stateAndParent(pid)
			family[parent] = append(family[parent], pid)
		}
	}
	return family
}

// stateAndParent returns zeros for a process that has ended.
func stateAndParent(pid int) (state rune, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The second field is the process's own choice of name, in parentheses.
	_, _ = fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d", &state, &parent)
	return state, parent
}
