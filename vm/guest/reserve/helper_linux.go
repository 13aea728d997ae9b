package reserve

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// EnterCommand is the first argument with which the guest's program is to call Enter.
const EnterCommand = "enter"

// The helper reports a failure on the descriptor after the standard ones. Its cgroups' follow.
const (
	failureFD = 3
	// envPrefix hides the program's variables, such as GODEBUG, from the helper's runtime.
	envPrefix = "_"
)

type entry struct {
	Cgroups int
	User    *syscall.Credential
}

// startThroughHelper is syscall.ForkExec for a program that is to be in some cgroups from its
// first instruction. Moving it afterwards would miss the children that it has had by then.
func startThroughHelper(cgroups []*os.File, path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	if len(cgroups) == 0 {
		return syscall.ForkExec(path, argv, attr)
	}
	failures, theirs, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer failures.Close()
	helper := &syscall.ProcAttr{Files: append(slices.Clone(attr.Files), theirs.Fd()), Sys: new(*attr.Sys), Env: []string{"GOMAXPROCS=1"}}
	helper.Sys.Credential = nil
	for _, cgroup := range cgroups {
		helper.Files = append(helper.Files, cgroup.Fd())
	}
	for _, pair := range attr.Env {
		helper.Env = append(helper.Env, envPrefix+pair)
	}
	order, _ := json.Marshal(entry{len(cgroups), attr.Sys.Credential}) // It has only numbers.
	pid, err := syscall.ForkExec("/proc/self/exe", append([]string{"cohort-guest", EnterCommand, string(order), attr.Dir, path}, argv...), helper)
	if theirs.Close(); err != nil {
		return 0, err
	}
	failure, _ := io.ReadAll(failures) // The exec closes it.
	if errno, err := strconv.Atoi(string(failure)); err == nil {
		return 0, syscall.Errno(errno)
	}
	return pid, nil
}

// Enter is the helper, given its arguments after EnterCommand. It turns into the program, or exits.
func Enter(order, dir, path string, argv []string) {
	runtime.LockOSThread() // All that follows is about this thread, which exec makes the only one.
	errno, ok := errors.AsType[syscall.Errno](enter(order, dir, path, argv))
	if !ok {
		errno = unix.EINVAL
	}
	_, _ = unix.Write(failureFD, []byte(strconv.Itoa(int(errno)))) // Else the status tells.
	os.Exit(1)
}

func enter(order, dir, path string, argv []string) error {
	var e entry
	if err := json.Unmarshal([]byte(order), &e); err != nil {
		return err
	}
	var env []string
	for _, pair := range os.Environ() {
		if pair, ok := strings.CutPrefix(pair, envPrefix); ok {
			env = append(env, pair)
		}
	}
	unix.CloseOnExec(failureFD)
	for fd := failureFD + 1; fd <= failureFD+e.Cgroups; fd++ {
		_, _ = unix.Write(fd, []byte("0")) // Else it stays beside the guest, within the sandbox's limits.
		unix.CloseOnExec(fd)
	}
	if e.User != nil {
		var groups []int
		for _, group := range e.User.Groups {
			groups = append(groups, int(group))
		}
		if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(e.User.Gid)), syscall.Setuid(int(e.User.Uid))); err != nil {
			return err
		}
	}
	if err := os.Chdir(dir); err != nil {
		return err
	}
	return syscall.Exec(path, argv, env)
}
