//go:build linux

package firecracker

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"cohort/vm"
	"cohort/vm/confine"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

func (d *driver) Probe(ctx context.Context) (vmm.Host, error) {
	if err := vmm.CheckKVM(); err != nil {
		return vmm.Host{}, err
	}
	host, err := d.find(ctx)
	if err != nil {
		return host, fmt.Errorf("%w, but %w", vm.ErrNotReady, err)
	}
	return host, nil
}

// find takes the user's firecracker, or else the pinned one. Until that can be
// downloaded, an earlier download keeps the user's sandboxes starting.
func (d *driver) find(ctx context.Context) (vmm.Host, error) {
	program, err := exec.LookPath("firecracker")
	if err != nil {
		program, err = d.installer.install(ctx)
	}
	if err == nil {
		return inspect(ctx, program)
	}
	for _, program := range d.installer.downloaded() {
		if host, failure := inspect(ctx, program); failure == nil {
			vm.ProgressOf(ctx)(vm.Step{Warning: true, Routine: true, Text: fmt.Sprintf("Firecracker stays at %s for now, as %s", host.Version, problem.Text(err))})
			return host, nil
		}
	}
	return vmm.Host{}, err
}

// HostFor implements vmm.Upgrader.
func (d *driver) HostFor(ctx context.Context, format string, today vmm.Host) vmm.Host {
	for _, program := range append([]string{today.Program}, d.installer.downloaded()...) {
		host, err := inspect(ctx, program)
		// Cohort 0.1 hid nothing. Its memory is sound where there was nothing to hide.
		if err == nil && (host.Format == format || host.Format == format+hiddenSuffix && !d.mayOfferShadowStacks()) {
			host.Format = format
			return host
		}
	}
	return today
}

// inspect runs program as a machine would, so it also finds out whether it can be confined.
func inspect(ctx context.Context, program string) (vmm.Host, error) {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return vmm.Host{}, err
	}
	root := os.Geteuid() == 0
	if root {
		if _, err := findJailer(program); err != nil {
			return vmm.Host{}, err
		}
	}
	out, _, err := confine.Run(ctx, confine.Command{Args: []string{program, "--version"}, Dir: filepath.Dir(program), Jailer: root})
	if err != nil {
		return vmm.Host{}, err
	}
	var v vmm.Version
	if _, err := fmt.Sscanf(out, "Firecracker v%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return vmm.Host{}, problem.New("%s does not tell its version: %q", program, strings.TrimSpace(out)).Hint(usePinned)
	}
	if flaw := flawOf(v); flaw != "" {
		return vmm.Host{}, problem.New("%s is version %s, %s", program, v, flaw).Hint(usePinned)
	}
	// Patch releases keep the format of snapshots.
	format := fmt.Sprintf("Firecracker %d.%d", v[0], v[1])
	if crashesOnShadowStacks(v) {
		format += hiddenSuffix
	}
	return vmm.Host{Isolation: vm.Isolation{Tier: vm.TierMicroVM}, Program: program, Version: v, Format: format, KernelArgs: kernelArgs, TracksPages: true}, nil
}

const usePinned = "Install Firecracker " + pinnedVersion + ", or take this one off PATH and Cohort downloads that"

// flawOf says why Cohort cannot use v, or is empty.
func flawOf(v vmm.Version) string {
	switch {
	case v.Before(1, 14):
		return "which cannot give a guest's free memory back to the host"
	case v == vmm.Version{1, 16, 0}, v == vmm.Version{1, 16, 1}:
		return "whose vsock stops working after a pause or a restore"
	}
	return ""
}

// findJailer prefers the jailer that came with program.
func findJailer(program string) (string, error) {
	dir, name := filepath.Split(program)
	for _, candidate := range []string{dir + "jailer" + strings.TrimPrefix(name, "firecracker"), "jailer"} {
		if jailer, err := exec.LookPath(candidate); err == nil {
			return jailer, nil
		}
	}
	return "", problem.New("root runs Firecracker only under its jailer, and there is none in %s or on PATH", dir).
		Hint("Install the jailer of the same release, or run Cohort as an ordinary user")
}
