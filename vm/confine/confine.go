//go:build linux

// Package confine starts a program that can reach its own files and nothing
// else: no other file, no network, no socket and no other process.
//
// Landlock and seccomp are put on one thread, which starts the child and then
// ends. That takes no privilege, no user namespace and no helper program. The
// package holds no state, and no goroutine outlives the call that started it.
package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// Command is a program and all that it may touch.
type Command struct {
	Args   []string   // the first is the program's absolute path
	Dir    string     // where it runs. It may read every file in there
	Output *os.File   // its stdout and stderr
	Files  []*os.File // its descriptors from 3 on
	User   User

	Read  []string // further files and folders to read, if they exist
	Write []string // files and folders whose existing files it may write
	KVM   bool     // it may use /dev/kvm
	Bind  bool     // it may listen on new unix sockets in Dir

	// Jailer means that the program needs root in order to confine itself. It
	// gets new PID, network and IPC namespaces, and none of the limits above.
	Jailer bool
}

// The child waits at this gate until Start has had it admitted. If the parent
// dies first, the read fails and the program never runs.
const (
	shell = "/bin/sh"
	gate  = `ulimit -c 0; read -r go && exec "$@" </dev/null`
)

// Start runs c in a session of its own, with an empty environment. It calls
// admit with the child's pid, and the program runs only if admit returns nil.
// After a successful Start the caller must reap the child.
func Start(c Command, admit func(pid int) error) error {
	abi, err := landlockABI()
	if err != nil {
		return err
	}
	return start(c, abi, admit)
}

func start(c Command, abi int, admit func(pid int) error) error {
	const guesses = 200
	for range guesses {
		if err := try(c, abi, admit); !errors.Is(err, errWrongGuess) {
			return err
		}
	}
	return problem.New("cannot confine %s: %w", c.Args[0], errWrongGuess).Hint("Try again when the host starts fewer processes, or use Linux 6.12 or later")
}

var errWrongGuess = errors.New("its process id could not be foreseen")

func try(c Command, abi int, admit func(pid int) error) error {
	// The child changes user before folder, and may not search the path to it.
	dir, err := os.OpenFile(c.Dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	gateR, gateW, err := os.Pipe()
	if err != nil {
		return err
	}
	defer gateR.Close()
	defer gateW.Close()

	var pid, guess int
	OnDoomedThread(func() {
		if !c.Jailer {
			if guess, err = restrictThread(c, abi); err != nil {
				err = fmt.Errorf("cannot confine %s: %w", c.Args[0], err)
				return
			}
		}
		pid, err = forkAtGate(c, dir, gateR)
	})
	if err != nil {
		return err
	}
	if guess != anyPID && pid != guess {
		err = errWrongGuess
	} else if err = admit(pid); err == nil {
		_, err = gateW.WriteString("\n")
	}
	if err != nil {
		gateW.Close()
		_, _ = unix.Wait4(pid, nil, 0, nil) // it ends at the closed gate
	}
	return err
}

// OnDoomedThread runs f on a thread that ends with it.
func OnDoomedThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread never ends. Occupy it, so that the next try gets another.
		OnDoomedThread(f)
		runtime.UnlockOSThread()
	}()
	<-done
}

// restrictThread confines the calling thread and its future children.
//
// A VMM must signal its own threads. Landlock tells those from other processes'
// since Linux 6.12. Before that only the seccomp filter can, by the pid of a
// child that does not exist yet: the result is that guess, or else anyPID.
func restrictThread(c Command, abi int) (guess int, err error) {
	rules, err := newRuleset(c, abi)
	if err != nil {
		return 0, err
	}
	defer rules.close()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, os.NewSyscallError("prctl", err)
	}
	if abi < abiScopes {
		if guess, err = nextPID(); err != nil {
			return 0, err
		}
	}
	if err := rules.enforce(); err != nil {
		return 0, err
	}
	return guess, installFilter(filter(c.Bind, guess))
}

// nextPID is the id that the kernel gives out next, unless it is taken.
func nextPID() (int, error) {
	data, err := os.ReadFile("/proc/loadavg")
	if err != nil {
		return 0, err
	}
	line := strings.TrimSpace(string(data))
	last, err := strconv.Atoi(line[strings.LastIndexByte(line, ' ')+1:])
	return last + 1, err
}

func forkAtGate(c Command, dir, gateR *os.File) (int, error) {
	attr := syscall.ProcAttr{
		Dir:   "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())),
		Files: []uintptr{gateR.Fd(), c.Output.Fd(), c.Output.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	for _, f := range c.Files {
		attr.Files = append(attr.Files, f.Fd())
	}
	if c.Jailer {
		attr.Sys.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC
	} else {
		attr.Sys.Credential = c.User.credential(c.KVM)
	}
	pid, err := syscall.ForkExec(shell, append([]string{"sh", "-c", gate, "sh"}, c.Args...), &attr)
	if err != nil {
		return 0, fmt.Errorf("cannot start %s without privileges: %w", c.Args[0], err)
	}
	return pid, nil
}
