package tty

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
)

// The major numbers of /dev/pts. Opening a name such as /dev/tty again gives another device.
const firstPTS, lastPTS = 136, 143

// reopen opens the PTY f again, non-blocking and with flags that no other process
// shares. It returns nil if that cannot be done, as under su.
func reopen(f *os.File) (own *os.File) {
	_ = hostfs.Control(f, func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR || unix.Major(stat.Rdev) < firstPTS || unix.Major(stat.Rdev) > lastPTS {
			return err
		}
		again, err := unix.Open("/proc/self/fd/"+strconv.Itoa(fd), unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			own = os.NewFile(uintptr(again), "terminal")
		}
		return err
	})
	return own
}
