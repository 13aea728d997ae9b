package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"cohort/session/workspace/guestgit"
	"cohort/session/workspace/ledger"
	"cohort/session/workspace/undolog"
	"cohort/vm/link"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// Guest is what a Pair needs of a sandbox's link.
type Guest struct {
	Files files.Call
	Exec  func(context.Context, link.Command) (int, error)
}

// Setup says which two sides a Pair joins, and where it keeps its own files.
type Setup struct {
	Name    string // the sandbox's
	Project string
	Guest   Guest
	// Undo is a folder for what applies replace.
	Undo string
	// Options returns the settings as they are now, with the Ledger that Pack got.
	Options func() Options
	// Follows means that the host's edits reach the sandbox without a sync, whenever it runs.
	Follows bool
	// Live says whether the sandbox's changes come back as they happen.
	Live func() bool
	// Tell passes on something that the user should know, and Retract takes that away once it no longer holds.
	Tell, Retract func(text string)
	// FlowChanged hears of each new state of the flow.
	FlowChanged func(Flow)
}

// A Pair keeps a project and one sandbox's copy of it in step, for as long as
// the link lasts. It is safe for concurrent use.
type Pair struct {
	Setup
	ctx     context.Context
	limits  limits
	lock    chan struct{} // full while work is in hand
	closing sync.Once
	// reconsider wakes the goroutine that follows the guest.
	reconsider chan struct{}

	// The rest belongs to whoever holds the lock. open fills in the first part.
	temp     string
	ledger   *ledger.Ledger
	turns    *ledger.Turns
	undoLog  *undolog.Log
	repos    *repos
	contents *contents

	host     *files.Folder
	guest    *files.Remote
	guestGit guestgit.Git
	// forced has the files that the sandbox's git tracked, although ignored, at the last thorough look.
	forced map[string]bool
	follower
	told      map[string]bool
	counts    map[comparison]lineCounts
	deletions deletions
}

// NewPair returns a Pair whose work ends with ctx. Close it after that.
func NewPair(ctx context.Context, setup Setup) *Pair {
	return &Pair{
		Setup: setup, ctx: ctx, limits: statedLimits, lock: make(chan struct{}, 1), reconsider: make(chan struct{}, 1),
		host: files.NewFolder(setup.Project, -1, -1), guest: files.NewRemote(setup.Guest.Files), guestGit: guestgit.Git{Exec: setup.Guest.Exec},
		follower: follower{stuck: map[string]bool{}}, told: map[string]bool{},
	}
}

// Close waits for the work in hand, after which the ledger is free.
func (p *Pair) Close() {
	p.closing.Do(func() {
		p.lock <- struct{}{}
		if p.watcher != nil {
			p.watcher.Close()
		}
		if p.temp != "" {
			os.RemoveAll(p.temp)
		}
	})
}

// exclusively does work when nothing else is being done, until either context ends.
func (p *Pair) exclusively(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	gone := problem.New("%s went away in the meantime", p.Name).Hint("`cohort ls` shows its state")
	defer context.AfterFunc(p.ctx, func() { cancel(gone) })()
	select {
	case p.lock <- struct{}{}:
		defer func() { <-p.lock }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	err := p.open()
	if err == nil {
		err = work(ctx)
		err = errors.Join(err, p.afterWork())
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (p *Pair) open() (err error) {
	if _, err := os.Stat(p.Project); err != nil {
		return problem.New("cannot open the project: %w", err).Hint("The sandbox keeps its files. `cohort cp` brings them out")
	}
	if p.temp != "" {
		return nil
	}
	options := p.Options()
	if p.ledger, err = ledger.Open(options.Ledger); err != nil {
		return err
	}
	if p.turns, err = ledger.OpenTurns(options.Ledger); err != nil {
		return err
	}
	if p.undoLog, err = undolog.Open(p.Undo); err != nil {
		return err
	}
	if err := errors.Join(p.undoLog.Prune(options.Undo), p.ledger.Prune(p.turns)); err != nil {
		return err
	}
	if p.temp, err = makeTemp(options.TempDir); err != nil {
		return err
	}
	p.repos = &repos{project: p.Project, temp: p.temp, opened: map[string]openedRepo{}}
	p.contents = &contents{ledger: p.ledger, undoLog: p.undoLog, repos: p.repos, host: p.host, guest: p.guest, temp: p.temp}
	return nil
}

// afterWork follows each piece of work.
func (p *Pair) afterWork() error {
	p.repos.closeObjects()
	p.showFlow()
	if !p.ledger.Contents.NeedsPruning() {
		return nil
	}
	clear(p.contents.merged)
	return p.ledger.Prune(p.turns)
}

// agree notes a version that both sides have, and the same without the sandbox's applied edits.
func (p *Pair) agree(name string, agreed, users files.Version) {
	p.turns.KeepBaseline(name, p.ledger.Get(name))
	p.ledger.Agree(name, agreed, users)
}

// save stores what agree and putInGuest have noted.
func (p *Pair) save() error {
	if len(p.turns.Open) > 0 {
		if err := p.turns.Save(); err != nil {
			return errors.Join(err, p.ledger.Save())
		}
	}
	return p.ledger.Save()
}

// putInGuest is the one way by which the host writes a file in the sandbox, so that no
// such write counts as the agent's. It returns the names that it wrote, even with an error.
func (p *Pair) putInGuest(ctx context.Context, swaps []files.Swap, open files.Opener) (map[string]bool, error) {
	done, err := p.guest.Put(ctx, swaps, open)
	written := map[string]bool{}
	for _, e := range done {
		written[e.Name] = true
	}
	for _, swap := range swaps {
		if written[swap.Name] {
			p.turns.SkipHostWrite(swap, p.ledger.Get(swap.Name))
		}
	}
	return written, err
}

// tellOnce keeps a standing condition from becoming a stream of notices.
func (p *Pair) tellOnce(format string, args ...any) {
	const maxRemembered = 1000
	text := fmt.Sprintf(format, args...)
	if p.told[text] {
		return
	}
	if len(p.told) == maxRemembered {
		clear(p.told)
	}
	p.told[text] = true
	p.Tell(text)
}

// failed shows an error of work that nobody waits for.
func (p *Pair) failed(what string, err error) {
	if err != nil && p.ctx.Err() == nil && !errors.Is(err, link.ErrDown) {
		p.Tell(fmt.Sprintf("%s: %v", what, problem.Text(err)))
	}
}
