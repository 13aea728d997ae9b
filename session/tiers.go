package session

import (
	"slices"

	"cohort/session/events"
	"cohort/store"
	"cohort/vm"
)

// gVisorOffered is stored once the user has been told of the faster tier.
const gVisorOffered store.Value[bool] = "gvisor-offered"

const gVisorOffer = "Without KVM, sandboxes are emulated and slow\n" +
	`backend = "gvisor" computes at native speed, but is tier 3: no VM, no suspend, and snapshots of the disk alone`

// offerGVisor tells the user, once ever, that "auto" has settled for emulation
// where gVisor would be allowed. It is for when a deck opens.
func (m *Manager) offerGVisor() {
	emulated := m.sandboxesWhere(func(sb *sandbox) bool { return sb.record.Isolation.Emulated })
	if !slices.ContainsFunc(emulated, func(sb *sandbox) bool {
		settings := m.trustedSettings(sb.project)
		return settings.Backend == "auto" && settings.MinTier <= vm.TierUserspace
	}) {
		return
	}
	var offered bool
	err := m.db.View(func(tx *store.Tx) (err error) {
		offered, _, err = gVisorOffered.Get(tx)
		return err
	})
	if err == nil && !offered {
		m.Events.Notify(events.Notice{Text: gVisorOffer})
		err = m.db.Update(func(tx *store.Tx) error { return gVisorOffered.Put(tx, true) })
	}
	m.Events.Report("", err)
}

// warnIfDiskAlone says that a copy of the sandbox will boot afresh, where its back
// end never copies memory.
func (op *operation) warnIfDiskAlone() {
	if _, savesMemory := op.sb.backend.Driver.(vm.Suspender); !savesMemory {
		op.warn("A copy on the %s back end holds the disk alone: its programs start afresh", op.sb.backend.Name)
	}
}
