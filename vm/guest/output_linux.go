package guest

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"cohort/vm/link"
)

// maxLeftover is the most that a pipe or terminal can hold when its program exits.
const maxLeftover = 1 << 20

// output reads what a process writes to a pipe or terminal. It ends when the
// process has, and what it left is read, even if a child still has the other end.
type output struct {
	file     *os.File
	direct   io.Reader
	leftover int
	exited   bool
}

func newOutput(file *os.File) *output { return &output{file: file, direct: link.Direct(file)} }

// stopWaiting tells a reader of file that the process has exited.
func stopWaiting(file *os.File) {
	_ = file.SetReadDeadline(time.Unix(1, 0)) // if it is closed, nobody waits
}

func (o *output) Read(p []byte) (int, error) {
	if !o.exited {
		n, err := o.direct.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		o.exited = true
	}
	n := 0
	err := control(o.file, func(fd int) (err error) {
		n, err = syscall.Read(fd, p)
		return err
	})
	if err != nil || n == 0 || o.leftover >= maxLeftover {
		return 0, io.EOF
	}
	o.leftover += n
	return n, nil
}

// control calls f with the descriptor, and leaves it non-blocking as Fd would not.
func control(file *os.File, f func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return os.ErrClosed
	}
	return err
}
