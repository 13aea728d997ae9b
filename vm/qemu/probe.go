package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cohort/vm"
	"cohort/vm/confine"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

const (
	oldestMajor = 6
	probeWait   = time.Minute
	// hardwareVersion must go up whenever Command changes the guest's devices.
	hardwareVersion = 1
)

// probed is a probe's result, and what it depends on.
type probed struct {
	host     vmm.Host
	modified time.Time
	kvm      bool
}

func (d *driver) Probe(ctx context.Context) (vmm.Host, error) {
	board, known := boards[d.platform]
	if !known {
		return vmm.Host{}, fmt.Errorf("virtual machines need Linux on x86-64 or arm64, or a Mac with Apple silicon, and this host is %s", d.platform)
	}
	program, err := exec.LookPath(board.program)
	if err != nil {
		return vmm.Host{}, problem.New("%s is not installed", board.program).Hint("%s", board.install)
	}
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return vmm.Host{}, err
	}
	info, err := os.Stat(program)
	if err != nil {
		return vmm.Host{}, err
	}
	kvm := d.platform == thisPlatform && vmm.CheckKVM() == nil

	d.mu.Lock()
	defer d.mu.Unlock()
	if last := d.probed; last.host.Program == program && last.modified.Equal(info.ModTime()) && last.kvm == kvm {
		return last.host, nil
	}
	host, err := board.probe(ctx, program, kvm)
	if err != nil {
		return vmm.Host{}, err
	}
	// If KVM ought to work and did not, the next probe tries it again.
	d.probed = probed{host: host, modified: info.ModTime(), kvm: !host.Isolation.Emulated}
	return host, nil
}

// probe runs QEMU as a machine would, so it also finds out whether it can be confined.
func (b board) probe(ctx context.Context, program string, tryKVM bool) (vmm.Host, error) {
	ctx, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	dir, err := b.makeFirmwareDir()
	if err != nil {
		return vmm.Host{}, err
	}
	defer os.RemoveAll(dir)

	version, err := readVersion(ctx, program, dir)
	if err != nil {
		return vmm.Host{}, err
	}
	host := vmm.Host{Isolation: vm.Isolation{Tier: vm.TierVM}, Program: program, Version: version}
	mode := "with " + strings.ToUpper(b.hypervisor)
	if tryKVM {
		if err := b.runGuest(ctx, confine.Run, b.firmwareCommand(host, dir)); err != nil {
			host.WhyEmulated = fmt.Sprintf("It fails %s: %v", mode, err)
		}
	}
	if !tryKVM || host.WhyEmulated != "" {
		host.Isolation.Emulated, mode = true, "emulated"
	}
	if err := ctx.Err(); err != nil {
		return vmm.Host{}, fmt.Errorf("cannot try %s: %w", strings.ToUpper(b.hypervisor), err)
	}
	if err := b.checkConfinement(ctx, confine.Run, b.firmwareCommand(host, dir)); err != nil {
		return vmm.Host{}, err
	}
	host.KernelArgs = vmm.KernelArgs + " " + b.kernelArgs + " cohort.link=serial"
	if host.Isolation.Emulated && version.Before(8, 0) {
		host.KernelArgs += " " + b.oldEmulatorArgs
	}
	// An older emulator can miss a write to a page that it has already sent.
	host.SavesLive = !host.Isolation.Emulated || !version.Before(9, 0)
	// Patch releases keep the format of saved memory.
	host.Format = fmt.Sprintf("QEMU %d.%d %s (hardware %d)", version[0], version[1], mode, hardwareVersion)
	return host, nil
}

func readVersion(ctx context.Context, program, dir string) (vmm.Version, error) {
	var v vmm.Version
	out, _, err := confine.Run(ctx, confine.Command{Args: []string{program, "-version"}, Dir: dir, Read: ownFiles(program)})
	if err != nil {
		return v, err
	}
	_, rest, _ := strings.Cut(out, "QEMU emulator version ")
	if _, err := fmt.Sscanf(rest, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return v, problem.New("%s does not run when confined: %s", program, strings.TrimSpace(out)).Hint("Use the QEMU of your distribution")
	}
	if v.Before(oldestMajor, 0) {
		return v, problem.New("QEMU %s is too old", v).Hint("Install version %d or later", oldestMajor)
	}
	return v, nil
}

const firmwareFile = "firmware"

// makeFirmwareDir returns a new folder with the board's firmware, which any user may
// read, since root's QEMU runs as another.
func (b board) makeFirmwareDir() (string, error) {
	dir, err := os.MkdirTemp("", "cohort-probe-")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, firmwareFile)
	if err := errors.Join(os.Chmod(dir, 0o711), os.WriteFile(path, b.firmware, 0o444), os.Chmod(path, 0o444)); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, nil
}

// firmwareCommand runs the firmware in dir as the guest.
func (b board) firmwareCommand(host vmm.Host, dir string) confine.Command {
	c := b.baseCommand(host)
	c.Dir, c.Args = dir, slices.Concat(c.Args, b.exitArgs, []string{"-m", "16M", "-bios", firmwareFile})
	return c
}

// A runner runs a command to its end, as confine.Run does.
type runner func(context.Context, confine.Command) (output string, status int, err error)

var errNoGuest = errors.New("QEMU did not run the test guest")

// runGuest runs a firmwareCommand with more arguments. It returns errNoGuest unless the
// guest's instructions were really executed.
func (b board) runGuest(ctx context.Context, run runner, c confine.Command, args ...string) error {
	c.Args = slices.Concat(c.Args, args)
	output, status, err := run(ctx, c)
	if err == nil && status != b.exitStatus {
		return problem.New("%w, and ended with status %d", errNoGuest, status).Detail("%s", strings.TrimSpace(output))
	}
	return err
}
