package guest

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// sparePTYs are kept open for the panes that are started when programs hold all others.
type sparePTYs [][2]*os.File

// fill opens as many as are missing and can be had.
func (s *sparePTYs) fill(count int) {
	for len(*s) < count {
		master, slave, err := openPTY()
		if err != nil {
			return
		}
		*s = append(*s, [2]*os.File{master, slave})
	}
}

// open is openPTY that falls back on a spare.
func (s *sparePTYs) open() (master, slave *os.File, err error) {
	if master, slave, err = openPTY(); err != nil && len(*s) > 0 {
		master, slave, err = (*s)[0][0], (*s)[0][1], nil
		*s = (*s)[1:]
	}
	return master, slave, err
}

// openPTY returns a master that Go's poller serves, so that Close unblocks it.
func openPTY() (master, slave *os.File, err error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, slave.Close())
	}
	if err := errors.Join(unix.SetNonblock(fd, true), eraseWholeCharacters(fd)); err != nil {
		return nil, nil, errors.Join(err, unix.Close(fd), slave.Close())
	}
	return os.NewFile(uintptr(fd), "terminal"), slave, nil
}

func eraseWholeCharacters(fd int) error {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
}
