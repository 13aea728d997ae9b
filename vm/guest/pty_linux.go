package guest

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// A ptyPair is both ends of a PTY.
type ptyPair struct {
	master *master
	slave  *os.File
}

// sparePTYs are kept open for the panes that are started when programs hold all others.
type sparePTYs []ptyPair

// fill opens as many as are missing and can be had.
func (s *sparePTYs) fill(count int) {
	for len(*s) < count {
		master, slave, err := openPTY()
		if err != nil {
			return
		}
		*s = append(*s, ptyPair{master, slave})
	}
}

// open is openPTY that falls back on a spare.
func (s *sparePTYs) open() (m *master, slave *os.File, err error) {
	if m, slave, err = openPTY(); err != nil && len(*s) > 0 {
		m, slave, err = (*s)[0].master, (*s)[0].slave, nil
		*s = (*s)[1:]
	}
	return m, slave, err
}

func openPTY() (m *master, slave *os.File, err error) {
	polledMaster, polledSlave, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer polledMaster.Close()
	defer polledSlave.Close()
	if slave, err = unpolled(polledSlave); err != nil {
		return nil, nil, err
	}
	file, err := unpolled(polledMaster)
	if err == nil {
		m, err = newMaster(file)
	}
	if err != nil {
		return nil, nil, errors.Join(err, slave.Close())
	}
	return m, slave, nil
}

// unpolled returns a blocking copy of file that Go's poller does not hear of. Else a
// thread would wake each time that there is room for more output.
func unpolled(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0) // Fd makes it blocking.
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

func eraseWholeCharacters(fd int) error {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
}
