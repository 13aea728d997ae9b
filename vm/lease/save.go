package lease

import (
	"fmt"
	"slices"
	"time"
)

// useDelay is how long uses are counted before they are shown and saved. The ledger
// is saved whole, so each sandboxesPerDelay add as much again for mere counts.
const useDelay, sandboxesPerDelay = 250 * time.Millisecond, 50

// Flush saves the counts of uses now. They are also saved soon after each use.
func (b *Broker) Flush() error {
	own := b.asked.Add(1)
	b.saving.Lock()
	defer b.saving.Unlock()
	if b.saved >= own {
		return nil // Callers that have waited together share one save.
	}
	covered := b.asked.Load()
	if err := b.storage.SaveLeases(b.ledger()); err != nil {
		return fmt.Errorf("cannot save the leases: %w", err)
	}
	b.saved = covered
	return nil
}

func (b *Broker) ledger() Ledger {
	b.mu.Lock()
	defer b.mu.Unlock()
	ledger := Ledger{Version: ledgerVersion, Sandboxes: map[string]SandboxRecord{}, Pins: map[string][]string{}}
	for secret, hosts := range b.pins {
		if _, isDecoy := b.decoys[secret]; !isDecoy {
			ledger.Pins[secret] = hostTexts(hosts)
		}
	}
	for name, s := range b.sandboxes {
		stored := SandboxRecord{
			Running: s.running, Revoked: slices.Clone(s.revoked),
			KeptGuards: hostTexts(s.keptGuards), SignIn: slices.Clone(s.signIn), Issued: slices.Clone(s.issued),
		}
		for _, l := range s.leases {
			stored.Leases = append(stored.Leases, l.Record)
		}
		if len(s.leases)+len(s.signIn)+len(s.issued) > 0 {
			ledger.Sandboxes[name] = stored
		}
	}
	return ledger
}

// saveSoon is for what guards a secret after a crash. It needs mu.
func (b *Broker) saveSoon() { b.saveWithin(useDelay) }

// saveCounts is for what a crash may cost. It needs mu.
func (b *Broker) saveCounts() {
	b.saveWithin(useDelay * time.Duration(1+len(b.sandboxes)/sandboxesPerDelay))
}

func (b *Broker) saveWithin(delay time.Duration) {
	due := time.Now().Add(delay)
	// A timer that cannot be stopped is about to save.
	if b.useTimer != nil && (!due.Before(b.useDue) || !b.useTimer.Stop()) {
		return
	}
	b.useDue, b.useTimer = due, b.after(delay, func() {
		// If this save fails, the next one has these counts too.
		_ = b.update(func() error {
			b.useTimer = nil
			return nil
		})
	})
}
