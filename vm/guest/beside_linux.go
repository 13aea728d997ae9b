package guest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// foreground returns the process group that has the terminal, or 0.
func (t *terminal) foreground() int {
	var group uint32
	_ = control(t.master, func(fd int) (err error) {
		group, err = unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
		return err
	})
	return int(group)
}

// folder returns the working folder of the job in the foreground, or else of the terminal's
// own program, or "". Asking the kernel works for every shell, with no help from its prompt.
func (t *terminal) folder() string {
	if !t.isRunning() {
		return ""
	}
	for _, pid := range []int{t.foreground(), t.process.pid} {
		link := fmt.Sprintf("/proc/%d/cwd", pid)
		dir, _ := os.Readlink(link) // What cannot be read fails below.
		actual, err := os.Stat(link)
		// The name may have been deleted, or belong to another mount namespace.
		if named, namedErr := os.Stat(dir); err == nil && namedErr == nil && os.SameFile(actual, named) {
			return dir
		}
	}
	return ""
}

// startIn is start on a terminal, in the folder dir if that is given and the user may enter it.
func (p program) startIn(dir string, c *children, slave *os.File) (*process, *startFailure) {
	stdio := [3]*os.File{slave, slave, slave}
	if dir != "" {
		there := p
		there.dir, p.env["PWD"] = dir, dir
		if child, failure := there.start(c, stdio, true); failure == nil {
			return child, nil
		}
		p.env["PWD"] = p.dir
	}
	return p.start(c, stdio, true)
}
