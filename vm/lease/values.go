package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"cohort/vm/problem"
)

const (
	// readTimeout leaves a person time to unlock a keyring or a password manager.
	readTimeout = 30 * time.Second
	// A request makes the broker look for a missing secret again, at most this
	// often. A command may open a dialog, so the guest gets to run it seldom.
	retryAfter        = time.Second
	retryCommandAfter = time.Minute
)

// value is the last reading of one secret. All but reading is guarded by Broker.mu.
type value struct {
	reading  sync.Mutex // held while the secret is read or stored
	secret   Secret
	previous Secret // an upstream may still echo it
	inBasic  bool   // it has been sent in base64, and may be echoed so
	err      error
	readAt   time.Time
	stale    bool // never read, or to be read again before its next use
}

// SecretInfo describes a secret, without its value.
type SecretInfo struct {
	Name string `json:"name"`
	// Place is InKeyring, InFile or a Source in words.
	Place string `json:"place"`
	// Hosts is the pin. Unless the name is well known, it is empty until a credential is accepted.
	Hosts []string `json:"hosts"`
}

// SetSecret stores a secret, which leases use at once. If hosts are given they
// replace its pin. Show the user the result's Place: without a working keyring
// it is InFile. For a secret with a Source, the zero Secret only sets the pin.
func (b *Broker) SetSecret(name string, secret Secret, hosts []string) (SecretInfo, error) {
	pin, err := parseHosts(hosts)
	if err := errors.Join(ValidateName(name), err); err != nil {
		return SecretInfo{}, err
	}
	b.mu.Lock()
	source, sourced := b.sources[name]
	b.mu.Unlock()
	info, given := SecretInfo{Name: name, Place: source.String()}, secret != Secret{}
	switch {
	case sourced && given:
		return SecretInfo{}, problem.New("the secret %q comes from the %s", name, source).Hint("Remove it from [secrets] in your config.toml first, or give no value to set only its hosts")
	case !given && (!sourced || len(pin) == 0):
		return SecretInfo{}, problem.New("the secret is empty").Hint("Give the token or key itself")
	}
	// The pin goes first, so that a new value never goes to the old hosts.
	err = b.update(func() error {
		if len(pin) > 0 {
			b.repin(name, pin)
		}
		for l := range b.leases {
			if state, _ := b.stateOf(l, time.Now()); l.Secret == name && state == Missing {
				l.Expires = time.Time{} // a term in which there was nothing to lend does not count
			}
		}
		info.Hosts = hostTexts(b.pin(name))
		return nil
	})
	if err != nil || sourced {
		return info, err
	}
	return info, b.changeVault(name, func(ctx context.Context) (err error) {
		info.Place, err = b.vault.set(ctx, name, secret)
		return err
	})
}

// RemoveSecret deletes a secret from the vault, and its leases go missing. Its
// stored pin stays for as long as a sandbox asks for it.
func (b *Broker) RemoveSecret(name string) error {
	if err := b.changeVault(name, func(ctx context.Context) error { return b.vault.remove(ctx, name) }); err != nil {
		return err
	}
	return b.update(func() error {
		for l := range b.leases {
			if l.Secret == name && len(l.credentials) > 0 {
				return nil
			}
		}
		if _, sourced := b.sources[name]; !sourced {
			delete(b.pins, name)
		}
		return nil
	})
}

// Secrets lists the secrets of the vault and of the sources, by name.
func (b *Broker) Secrets() ([]SecretInfo, error) {
	contents, err := b.vault.load()
	if err != nil {
		return nil, err
	}
	places := map[string]string{}
	for name, entry := range contents.Secrets {
		places[name] = entry.Place
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, source := range b.sources {
		places[name] = source.String()
	}
	secrets := []SecretInfo{}
	for _, name := range slices.Sorted(maps.Keys(places)) {
		secrets = append(secrets, SecretInfo{Name: name, Place: places[name], Hosts: hostTexts(b.pin(name))})
	}
	return secrets, nil
}

// SetSources replaces the sources from the user's own config, by secret. A
// source goes before the vault. It may read a secret.
func (b *Broker) SetSources(sources map[string]Source) {
	b.mu.Lock()
	for name, v := range b.values {
		v.stale = v.stale || !reflect.DeepEqual(sources[name], b.sources[name])
	}
	b.sources = maps.Clone(sources)
	sandboxes := slices.Collect(maps.Keys(b.sandboxes))
	b.mu.Unlock()
	for _, sandbox := range sandboxes {
		b.readUnread(sandbox)
	}
}

// value needs mu.
func (b *Broker) value(name string) *value {
	if b.values[name] == nil {
		b.values[name] = &value{stale: true}
	}
	return b.values[name]
}

// needsReading needs mu.
func (b *Broker) needsReading(name string, now time.Time) bool {
	v, wait := b.value(name), retryAfter
	if b.sources[name].isCostly() {
		wait = retryCommandAfter
	}
	return v.stale || v.err != nil && now.Sub(v.readAt) >= wait
}

// readUnread reads the secrets that a running sandbox needs and lacks, so that
// a missing one shows before its first use. One that it has sent and no longer
// holds is needed to know an echo, unless reading it would run a command.
func (b *Broker) readUnread(sandbox string) {
	var names []string
	b.mu.Lock()
	for l := range b.leases {
		mayEcho := l.sandbox.running && len(l.sent) > 0 && !b.sources[l.Secret].isCostly()
		if l.sandbox.name == sandbox && (l.held() || mayEcho) && b.value(l.Secret).stale && !slices.Contains(names, l.Secret) {
			names = append(names, l.Secret)
		}
	}
	b.mu.Unlock()
	var reads sync.WaitGroup
	for _, name := range names {
		reads.Go(func() { _ = b.read(name) }) // a failure shows as the lease's problem
	}
	reads.Wait()
}

func (b *Broker) changeVault(name string, change func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(b.closing, readTimeout)
	defer cancel()
	v := b.lockValue(name)
	defer v.reading.Unlock()
	if err := change(ctx); err != nil {
		return err
	}
	_ = b.readLocked(name, v) // a removed secret is meant to be missing
	return nil
}

func (b *Broker) lockValue(name string) *value {
	b.mu.Lock()
	v := b.value(name)
	b.mu.Unlock()
	v.reading.Lock()
	return v
}

// read reads a secret afresh. Callers that overlap share one reading.
func (b *Broker) read(name string) error {
	asked := time.Now()
	v := b.lockValue(name)
	defer v.reading.Unlock()
	b.mu.Lock()
	shared, err := v.readAt.After(asked) && !v.stale, v.err
	b.mu.Unlock()
	if shared {
		return err
	}
	return b.readLocked(name, v)
}

// readLocked needs v.reading.
func (b *Broker) readLocked(name string, v *value) (err error) {
	ctx, cancel := context.WithTimeoutCause(b.closing, readTimeout, fmt.Errorf("no answer in %s", readTimeout))
	defer cancel()
	b.mu.Lock()
	source, sourced := b.sources[name]
	secret, isDecoy := b.decoys[name]
	b.mu.Unlock()
	if sourced {
		secret, err = source.read(ctx)
	} else if !isDecoy {
		secret, err = b.vault.get(ctx, name)
	}
	b.mu.Lock()
	if err == nil && secret.reveal() != v.secret.reveal() {
		v.previous, v.secret = v.secret, secret
	}
	v.err, v.readAt, v.stale = err, time.Now(), !reflect.DeepEqual(source, b.sources[name])
	b.updateTerms(v.readAt)
	b.mu.Unlock()
	b.changed()
	return err
}
