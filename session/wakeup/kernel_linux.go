package wakeup

import (
	"context"
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// awaitKernel costs an idle machine nothing. It sets a timer that never rings, and that the
// kernel cancels whenever the time of day jumps, as after a sleep. It returns if that fails.
func awaitKernel(ctx context.Context, woke func()) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64)}
	if unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil) != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { timer.Close() })()
	for {
		if _, err := timer.Read(make([]byte, 8)); !errors.Is(err, unix.ECANCELED) {
			return
		}
		woke()
	}
}
