package lease

// NewDecoy holds a made-up secret in memory alone, and returns a name for it
// that no other secret has. Neither its value nor its pin is ever stored.
func (b *Broker) NewDecoy(secret Secret) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	name := "decoy." + randomText(12)
	b.decoys[name] = secret
	return name
}

// DropDecoy forgets a decoy, so that its leases go missing.
func (b *Broker) DropDecoy(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, isDecoy := b.decoys[name]; isDecoy {
		delete(b.decoys, name)
		delete(b.pins, name)
		delete(b.values, name)
	}
}
