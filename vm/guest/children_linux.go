package guest

import (
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// children starts processes and reaps them. PID 1 must wait for any child at all,
// which would steal the results of os/exec, so this is used in its place.
type children struct {
	levels  Levels
	exits   chan os.Signal
	running sync.WaitGroup
	reaped  chan struct{} // closed when the reaper has returned

	// starting is shared by those who start a child, and taken by the reaper, so
	// that it never reaps a child that is not in the table yet.
	starting sync.RWMutex
	mu       sync.Mutex
	byPID    map[int]*process
}

// A process leads its own session and process group.
type process struct {
	pid    int
	exited chan struct{}
	status int  // as a shell reports it; set before exited is closed
	own    bool // as in link.Command
}

func newChildren(levels Levels) *children {
	c := &children{levels: levels, exits: make(chan os.Signal, 1), reaped: make(chan struct{}), byPID: map[int]*process{}}
	signal.Notify(c.exits, syscall.SIGCHLD)
	go func() {
		defer close(c.reaped)
		for range c.exits {
			c.reap()
		}
	}()
	return c
}

func (c *children) start(path string, argv []string, attr *syscall.ProcAttr, own bool) (*process, error) {
	c.starting.RLock()
	defer c.starting.RUnlock()
	pid, err := c.levels.Start(path, argv, attr, own)
	if err != nil {
		return nil, err
	}
	p := &process{pid: pid, own: own, exited: make(chan struct{})}
	c.running.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPID[pid] = p
	return p, nil
}

func (c *children) reap() {
	c.starting.Lock()
	defer c.starting.Unlock()
	if os.Getpid() == 1 {
		const anyChild = -1
		for c.collect(anyChild) {
		}
		return
	}
	for _, pid := range slices.Collect(maps.Keys(c.byPID)) {
		c.collect(pid)
	}
}

// collect reaps a child if it has ended.
func (c *children) collect(which int) bool {
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(which, &status, syscall.WNOHANG, nil)
	if err != nil || pid == 0 {
		return false
	}
	if status.Stopped() { // Only those that pauseByTracing holds report that.
		if isSignal := status>>16 == 0; isSignal { // It came just before the pause, and this wait has taken it.
			_ = syscall.Kill(pid, status.StopSignal())
		}
	} else if p := c.byPID[pid]; p != nil {
		delete(c.byPID, pid)
		if p.status = status.ExitStatus(); status.Signaled() {
			p.status = 128 + int(status.Signal())
		}
		close(p.exited)
		c.running.Done()
	}
	return true
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func killGroup(leader int) {
	if leader > 1 { // 0 would mean this process's group, and 1 everything
		_ = syscall.Kill(-leader, syscall.SIGKILL) // it may be gone already
	}
}
