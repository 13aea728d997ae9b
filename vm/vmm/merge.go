package vmm

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

const (
	// A chain of more than longChain files is merged into at most shortChain.
	longChain, shortChain = 24, 16
	// mergeWait bounds a merge, which copies at most a disk.
	mergeWait = 12 * time.Hour
)

// upkeep lets work on running machines' files go on behind, and gives way to every call about them.
type upkeep struct {
	mu      sync.Mutex
	heldOff map[folder]int
	working map[folder]func() // ends the work, and waits for that
	changed chan struct{}     // closed when there may be more to do
}

func newUpkeep() *upkeep {
	return &upkeep{heldOff: map[folder]int{}, working: map[folder]func(){}, changed: make(chan struct{})}
}

// holdOff ends the work on f until release, after which every machine is looked at again.
func (u *upkeep) holdOff(f folder) (release func()) {
	u.mu.Lock()
	u.heldOff[f]++
	stop := u.working[f]
	u.mu.Unlock()
	if stop != nil {
		stop()
	}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.heldOff[f]--; u.heldOff[f] == 0 {
			delete(u.heldOff, f)
		}
		close(u.changed)
		u.changed = make(chan struct{})
	}
}

// repeat does the work whenever a call has ended, until ctx does.
func (u *upkeep) repeat(ctx context.Context, f folder, work func(context.Context)) {
	for ctx.Err() == nil {
		once, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		u.mu.Lock()
		changed, free := u.changed, u.heldOff[f] == 0 && u.working[f] == nil
		if free {
			u.working[f] = func() { cancel(); <-done }
		}
		u.mu.Unlock()
		if free {
			work(once)
			u.mu.Lock()
			delete(u.working, f)
			u.mu.Unlock()
		}
		cancel()
		close(done)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// tidy gives back the space that only deleted copies needed, and keeps the chain short.
func (m *machine) tidy(ctx context.Context) {
	m.folder.dropUnusedBaseline()
	for m.run.Chains && ctx.Err() == nil {
		r, err := m.folder.read()
		if err != nil {
			return // The next start or copy reports it.
		}
		merge, needed := m.folder.planMerge(r.files())
		if !needed {
			return
		}
		if err := m.merge(ctx, m.driver.(Chainer), merge); err != nil {
			if ctx.Err() == nil {
				slog.Warn("the disk's files were not merged", "machine", filepath.Base(string(m.folder)), "error", problem.Text(err))
			}
			return
		}
	}
}

// isPrivate reports whether no other machine has one of the files of a machine that runs.
func (f folder) isPrivate(name string) bool {
	info, err := os.Stat(f.path(name))
	inJail, jailErr := os.Lstat(filepath.Join(f.jail().Dir, InJail(name)))
	return err == nil && jailErr == nil && os.SameFile(info, inJail) && links(info) == 2
}

func (f folder) planMerge(files []string) (merge Merge, needed bool) {
	last := len(files) - 1
	space := func(names ...string) (total int64) {
		for _, name := range names {
			total += spaceUsed(f.path(name))
		}
		return total
	}
	from := last
	for from > 0 && f.isPrivate(files[from-1]) {
		from--
	}
	if from < last { // It goes the way that copies less. The raw file must stay.
		return Merge{files, from, from == 0 || space(files[from]) > space(files[from+1:]...)}, true
	}
	if len(files) <= longChain {
		return Merge{}, false
	}
	// Others keep these files, so this takes more space. Leaving out any that is much
	// larger than those above it means that no byte is copied often.
	for from = shortChain - 1; from > 1 && space(files[from-1]) <= 2*space(files[from:last]...); {
		from--
	}
	return Merge{Files: files, From: from}, true
}

func (m *machine) merge(ctx context.Context, chainer Chainer, merge Merge) error {
	f, jail, target := m.folder, m.folder.jail(), merge.Files[merge.From]
	if merge.Down {
		if err := errors.Join(os.Chmod(f.path(target), 0o600), jail.User.Give(f.path(target))); err != nil {
			return err
		}
	}
	err := diskguard.WithRoom(ctx, string(f), func(ctx context.Context) error {
		return m.ask(ctx, mergeWait, func(ctx context.Context) error { return chainer.Merge(ctx, jail, merge) })
	})
	fault.Point("vmm.merge.copied")
	ctx = context.WithoutCancel(ctx)
	if err == nil && merge.Down {
		// From the switch until the record has it, a write would be hidden by the overlays that it still names.
		if err = m.pause(ctx); err == nil {
			err = m.ask(ctx, answerWait, func(ctx context.Context) error { return chainer.FinishMerge(ctx, jail) })
		}
		fault.Point("vmm.merge.switched")
	}
	return errors.Join(err, m.resume(ctx))
}
