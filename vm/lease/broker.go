package lease

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// A Broker holds the leases of every sandbox, by the sandbox's name.
//
// A method that changes something has saved it when it returns. One that may
// read a secret says so: it can wait for the keyring or for the user's command,
// for up to 30 seconds, so call it with no lock held.
type Broker struct {
	storage Storage
	vault   *Vault
	changed func()
	closing context.Context
	close   context.CancelFunc
	timers  sync.WaitGroup // timers that have fired and are at work

	saving sync.Mutex   // orders saves, which run outside mu
	asked  atomic.Int64 // counts the calls of Flush
	saved  int64        // how many of those the stored ledger covers; guarded by saving

	mu        sync.Mutex
	sandboxes map[string]*sandbox
	pins      map[string][]match.HostPattern
	sources   map[string]Source
	values    map[string]*value
	decoys    map[string]Secret
	useTimer  *time.Timer // nil unless uses wait to be saved
	useDue    time.Time
}

// NewBroker carries on from the stored ledger, and extends no lease. It calls
// changed, which must not block, whenever List may give a new result.
func NewBroker(storage Storage, vault *Vault, changed func()) (*Broker, error) {
	b := &Broker{
		storage: storage, vault: vault, changed: changed,
		sandboxes: map[string]*sandbox{}, pins: map[string][]match.HostPattern{}, values: map[string]*value{}, decoys: map[string]Secret{},
	}
	ledger, err := storage.LoadLeases()
	if err == nil {
		err = b.restore(ledger)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load the leases: %w", err)
	}
	b.closing, b.close = context.WithCancel(context.Background())
	return b, nil
}

func (b *Broker) restore(ledger Ledger) (err error) {
	if ledger.Version > ledgerVersion {
		return problem.New("a newer Cohort stored them").Hint("Upgrade Cohort")
	}
	for secret, hosts := range ledger.Pins {
		if b.pins[secret], err = parseHosts(hosts); err != nil {
			return err
		}
	}
	for name, stored := range ledger.Sandboxes {
		s := b.sandbox(name)
		s.running, s.revoked = stored.Running, slices.Clone(stored.Revoked)
		s.signIn, s.issued = slices.Clone(stored.SignIn), slices.Clone(stored.Issued)
		if s.keptGuards, err = parseHosts(stored.KeptGuards); err != nil {
			return err
		}
		for _, record := range stored.Leases {
			l := &lease{Record: record, sandbox: s}
			if l.credentials, err = compileCredentials(record.Credentials); err != nil {
				return err
			}
			if l.sent, err = compileCredentials(record.Sent); err != nil {
				return err
			}
			s.leases = append(s.leases, l)
		}
	}
	return nil
}

// SetCredentials gives a sandbox its credentials, which the user must have
// accepted, and returns the variables for its environment. A token's text never
// changes. A secret with no pin yet is pinned to these hosts. It may read a secret.
func (b *Broker) SetCredentials(sandbox string, credentials []Credential) (map[string]string, error) {
	compiled, err := compileCredentials(credentials)
	if err != nil {
		return nil, err
	}
	var env map[string]string
	err = b.update(func() error {
		b.pinFirst(compiled)
		s := b.sandbox(sandbox)
		s.setCredentials(compiled)
		env = s.env()
		if fault.Weak("token") && len(compiled) > 0 {
			env[compiled[0].Env] = b.decoys[compiled[0].Secret].reveal()
		}
		return nil
	})
	b.readUnread(sandbox)
	return env, err
}

// Activate notes that a sandbox runs, and starts a term for each of its leases.
// If it ran already, as when a new daemon adopts it, their terms stay as they
// are. It may read a secret.
func (b *Broker) Activate(sandbox string) error {
	err := b.update(func() error {
		s := b.sandbox(sandbox)
		if !s.running {
			s.running = true
			for _, l := range s.leases {
				l.Expires = time.Time{}
				b.value(l.Secret).stale = true
			}
		}
		return nil
	})
	b.readUnread(sandbox)
	return err
}

// Lapse ends a sandbox's leases until the next Activate. Call it on stop and on
// suspend, and for a sandbox that a new daemon finds is not running.
func (b *Broker) Lapse(sandbox string) error {
	return b.update(func() error {
		b.sandbox(sandbox).running = false
		return nil
	})
}

// Fork gives a new sandbox leases of its own, with the tokens, the
// sign-in and the revocations of another. They are lapsed until Activate.
func (b *Broker) Fork(from, to string) error {
	return b.update(func() error {
		if from == to {
			return fmt.Errorf("sandbox %q cannot be its own fork", to)
		}
		b.drop(to)
		parent, child := b.sandbox(from), b.sandbox(to)
		child.revoked = slices.Clone(parent.revoked)
		child.signIn, child.issued = slices.Clone(parent.signIn), slices.Clone(parent.issued)
		child.keptGuards = slices.Clone(parent.keptGuards)
		for _, l := range parent.leases {
			own := child.add(l.Secret, l.Env)
			own.Token, own.Credentials, own.credentials = l.Token, l.Credentials, l.credentials
			own.Sent, own.sent, own.InBasic = l.Sent, l.sent, l.InBasic
		}
		return nil
	})
}

// Remove forgets a sandbox, with its tokens and revocations.
func (b *Broker) Remove(sandbox string) error {
	return b.update(func() error {
		b.drop(sandbox)
		return nil
	})
}

// Revoke stops a lease's sandbox from using its secret until Renew, and ends
// the requests that use it now. After an error in saving, it still holds for as
// long as this broker runs.
func (b *Broker) Revoke(id string) error {
	return b.update(func() error {
		l, err := b.find(id)
		if err == nil && !l.revoked() {
			l.sandbox.revoked = append(l.sandbox.revoked, l.Secret)
		}
		return err
	})
}

// Renew ends a lease's revocation and, if its sandbox runs, starts a new term.
// It reads the secret again, and returns the lease's problem if it cannot.
func (b *Broker) Renew(id string) error {
	var l *lease
	var running bool
	err := b.update(func() (err error) {
		if l, err = b.find(id); err != nil {
			return err
		}
		l.sandbox.revoked = slices.DeleteFunc(l.sandbox.revoked, func(name string) bool { return name == l.Secret })
		l.Expires, running = time.Time{}, l.sandbox.running
		return nil
	})
	if err != nil || !running {
		return err
	}
	return b.read(l.Secret)
}

// List returns every lease, by sandbox and then by secret.
func (b *Broker) List() []Lease {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	leases := make([]Lease, 0, len(b.sandboxes))
	for l := range b.leases {
		if len(l.credentials) > 0 {
			leases = append(leases, b.describe(l, now))
		}
	}
	slices.SortFunc(leases, func(a, b Lease) int {
		return cmp.Or(cmp.Compare(a.Sandbox, b.Sandbox), cmp.Compare(a.Secret, b.Secret), cmp.Compare(a.Env, b.Env))
	})
	return leases
}

// SecretOf names the secret of a lease, or is empty if that has gone.
func (b *Broker) SecretOf(id string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l, err := b.find(id); err == nil {
		return l.Secret
	}
	return ""
}

// Close stops the timers and saves. The leases stay as they are, for the next daemon.
func (b *Broker) Close() error {
	b.mu.Lock()
	b.close()
	for l := range b.leases {
		l.stopTimer()
	}
	if b.useTimer != nil {
		b.useTimer.Stop()
	}
	b.mu.Unlock()
	b.timers.Wait()
	return b.Flush()
}

// update makes a change under the lock, brings every lease in line with it,
// announces it and saves it.
func (b *Broker) update(change func() error) error {
	b.mu.Lock()
	err := change()
	b.updateTerms(time.Now())
	b.mu.Unlock()
	if err != nil {
		return err
	}
	b.changed()
	return b.Flush()
}

// The methods below need mu.

func (b *Broker) sandbox(name string) *sandbox {
	if b.sandboxes[name] == nil {
		b.sandboxes[name] = &sandbox{name: name, bodyBudget: semaphore.NewWeighted(maxHeld)}
	}
	return b.sandboxes[name]
}

func (b *Broker) drop(name string) {
	b.sandbox(name).running = false
	b.updateTerms(time.Now())
	delete(b.sandboxes, name)
}

// leases yields the leases of all sandboxes.
func (b *Broker) leases(yield func(*lease) bool) {
	for s := range maps.Values(b.sandboxes) {
		for _, l := range s.leases {
			if !yield(l) {
				return
			}
		}
	}
}

func (b *Broker) find(id string) (*lease, error) {
	for l := range b.leases {
		if l.ID == id && len(l.credentials) > 0 {
			return l, nil
		}
	}
	return nil, problem.New("there is no lease %q", Redact(id)).Hint("See their IDs with: cohort lease ls")
}

// after is time.AfterFunc for work that Close must wait for.
func (b *Broker) after(delay time.Duration, work func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		b.mu.Lock()
		if b.closing.Err() != nil {
			b.mu.Unlock()
			return
		}
		b.timers.Add(1)
		b.mu.Unlock()
		defer b.timers.Done()
		work()
	})
}
