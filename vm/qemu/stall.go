package qemu

import (
	"context"
	"time"

	"cohort/vm"
	"cohort/vm/vmm"
)

// The guard pauses a VM before the host's disk is full, unless another program fills
// that at a stroke. Then QEMU keeps the guest's write and stops it in the
// state stalled. Only ResumeAfterDiskFull takes it out of that, and Pause refuses a guest that
// is in it. So ResumeAfterDiskFull can never set going a guest that is being saved.
const stalled = "io-error"

const retryInterval = time.Second

var _ vmm.DiskFullResumer = (*driver)(nil)

// ResumeAfterDiskFull lets a stalled guest try its write again, until there is room. It has a
// monitor of its own, on which it sleeps until QEMU has news.
func (*driver) ResumeAfterDiskFull(ctx context.Context, jail vmm.Jail) {
	for ctx.Err() == nil {
		// After a failure there is nothing to do but to connect again.
		_ = withMonitor(ctx, jail, eventSocket, func(m *monitor) error {
			for {
				if err := m.resumeIfStalled(ctx); err != nil {
					return err
				}
			}
		})
		_ = vm.Sleep(ctx, retryInterval) // the loop sees its error
	}
}

func (m *monitor) resumeIfStalled(ctx context.Context) error {
	status, err := m.status()
	if err != nil {
		return err
	}
	if status != stalled {
		return m.awaitEvent()
	}
	if err := vm.Sleep(ctx, retryInterval); err != nil {
		return err
	}
	return m.call("cont", nil, nil)
}
