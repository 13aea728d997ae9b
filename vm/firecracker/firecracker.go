//go:build linux

// Package firecracker runs machines on Firecracker, with vsock as their link and
// no network device. Root's machines run under the jailer.
//
// Package vmm owns the machines' state and goroutines. This one keeps the
// downloaded releases in the state folder, and a list of the streams it has dialed.
package firecracker

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"cohort/vm/statedir"
	"cohort/vm/vmm"
)

// The sockets that Firecracker makes in the jail.
const (
	apiSocket   = "api"
	vsockSocket = "vsock"
)

// New returns the Firecracker back end.
func New(options statedir.Options) *vmm.Backend {
	return vmm.New(options, newDriver(pinned[runtime.GOARCH], filepath.Join(options.Dir, "bin")))
}

func newDriver(r release, dir string) *driver {
	return &driver{installer: installer{release: r, dir: dir}, cpuid: supportedCPUID}
}

type driver struct {
	installer installer
	streams   streams
	cpuid     func() ([]cpuidEntry, error)
}

func (*driver) Name() string { return "firecracker" }

// Command does not use the SDK's Machine or its builders. They own the process,
// which must outlive us, turn seccomp off, and need cgroups for the jailer.
func (*driver) Command(spec vmm.Spec) (vmm.Command, error) {
	args := []string{"--api-sock", apiSocket, "--level", "Warning"}
	var c vmm.Command
	if spec.Jail.User == 0 {
		c.Args = append([]string{spec.Program}, args...)
		c.KVM, c.Bind = true, true
		c.Write = []string{filepath.Join(spec.Jail.Dir, vmm.OutDir)}
		c.Read = []string{"/dev/urandom", "/sys/devices/system/cpu"}
		return c, nil
	}

	jailer, err := findJailer(spec.Program)
	if err != nil {
		return c, err
	}
	// The jailer confines to BASE/PROGRAM/ID/root. A symlink makes that our jail.
	const id = "cohort"
	parent := filepath.Dir(spec.Jail.Dir)
	base := filepath.Join(parent, "jailer")
	programDir := filepath.Join(base, filepath.Base(spec.Program))
	if err := errors.Join(os.MkdirAll(programDir, 0o700), os.Symlink(parent, filepath.Join(programDir, id))); err != nil {
		return c, err
	}
	user := strconv.Itoa(int(spec.Jail.User))
	c.Jailer = true
	c.Args = append([]string{
		jailer, "--id", id, "--exec-file", spec.Program, "--uid", user, "--gid", user, "--chroot-base-dir", base, "--",
	}, args...)
	return c, nil
}
