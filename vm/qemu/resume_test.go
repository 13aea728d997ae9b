//go:build linux

package qemu

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"cohort/vm"
	"cohort/vm/vmm"
	"cohort/vm/vmtest"
)

var errBusy = errors.New("the monitor is busy")

// stumbler is QEMU, except that once told to, it fails one save and the resume after it.
type stumbler struct {
	*driver
	refuse atomic.Bool
}

func (s *stumbler) Save(ctx context.Context, jail vmm.Jail, memoryBytes int64, dir string) error {
	if s.refuse.Load() {
		return errBusy
	}
	return s.driver.Save(ctx, jail, memoryBytes, dir)
}

func (s *stumbler) Resume(ctx context.Context, jail vmm.Jail) error {
	if s.refuse.Swap(false) {
		return errBusy
	}
	return s.driver.Resume(ctx, jail)
}

func TestAGuestIsNotLeftPausedByAFailedResume(t *testing.T) {
	qemu := &stumbler{driver: &driver{platform: thisPlatform}}
	backend := vmm.New(vmtest.Options(t), qemu)
	s := vmtest.Boot(t, backend, vm.Resources{CPUs: 1, MemoryBytes: 512 << 20, DiskBytes: 1 << 30})
	qemu.refuse.Store(true)
	if err := backend.Suspend(t.Context(), s.ID()); !errors.Is(err, errBusy) {
		t.Fatalf("got %v", err)
	}
	if got := s.Shell("echo awake"); got != "awake" {
		t.Errorf("got %q", got)
	}
}
