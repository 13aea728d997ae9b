//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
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
	board, known := boards[d.arch]
	if !known {
		return vmm.Host{}, fmt.Errorf("virtual machines need an x86-64 or arm64 host, and this one is %s", d.arch)
	}
	program, err := exec.LookPath(board.program)
	if err != nil {
		return vmm.Host{}, problem.New("%s is not installed", board.program).Hint("Install the package %s", board.debianPackage)
	}
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return vmm.Host{}, err
	}
	info, err := os.Stat(program)
	if err != nil {
		return vmm.Host{}, err
	}
	kvm := d.arch == runtime.GOARCH && vmm.CheckKVM() == nil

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
	dir, err := os.MkdirTemp("", "cohort-probe-")
	if err != nil {
		return vmm.Host{}, err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o711); err != nil { // root's QEMU runs as another user
		return vmm.Host{}, err
	}

	version, err := readVersion(ctx, program, dir)
	if err != nil {
		return vmm.Host{}, err
	}
	host := vmm.Host{Isolation: vm.Isolation{Tier: vm.TierVM}, Program: program, Version: version}
	mode := "with KVM"
	if !tryKVM || !b.runsGuest(ctx, b.baseCommand(host), dir) {
		host.Isolation.Emulated, mode = true, "emulated"
	}
	if err := ctx.Err(); err != nil {
		return vmm.Host{}, fmt.Errorf("cannot try KVM: %w", err)
	}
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

// runsGuest reports whether c really executes a guest's instructions.
func (b board) runsGuest(ctx context.Context, c confine.Command, dir string) bool {
	path := filepath.Join(dir, "firmware")
	if errors.Join(os.WriteFile(path, b.firmware, 0o444), os.Chmod(path, 0o444)) != nil {
		return false
	}
	c.Dir = dir
	c.Args = append(append(c.Args, "-m", "16M", "-bios", "firmware"), b.exitArgs...)
	_, status, err := confine.Run(ctx, c)
	return err == nil && status == b.exitStatus
}
