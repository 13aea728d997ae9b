package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	batchDelay = 100 * time.Millisecond
	retryDelay = 5 * time.Second
	// maxStored bounds one sandbox's stored records. Past it, the older half is
	// folded into counts.
	maxStored = 10_000
)

// Storage keeps each sandbox's decisions in order. Each call is atomic, and
// calls never overlap. The Log does the bounding.
type Storage interface {
	// AppendDecisions adds to the end of a sandbox's decisions.
	AppendDecisions(sandbox string, batch []Decision) error
	// Decisions returns all of them, oldest first; none for an unknown sandbox.
	Decisions(sandbox string) ([]Decision, error)
	// ReplaceDecisions replaces all of them. With none, it forgets the sandbox.
	ReplaceDecisions(sandbox string, all []Decision) error
}

// A Log takes the decisions of all gateways and stores them in batches. A flood
// folds into counts, within its own sandbox's records.
type Log struct {
	// Heard, if set before the first Record, hears each decision at once. It must not block.
	Heard func(Decision)

	storage Storage
	changed func()

	// writing orders all use of storage, and guards the two maps. Take it before mu.
	writing sync.Mutex
	stored  map[string]int     // how many records a sandbox has, once known
	unsaved map[string]*folder // shown already, and waiting for storage

	mu        sync.Mutex
	pending   map[string]*folder
	recent    map[string][]Decision
	followers map[*follower]struct{}
	timer     *time.Timer // nil while idle
	closed    bool
}

type follower struct {
	sandbox string
	unread  folder
	wake    chan struct{}
}

// NewLog returns a log that calls changed, which must not block, whenever Recent
// would give a new result.
func NewLog(storage Storage, changed func()) *Log {
	return &Log{
		storage: storage, changed: changed, stored: map[string]int{},
		recent: map[string][]Decision{}, followers: map[*follower]struct{}{},
	}
}

// Load brings a sandbox's stored decisions into Recent, for a new daemon.
func (l *Log) Load(sandbox string) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	all, err := l.read(sandbox)
	if err != nil {
		return err
	}
	latest := max(0, len(all)-5*maxRecent)
	denials := slices.DeleteFunc(slices.Clone(all[:latest]), func(d Decision) bool { return d.Verdict == Allow })
	rows := foldRecent(nil, slices.Concat(denials[max(0, len(denials)-maxRecent):], all[latest:]))
	l.mu.Lock()
	l.recent[sandbox] = rows
	l.mu.Unlock()
	l.changed()
	return nil
}

// Record adds a decision. It never waits for storage.
func (l *Log) Record(d Decision) {
	if l.Heard != nil {
		l.Heard(d)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	entry(&l.pending, d.Sandbox).add(d)
	l.flushIn(batchDelay)
}

// flushIn needs mu.
func (l *Log) flushIn(delay time.Duration) {
	if l.timer != nil || l.closed {
		return
	}
	l.timer = time.AfterFunc(delay, func() {
		l.writing.Lock()
		defer l.writing.Unlock()
		l.mu.Lock()
		closed := l.closed
		l.mu.Unlock()
		if !closed {
			_ = l.flush() // it tries again, and Flush reports a failure that lasts
		}
	})
}

// Recent returns the latest decisions of every sandbox, oldest first. Repeats are folded into one
// row, at the time of the last. Past maxShown rows, each sandbox but those named gets an equal share.
func (l *Log) Recent(whole ...string) (rows []Decision) {
	l.mu.Lock()
	total := 0
	for _, own := range l.recent {
		total += len(own)
	}
	for sandbox, own := range l.recent {
		if total <= maxShown || slices.Contains(whole, sandbox) {
			rows = append(rows, own...)
		} else {
			rows = appendLatest(rows, own, max(maxShown/len(l.recent), 1))
		}
	}
	l.mu.Unlock()
	sortByTime(rows)
	return rows
}

// Denials counts those among a sandbox's latest decisions.
func (l *Log) Denials(sandbox string) (count int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range l.recent[sandbox] {
		if d.Verdict == Deny {
			count += d.Count
		}
	}
	return count
}

// Flush shows and stores everything that has been recorded.
func (l *Log) Flush() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.flush()
}

// History flushes, and returns a sandbox's decisions, oldest first.
func (l *Log) History(sandbox string) ([]Decision, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.read(sandbox)
}

// Follow gives emit a sandbox's history and then each new decision, with no gap
// and no repeat, until ctx ends or emit fails. A slow emit gets folded counts.
func (l *Log) Follow(ctx context.Context, sandbox string, emit func(Decision) error) error {
	f := &follower{sandbox: sandbox, wake: make(chan struct{}, 1)}
	l.writing.Lock()
	decisions, err := l.read(sandbox)
	l.mu.Lock()
	l.followers[f] = struct{}{}
	l.mu.Unlock()
	l.writing.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.followers, f)
	}()
	if err != nil {
		return err
	}
	for {
		for _, d := range decisions {
			if err := emit(d); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.wake:
		}
		l.mu.Lock()
		decisions = f.unread.take()
		l.mu.Unlock()
	}
}

// Remove forgets a sandbox's decisions. Close its gateway first.
func (l *Log) Remove(sandbox string) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	delete(l.pending, sandbox)
	delete(l.recent, sandbox)
	l.mu.Unlock()
	delete(l.unsaved, sandbox)
	delete(l.stored, sandbox)
	l.changed()
	return l.storage.ReplaceDecisions(sandbox, nil)
}

// Close flushes for the last time. Close the gateways first.
func (l *Log) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	return l.Flush()
}

// The methods below need writing.

// read returns what is stored and what storage has refused so far, so that the
// log can still be read when the disk is full.
func (l *Log) read(sandbox string) ([]Decision, error) {
	_ = l.flush()
	all, err := l.storage.Decisions(sandbox)
	if err != nil {
		return nil, fmt.Errorf("cannot read the egress log: %w", err)
	}
	l.stored[sandbox] = len(all)
	if unsaved := l.unsaved[sandbox]; unsaved != nil {
		all = slices.Concat(all, unsaved.records)
	}
	return all, nil
}

func (l *Log) flush() error {
	l.publish()
	var failures []error
	for sandbox, unsaved := range l.unsaved {
		batch := unsaved.take()
		if err := l.store(sandbox, batch); err != nil {
			unsaved.addAll(batch)
			failures = append(failures, fmt.Errorf("cannot save the egress log of %s: %w", sandbox, err))
			continue
		}
		delete(l.unsaved, sandbox)
	}
	if len(failures) > 0 {
		l.mu.Lock()
		l.flushIn(retryDelay)
		l.mu.Unlock()
	}
	return errors.Join(failures...)
}

// publish hands what is pending to the panel, the followers and unsaved.
func (l *Log) publish() {
	l.mu.Lock()
	pending := l.pending
	l.pending = nil
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	l.mu.Unlock()
	for sandbox, decisions := range pending {
		batch := decisions.take()
		entry(&l.unsaved, sandbox).addAll(batch)
		l.mu.Lock()
		l.recent[sandbox] = foldRecent(l.recent[sandbox], batch)
		for f := range l.followers {
			if f.sandbox == sandbox {
				f.unread.addAll(batch)
				select {
				case f.wake <- struct{}{}:
				default:
				}
			}
		}
		l.mu.Unlock()
	}
	if len(pending) > 0 {
		l.changed()
	}
}

func (l *Log) store(sandbox string, batch []Decision) error {
	count, known := l.stored[sandbox]
	if known && count+len(batch) <= maxStored {
		err := l.storage.AppendDecisions(sandbox, batch)
		if err == nil {
			l.stored[sandbox] += len(batch)
		}
		return err
	}
	all, err := l.storage.Decisions(sandbox)
	if err != nil {
		return err
	}
	if l.stored[sandbox] = len(all); len(all)+len(batch) <= maxStored {
		return l.store(sandbox, batch)
	}
	var old folder
	kept := max(0, len(all)-maxStored/2)
	old.addAll(all[:kept])
	all = slices.Concat(old.take(), all[kept:], batch)
	if err := l.storage.ReplaceDecisions(sandbox, all); err != nil {
		return err
	}
	l.stored[sandbox] = len(all)
	return nil
}
