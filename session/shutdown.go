package session

import (
	"context"
	"errors"
	"sync"

	"cohort/vm"
	"cohort/vm/fault"
)

// SuspendAll readies this machine for being switched off. A sandbox whose memory
// cannot be saved is shut down. The next deck brings back those that have panes.
func (m *Manager) SuspendAll(ctx context.Context) error {
	here := m.sandboxesWhere(func(sb *sandbox) bool { return sb.record.Host == "" && !sb.record.ThrowAway })
	problems := make([]error, len(here))
	var suspending sync.WaitGroup
	for i, sb := range here {
		suspending.Go(func() {
			defer fault.Recover("suspending "+sb.name, func(bug error) { problems[i] = bug })
			m.interrupt(sb.name, "suspended")
			problems[i] = m.operate(ctx, sb.name, (*operation).putAway)
		})
	}
	suspending.Wait()
	return errors.Join(problems...)
}

func (op *operation) putAway() error {
	if op.sb.machine == nil {
		return nil
	}
	if _, savesMemory := op.sb.backend.Driver.(vm.Suspender); savesMemory {
		return op.suspend()
	}
	defer op.want(op.sb.record.Wanted)
	return op.stop()
}
