package workspace

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cohort/session/workspace/ledger"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
)

const (
	// liveSettles gathers the steps of one piece of work, and bounds the rate at
	// which a guest can keep the host busy.
	liveSettles = 100 * time.Millisecond
	// A mass deletion takes manyDeletions files, or fewDeletions that are half of
	// the project, with less than deletionGap between them.
	manyDeletions = 20
	fewDeletions  = 3
	deletionGap   = time.Minute
)

// deletions counts those that live mode has let through in a row.
type deletions struct {
	count int
	last  time.Time
}

// followGuest does live mode's work whenever that is the mode, and notices new settings.
func (p *Pair) followGuest() {
	for options := p.Options(); p.ctx.Err() == nil; rest(p.ctx, liveSettles) {
		if p.Live() || fault.Weak("review") {
			p.failed("The sandbox's latest changes did not reach the project", p.exclusively(p.ctx, p.flowOut))
			p.awaitGuest()
		} else {
			p.await(p.follower.reconsider)
		}
		if now := p.Options(); !now.leavesOutLike(options) {
			options = now
			p.follower.watcher.Mark(".")
		}
	}
}

// awaitGuest returns once the guest's files or the settings may have changed.
func (p *Pair) awaitGuest() {
	ctx, stop := context.WithCancel(p.ctx)
	defer stop()
	changed := make(chan error, 1)
	go func() { changed <- p.sides.guest.Wait(ctx) }()
	select {
	case err := <-changed:
		if err != nil {
			rest(p.ctx, retryTime)
		}
	case <-p.follower.reconsider:
		stop()
		<-changed //nolint:errcheck // it was told to stop
	}
}

// blockRestored keeps what a restored sandbox already had from flowing to the host.
func (p *Pair) blockRestored(ctx context.Context) error {
	if !p.sides.ledger.Copied || !p.Live() {
		return nil
	}
	a, err := p.sides.takeAccount(ctx, true)
	if err != nil {
		return err
	}
	return p.sides.ledger.UpdateMetadata(func(s *ledger.Standing) { s.Copied, s.Held = false, IDs(a.changes) })
}

// flowOut applies the changes that need no review.
func (p *Pair) flowOut(ctx context.Context) error {
	if err := p.blockRestored(ctx); err != nil {
		return err
	}
	a, err := p.sides.takeAccount(ctx, false)
	if err != nil {
		return err
	} else if len(a.changes) == 0 {
		return p.sides.ledger.UpdateMetadata(func(s *ledger.Standing) { s.Held = nil })
	}
	top, err := p.sides.repos.top(ctx)
	if err != nil {
		return err
	}
	if _, flows := p.follower.checkHead(ctx, top); !flows || p.follower.depleted {
		return nil
	}
	p.sides.contents.markDiscards(ctx, a.changes)
	free, err := p.splitForReview(p.withoutBulk(a.changes))
	if err != nil {
		return err
	}
	if !p.fitsDisk(free) {
		p.follower.tellOnce("Its changes would make the project larger than its own disk, so they wait for review\n`cohort diff %s --stat` lists them", p.Name)
		return nil
	}
	var applied Applied
	err = p.apply(ctx, free, true, &applied)
	if warnings := applied.Warnings(); len(warnings) > 0 {
		p.follower.tellOnce("%s", firstFew(warnings))
	}
	return err
}

// withoutBulk leaves a flood of new files for review. Those that have passed already count too.
func (p *Pair) withoutBulk(changes []Change) []Change {
	all := slices.Clone(changes)
	for _, name := range p.sides.ledger.Applied() {
		if !p.sides.ledger.UserVersion(name).Exists() {
			all = append(all, Change{Path: name, Status: Added, result: p.sides.ledger.Get(name)})
		}
	}
	bulk := bulkOf(all, p.sides.isNew)
	if bulk == nil {
		return changes
	}
	where := cmp.Or(bulk.Path, ".")
	rest := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.Status == Added && hostfs.Within(where, c.Path) })
	if len(rest) < len(changes) {
		p.follower.tellOnce("It has made much that is new in %q, which waits for review\n`cohort diff %s --stat` lists it, and `cohort exclude %[2]s PATH` leaves it out", where, p.Name)
	}
	return rest
}

// fitsDisk keeps a guest that makes files up from filling the host's disk unasked.
func (p *Pair) fitsDisk(changes []Change) bool {
	var total int64
	for _, version := range p.sides.ledger.Agreed().Under(".") {
		total += max(version.Size, blockSize)
	}
	for _, c := range changes {
		total += max(c.guest.Size-c.agreed.Size, 0)
	}
	limit := p.Options().MaxBytes
	return limit == 0 || total <= limit
}

// splitForReview returns the changes that may flow, and tells the user of the others.
func (p *Pair) splitForReview(changes []Change) (free []Change, err error) {
	wasHeld := setOf(p.sides.ledger.Held)
	var held, gone []Change
	var waiting []string
	for _, c := range changes {
		switch {
		case c.Refused != "":
		case fault.Weak("hold-back"):
			free = append(free, c)
		case wasHeld[c.ID]:
			held = append(held, c)
		case c.Flag != "" || c.Conflict || c.Discards:
			waiting = append(waiting, c.Path)
		case c.Status == Deleted:
			gone = append(gone, c)
		default:
			free = append(free, c)
		}
	}
	if time.Since(p.deletions.last) > deletionGap {
		p.deletions.count = 0
	}
	if len(gone) > 0 {
		p.deletions.last = time.Now()
	}
	inARow := p.deletions.count + len(gone)
	if inARow >= manyDeletions || inARow >= fewDeletions && inARow >= p.sides.ledger.Agreed().Len()-len(gone) {
		p.deletions.count = max(inARow, manyDeletions) // The rest of it waits too.
		held = append(held, gone...)
	} else {
		p.deletions.count = inARow
		free = append(free, gone...)
	}
	if waiting = append(waiting, pathsOf(held)...); len(waiting) > 0 {
		slices.Sort(waiting)
		p.follower.tellOnce("Waiting for your review: %s\n`cohort diff %s` shows them, and `cohort apply %[2]s` brings them back", listNames(waiting), p.Name)
	}
	return free, p.sides.ledger.UpdateMetadata(func(s *ledger.Standing) { s.Held = slices.Sorted(slices.Values(IDs(held))) })
}

func setOf(items []string) map[string]bool {
	set := map[string]bool{}
	for _, item := range items {
		set[item] = true
	}
	return set
}
