package workspace

import (
	"context"
	"slices"
	"time"

	"cohort/vm/fault"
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
	for options := p.Options(); p.ctx.Err() == nil; p.rest(liveSettles) {
		if p.Live() || fault.Weak("review") {
			p.failed("The sandbox's latest changes did not reach the project", p.inTurn(p.ctx, p.flowOut))
			p.awaitGuest()
		} else {
			p.await(p.reconsider)
		}
		if now := p.Options(); !slices.Equal(now.Exclude, options.Exclude) || !slices.Equal(now.Include, options.Include) {
			options = now
			p.watcher.Mark(".")
		}
	}
}

// awaitGuest returns once the guest's files or the settings may have changed.
func (p *Pair) awaitGuest() {
	ctx, stop := context.WithCancel(p.ctx)
	defer stop()
	changed := make(chan error, 1)
	go func() { changed <- p.guest.Wait(ctx) }()
	select {
	case err := <-changed:
		if err != nil {
			p.rest(retryTime)
		}
	case <-p.reconsider:
		stop()
		<-changed //nolint:errcheck // it was told to stop
	}
}

// holdRestored keeps what a restored sandbox already had from flowing to the host.
func (p *Pair) holdRestored(ctx context.Context) error {
	if !p.ledger.Copied || !p.Live() {
		return nil
	}
	changes, err := p.compare(ctx, true)
	if err != nil {
		return err
	}
	return p.ledger.stand(func(s *standing) { s.Copied, s.Held = false, IDs(changes) })
}

// flowOut applies the changes that need no review.
func (p *Pair) flowOut(ctx context.Context) error {
	if err := p.holdRestored(ctx); err != nil {
		return err
	}
	changes, err := p.compare(ctx, false)
	if err != nil {
		return err
	} else if len(changes) == 0 {
		return p.ledger.stand(func(s *standing) { s.Held = nil })
	}
	top, err := p.repo(ctx, p.Project, ".")
	if err != nil || !p.checkHead(ctx, top) {
		return err
	}
	if err := p.flagIgnored(ctx, changes); err != nil {
		return err
	}
	free, err := p.holdBack(changes)
	if err != nil {
		return err
	}
	if !p.fitsDisk(free) {
		p.tellOnce("Its changes would make the project larger than its own disk, so they wait for review\n`cohort diff %s --stat` lists them", p.Name)
		return nil
	}
	applied, err := p.apply(ctx, free, true)
	if warnings := applied.Warnings(); len(warnings) > 0 {
		p.tellOnce("%s", firstFew(warnings))
	}
	return err
}

// fitsDisk keeps a guest that makes files up from filling the host's disk unasked.
func (p *Pair) fitsDisk(changes []Change) bool {
	var total int64
	for _, version := range p.ledger.Under(".") {
		total += max(version.Size, blockSize)
	}
	for _, c := range changes {
		total += max(c.guest.Size-c.agreed.Size, 0)
	}
	limit := p.Options().MaxBytes
	return limit == 0 || total <= limit
}

// holdBack returns the changes that may flow, and tells the user of the others.
func (p *Pair) holdBack(changes []Change) (free []Change, err error) {
	wasHeld := setOf(p.ledger.Held)
	var held, gone []Change
	var waiting []string
	for _, c := range changes {
		switch {
		case c.Refused != "":
		case fault.Weak("hold-back"):
			free = append(free, c)
		case wasHeld[c.ID]:
			held = append(held, c)
		case c.Flag != "" || c.Conflict:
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
	if inARow >= manyDeletions || inARow >= fewDeletions && inARow >= p.ledger.Len()-len(gone) {
		p.deletions.count = max(inARow, manyDeletions) // The rest of it waits too.
		held = append(held, gone...)
	} else {
		p.deletions.count = inARow
		free = append(free, gone...)
	}
	if waiting = append(waiting, pathsOf(held)...); len(waiting) > 0 {
		slices.Sort(waiting)
		p.tellOnce("Waiting for your review: %s\n`cohort diff %s` shows them, and `cohort apply %[2]s` brings them back", listNames(waiting), p.Name)
	}
	return free, p.ledger.stand(func(s *standing) { s.Held = slices.Sorted(slices.Values(IDs(held))) })
}

func setOf(items []string) map[string]bool {
	set := map[string]bool{}
	for _, item := range items {
		set[item] = true
	}
	return set
}
