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

// startConfined puts Landlock and seccomp on one thread, which starts the child and
// then ends. That takes no user namespace and no helper program.
func startConfined(c Command, admit func(pid int) error) error {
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
	child := c
	child.Dir = "/proc/self/fd/" + strconv.Itoa(int(dir.Fd()))

	var guess int
	return passGate(func(gateR *os.File) (pid int, err error) {
		OnDoomedThread(func() {
			if c.Jailer {
				pid, err = forkAtGate(child, gateR, syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC})
			} else if guess, err = restrictThread(c, abi); err != nil {
				err = fmt.Errorf("cannot confine %s: %w", c.Args[0], err)
			} else {
				pid, err = forkAtGate(child, gateR, syscall.SysProcAttr{Credential: c.User.credential(c.KVM)})
			}
		})
		return pid, err
	}, func(pid int) error {
		if guess != anyPID && pid != guess {
			return errWrongGuess
		}
		return admit(pid)
	})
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
