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

// openPTY returns a master that Go's poller serves, so that Close unblocks it, and a slave
// that it does not, or a thread would wake each time that there is room for more output.
func openPTY() (master, slave *os.File, err error) {
	firstMaster, firstSlave, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer firstMaster.Close()
	defer firstSlave.Close()
	if err := control(firstMaster, eraseWholeCharacters); err != nil {
		return nil, nil, err
	}
	if slave, err = duplicate(firstSlave, false); err != nil {
		return nil, nil, err
	}
	if master, err = duplicate(firstMaster, true); err != nil {
		return nil, nil, errors.Join(err, slave.Close())
	}
	return master, slave, nil
}

// duplicate relies on os, which gives the poller only a descriptor that is non-blocking.
func duplicate(file *os.File, polled bool) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, polled); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "terminal"), nil
}

func eraseWholeCharacters(fd int) error {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
}
