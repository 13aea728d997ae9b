//go:build linux

// Package userns runs a function of this program in new namespaces, as a
// sandbox's root: all-powerful over the sandbox's files, and nobody on the host.
//
// The function runs in a helper, which is this program started again. The helper
// begins as the caller, so that it can open the caller's files, and then calls
// SwitchUser. It is the first process of its PID namespace, so all that it starts and
// mounts ends with it. The package holds no state, and no goroutine outlives the
// call that started it.
package userns

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// The helper's descriptors after the standard ones.
const (
	orderFD = 3
	// ExtraFD is where the helper has Command.Extra.
	ExtraFD = 4
)

// A Task is a function that helpers can run. A is sent to it as JSON.
type Task[A any] struct{ name string }

type request[A any] struct {
	IDs        IDs
	KeepGroups bool
	Argument   A
}

// A Helper is the process that runs a Task.
type Helper struct {
	IDs        IDs
	keepGroups bool
}

// Define names a task. Call it to initialise a package's variable: in a helper
// for that task it runs do and exits, before any program's or test's main.
func Define[A any](name string, do func(Helper, A) error) Task[A] {
	name = "cohort-" + name
	if os.Args[0] != name || os.Getpid() != 1 {
		return Task[A]{name}
	}
	// The order comes once the helper is admitted, and never if its parent has died.
	// Its descriptor stays taken, so that a task can put another in its place.
	orders := os.NewFile(orderFD, "order")
	defer orders.Close()
	var o request[A]
	err := json.NewDecoder(orders).Decode(&o)
	if err == nil {
		unix.Umask(0o022)
		err = do(Helper{o.IDs, o.KeepGroups}, o.Argument)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, problem.Text(err))
		os.Exit(1)
	}
	os.Exit(0)
	panic("unreachable")
}

// SwitchUser gives up being the caller, for the namespace's first user.
func (h Helper) SwitchUser() error {
	if !h.keepGroups {
		if err := syscall.Setgroups(nil); err != nil {
			return os.NewSyscallError("setgroups", err)
		}
	}
	id := h.IDs.First
	return errors.Join(os.NewSyscallError("setresgid", syscall.Setresgid(id, id, id)), os.NewSyscallError("setresuid", syscall.Setresuid(id, id, id)))
}

// Command says how to start a helper.
type Command struct {
	IDs IDs
	// Isolated gives it a network, IPC objects and a host name of its own too.
	Isolated bool
	Stdin    io.Reader
	Extra    *os.File
}

// Start starts a helper that outlives this process, and that the caller must reap.
// It runs its task only once admit has returned nil.
func (t Task[A]) Start(c Command, argument A, output *os.File, admit func(pid int) error) error {
	cmd := t.command(context.Background(), c)
	cmd.Stdout, cmd.Stderr = output, output
	if err := start(cmd, c.IDs, argument, admit); err != nil {
		return err
	}
	return cmd.Process.Release()
}

// Run runs the task to its end, or kills it when ctx ends. It returns what the
// task printed. An error has the task's own words, which may quote the guest's.
func (t Task[A]) Run(ctx context.Context, c Command, argument A) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := t.command(ctx, c)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := start(cmd, c.IDs, argument, func(int) error { return nil }); err != nil {
		return nil, err
	}
	err := cmd.Wait()
	if words := bytes.TrimSpace(stderr.Bytes()); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err != nil && len(words) > 0 {
		err = Explain(errors.New(string(words)))
	}
	return stdout.Bytes(), err
}

func (t Task[A]) command(ctx context.Context, c Command) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env, cmd.Dir, cmd.Stdin = []string{t.name}, []string{}, "/", c.Stdin
	cmd.ExtraFiles = []*os.File{nil, c.Extra}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	if c.Isolated {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	}
	// Root keeps its capabilities through an exec without ambient ones, which gVisor lacks.
	if c.IDs == CallerAsRoot() {
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: c.IDs.UID, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: c.IDs.GID, Size: 1}}
		return cmd
	}
	// The caller is nobody in the namespace, and would lose these as the helper starts.
	for capability := range uintptr(unix.CAP_CHECKPOINT_RESTORE + 1) {
		cmd.SysProcAttr.AmbientCaps = append(cmd.SysProcAttr.AmbientCaps, capability)
	}
	return cmd
}

func start[A any](cmd *exec.Cmd, ids IDs, argument A, admit func(pid int) error) error {
	theirs, orders, err := os.Pipe()
	if err != nil {
		return err
	}
	defer orders.Close()
	cmd.ExtraFiles[0] = theirs
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return unavailable(err)
	}
	if err = ids.apply(cmd.Process.Pid); err != nil {
		err = unavailable(err)
	} else if err = admit(cmd.Process.Pid); err == nil {
		err = json.NewEncoder(orders).Encode(request[A]{ids, ids.isCaller(), argument})
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // only to collect it
	}
	return err
}

// Advice is the way out when the kernel refuses a namespace, or what is done in it.
const Advice = "It needs Linux 5.13 or later, and user namespaces: sysctl user.max_user_namespaces must be above 0"

func unavailable(err error) error {
	return Explain(problem.New("cannot make a user namespace: %w", err).Hint(Advice))
}
