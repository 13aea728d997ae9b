package guest

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// How long programs get to end when asked, and to be gone when killed.
const (
	termGrace = 5 * time.Second
	killGrace = 2 * time.Second
)

// EndPrograms ends every other process, gently at first. Only PID 1 may call it.
func EndPrograms() {
	signalAll(termGrace, unix.SIGTERM, unix.SIGCONT)
	signalAll(killGrace, unix.SIGKILL)
}

// signalAll signals every other process, and waits until none is left or time is up.
func signalAll(limit time.Duration, signals ...unix.Signal) {
	const everyone = -1
	for _, signal := range signals {
		_ = unix.Kill(everyone, signal) // there may be nobody
	}
	for start := time.Now(); time.Since(start) < limit; time.Sleep(5 * time.Millisecond) {
		// Every process descends from this one. The reaping is left to the services.
		if errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD) {
			return
		}
	}
}
