// Package confine starts a program that can reach its own files and nothing
// else: no other file, no network, no socket and no other process.
//
// Linux does that with Landlock and seccomp, and macOS with a Seatbelt profile.
// Neither takes a privilege. The package holds no state, and no goroutine
// outlives the call that started it.
package confine

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// KVMDevice is the file that Command.KVM grants on Linux.
const KVMDevice = "/dev/kvm"

// Command is a program and all that it may touch.
type Command struct {
	Args   []string   // the first is the program's absolute path
	Dir    string     // where it runs. It may read every file in there
	Output *os.File   // its stdout and stderr
	Files  []*os.File // its descriptors from 3 on
	User   User

	Read  []string // further files and folders to read, if they exist
	Write []string // files and folders whose existing files it may write
	KVM   bool     // it may use /dev/kvm, or the hypervisor of macOS
	Bind  bool     // it may listen on new unix sockets in Dir. Linux only

	// Jailer means that the program needs root in order to confine itself. It gets
	// new PID, network and IPC namespaces, and none of the limits above. Linux only.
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
func Start(c Command, admit func(pid int) error) error { return startConfined(c, admit) }

// passGate has fork start a child that reads gateR, and lets it go on if admit agrees.
func passGate(fork func(gateR *os.File) (pid int, err error), admit func(pid int) error) error {
	gateR, gateW, err := os.Pipe()
	if err != nil {
		return err
	}
	defer gateR.Close()
	defer gateW.Close()
	pid, err := fork(gateR)
	if err != nil {
		return err
	}
	if err = admit(pid); err == nil {
		_, err = gateW.WriteString("\n")
	}
	if err != nil {
		gateW.Close()
		_, _ = unix.Wait4(pid, nil, 0, nil) // it ends at the closed gate
	}
	return err
}

func forkAtGate(c Command, gateR *os.File, sys syscall.SysProcAttr) (int, error) {
	sys.Setsid = true
	attr := syscall.ProcAttr{Dir: c.Dir, Files: []uintptr{gateR.Fd(), c.Output.Fd(), c.Output.Fd()}, Sys: &sys}
	for _, f := range c.Files {
		attr.Files = append(attr.Files, f.Fd())
	}
	pid, err := syscall.ForkExec(shell, append([]string{"sh", "-c", gate, "sh"}, c.Args...), &attr)
	if err != nil {
		return 0, fmt.Errorf("cannot start %s without privileges: %w", c.Args[0], err)
	}
	return pid, nil
}
