package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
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

// folderWait keeps a program that does not answer from holding up a new terminal.
const folderWait = 10 * time.Second

// folderOf returns the working folder of a terminal's job in the foreground, or else of its own
// program, or "". Asking the kernel works for every shell, with no help from its prompt.
func (s *Services) folderOf(id string) string {
	t, err := s.terminal(id)
	if err != nil || !t.isRunning() {
		return ""
	}
	for _, pid := range []int{t.foreground(), t.process.pid} {
		if dir := s.workingFolder(fmt.Sprintf("/proc/%d/cwd", pid)); dir != "" {
			return dir
		}
	}
	return ""
}

// workingFolder reads a process's link to its folder. It returns "" unless the name leads there
// too, as the folder may have been deleted or belong to another mount namespace.
func (s *Services) workingFolder(cwd string) string {
	dir, err := os.Readlink(cwd)
	if errors.Is(err, fs.ErrPermission) {
		return s.workingFolderAsUser(cwd)
	}
	actual, err := os.Stat(cwd)
	if named, namedErr := os.Stat(dir); err != nil || namedErr != nil || !os.SameFile(actual, named) {
		return ""
	}
	return dir
}

// workingFolderAsUser is for a container, whose root may not look at another user's processes.
// It cannot serve everywhere, since gVisor lets only a process's ancestors look.
func (s *Services) workingFolderAsUser(cwd string) string {
	ctx, cancel := context.WithTimeout(context.Background(), folderWait)
	defer cancel()
	var dir strings.Builder
	_, _ = s.Exec(ctx, link.Command{ // One that fails prints nothing.
		Argv: []string{"sh", "-c", `dir=$(readlink "$0") && [ "$dir" -ef "$0" ] && printf %s "$dir"`, cwd},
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
