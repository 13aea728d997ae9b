package guest

import (
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/link"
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

// findFolder prints the working folder of the first of some processes whose folder has a name: it
// may have been deleted, or belong to another mount namespace.
const findFolder = `for pid; do dir=$(readlink /proc/$pid/cwd) && [ "$dir" -ef /proc/$pid/cwd ] && printf %s "$dir" && exit; done`

// folderWait keeps a folder on a file system that hangs from holding up a new terminal.
const folderWait = 10 * time.Second

// folderOf returns the working folder of a terminal's job in the foreground, or else of its own
// program, or "". Asking the kernel works for every shell, with no help from its prompt. The
// user does the asking, since a container's root may not look at another's processes.
func (s *Services) folderOf(id string) string {
	t, err := s.terminal(id)
	if err != nil || !t.isRunning() {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), folderWait)
	defer cancel()
	var dir strings.Builder
	_, _ = s.Exec(ctx, link.Command{ // One that fails prints nothing.
		Argv: []string{"sh", "-c", findFolder, "sh", strconv.Itoa(t.foreground()), strconv.Itoa(t.process.pid)},
		Own:  true, Stdin: strings.NewReader(""), Stdout: &dir, Stderr: io.Discard,
	})
	return dir.String()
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
