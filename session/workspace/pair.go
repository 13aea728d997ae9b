package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"cohort/vm/link"
	"cohort/vm/link/files"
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
	// Live says whether the sandbox's changes come back as they happen.
	Live func() bool
	// Tell passes on something that the user should know.
	Tell func(text string)
}

// A Pair keeps a project and one sandbox's copy of it in step, for as long as
// the link lasts. It is safe for concurrent use.
type Pair struct {
	Setup
	ctx     context.Context
	limits  limits
	turn    chan struct{}
	closing sync.Once
	guest   *files.Remote
	// reconsider wakes the goroutine that follows the guest.
	reconsider chan struct{}

	// The rest belongs to whoever has the turn.
	ledger  *ledger // nil until the first turn
	host    *files.Folder
	temp    string
	repos   map[string]openedRepo
	watcher *files.Watcher // nil unless the Pair follows the host
	unsent  []string       // names that changed, and have not been looked at since
	// gitStirred means that the repository has been written to since the last Sync.
	gitStirred bool
	// stuck has the host's edits that wait because the sandbox has edited the file too.
	stuck     map[string]bool
	paused    bool
	told      map[string]bool
	counts    map[comparison]lineCounts
	deletions deletions
}

// NewPair returns a Pair whose work ends with ctx. Close it after that.
func NewPair(ctx context.Context, setup Setup) *Pair {
	return &Pair{
		Setup: setup, ctx: ctx, limits: statedLimits, turn: make(chan struct{}, 1), reconsider: make(chan struct{}, 1),
		guest: files.NewRemote(setup.Guest.Files), host: files.NewFolder(setup.Project, -1, -1),
		repos: map[string]openedRepo{}, stuck: map[string]bool{}, told: map[string]bool{},
	}
}

// Close waits for the work in hand, after which the ledger is free.
func (p *Pair) Close() {
	p.closing.Do(func() {
		p.turn <- struct{}{}
		if p.watcher != nil {
			p.watcher.Close()
		}
		if p.temp != "" {
			os.RemoveAll(p.temp)
		}
	})
}

// inTurn does work when nothing else is being done, until either context ends.
func (p *Pair) inTurn(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	gone := fmt.Errorf("%s went away in the meantime\n`cohort ls` shows its state", p.Name)
	defer context.AfterFunc(p.ctx, func() { cancel(gone) })()
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	err := p.prepare()
	if err == nil {
		err = work(ctx)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (p *Pair) prepare() (err error) {
	if _, err := os.Stat(p.Project); err != nil {
		return fmt.Errorf("cannot open the project: %w\nThe sandbox keeps its files. `cohort cp` brings them out", err)
	}
	if p.ledger == nil {
		if p.ledger, err = openLedger(p.Options().Ledger); err != nil {
			p.ledger = nil
		}
	}
	if p.temp == "" && err == nil {
		p.temp, err = makeTemp(p.Options().TempDir)
	}
	return err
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
		p.Tell(fmt.Sprintf("%s: %v", what, err))
	}
}
