package workspace

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cohort/vm"
	"cohort/vm/link/files"
)

const (
	// settleTime lets an editor finish a save that has several steps.
	settleTime  = 15 * time.Millisecond
	rulesSettle = 250 * time.Millisecond
	// retryTime is the wait after a failure. With no further change, it doubles up to lastRetryTime.
	retryTime     = time.Second
	lastRetryTime = 5 * time.Minute
	// gitSettles is how long after writing its index git may still move HEAD.
	gitSettles = 400 * time.Millisecond
	// staleLock is the age at which git's lock no longer means a checkout.
	staleLock = 30 * time.Second
)

// A follower sends the host's edits and commits into the sandbox, and knows how far it has got.
type follower struct {
	*Setup
	ctx   context.Context // the Pair's
	sides *sides
	// reconsider wakes the goroutine that follows the guest. Anyone may send to it.
	reconsider chan struct{}
	told       map[string]bool

	watcher *files.Watcher // nil unless the Pair follows the host
	root    os.FileInfo    // the project's folder when watcher was started
	unsent  []string       // names that changed, and have not been looked at since
	// gitStirred means that the repository has been written to since the last Sync.
	gitStirred bool
	// stuck has the host's edits that wait because they conflict with the sandbox's.
	stuck map[string]bool
	// paused and broken say why nothing flows, if nothing does.
	paused, broken string
	// depleted means that nothing flows as most of the project's files are not there.
	depleted bool
	// awaitsProject is set while the project is missing. Anyone may read it.
	awaitsProject atomic.Bool
	deleting      deleting
	caughtUp      bool // after the first pass
	shown         Flow
	notices       []string // that say so
}

// Follow sends the host's edits in as they happen, and in live mode brings the
// sandbox's back, until the Pair's context ends. It calls caughtUp after its
// first pass. While nothing changes it only looks at the project's path.
func (p *Pair) Follow(caughtUp func()) {
	caughtUp = sync.OnceFunc(caughtUp)
	defer caughtUp()
	var watcher *files.Watcher
	if !p.withLock(func() { watcher = p.follower.watch() }) {
		return
	}
	p.failed("Cannot compare its files with the project's", p.exclusively(p.ctx, p.blockRestored))
	var pulling sync.WaitGroup
	defer pulling.Wait()
	pulling.Go(p.followGuest)
	pulling.Go(func() { p.watchRoot(watcher) })
	// What failed, as on a full disk, must arrive even if nothing else changes.
	retry := time.AfterFunc(lastRetryTime, func() { watcher.Mark(".") })
	retry.Stop()
	defer retry.Stop()
	var backoff time.Duration
	var complaint string
	for wait := time.Duration(0); p.await(watcher.Changed) && rest(p.ctx, wait); {
		err := p.exclusively(p.ctx, p.follower.flowIn)
		mended := err == nil || errors.Is(err, errMissing) // watchRoot waits for a project that is missing.
		if mended && complaint != "" {
			p.Retract(complaint)
			complaint = ""
		}
		p.withLock(func() {
			if p.follower.broken = ""; err != nil {
				p.follower.broken, _, _ = strings.Cut(err.Error(), "\n")
			}
			p.follower.caughtUp = true
			p.follower.awaitsProject.Store(errors.Is(err, errMissing))
			p.follower.showFlow()
		})
		if mended {
			wait, backoff = settleTime, 0
		} else {
			if backoff == 0 {
				complaint = p.failed("The project's latest edits have yet to reach the sandbox", err)
			}
			wait, backoff = retryTime, min(max(2*backoff, retryTime), lastRetryTime)
			retry.Reset(backoff)
		}
		caughtUp()
	}
}

// watch starts the watcher, unless a HeadStart has brought one.
func (f *follower) watch() *files.Watcher {
	if f.watcher == nil {
		f.root, _ = os.Stat(f.Project) // It is nil for one that is missing.
		f.watcher = files.Watch(f.Project)
	}
	return f.watcher
}

// withLock is for work that needs neither the project nor the ledger. It reports whether it ran.
func (p *Pair) withLock(work func()) bool {
	select {
	case p.lock <- struct{}{}:
		defer func() { <-p.lock }()
		work()
		return true
	case <-p.ctx.Done():
		return false
	}
}

// Reconsider applies settings that have changed.
func (p *Pair) Reconsider() { p.follower.wakeLive() }

func (f *follower) wakeLive() {
	select {
	case f.reconsider <- struct{}{}:
	default:
	}
}

func (p *Pair) await(signal <-chan struct{}) bool {
	select {
	case <-signal:
	case <-p.ctx.Done():
	}
	return p.ctx.Err() == nil
}

// rest sleeps, and reports whether the work is to go on.
func rest(ctx context.Context, d time.Duration) bool {
	return vm.Sleep(ctx, d) == nil && ctx.Err() == nil
}

// flowIn sends what has changed since the last time. What it cannot send it
// keeps for the next.
func (f *follower) flowIn(ctx context.Context) error {
	changed := f.watcher.Take()
	lookedAtAll := slices.Contains(changed, ".")
	// A file of rules that is half saved would let in all that it keeps out.
	if slices.ContainsFunc(changed, isRules) && !rest(f.ctx, rulesSettle) {
		return nil
	}
	top, gitChanged, err := f.takeChanges(ctx, changed)
	if err != nil {
		return err
	}
	if gitChanged = gitChanged || lookedAtAll; f.paused != "" {
		if f.unsent = []string{"."}; !gitChanged {
			return nil
		} else if _, flows := f.checkHead(ctx, top); !flows {
			return nil
		}
	}
	o, err := f.offer(ctx, f.unsent)
	if err != nil {
		return err
	}
	wasStuck := maps.Clone(f.stuck)
	edits, now := f.hostEdits(o, f.unsent), f.sides.ledger.Head
	// The files were read first, so a checkout that they are part of shows by now.
	if len(edits) > 0 || gitChanged {
		var flows bool
		f.awaitGit(top)
		if now, flows = f.checkHead(ctx, top); !flows {
			return nil
		}
	}
	if f.holdDeletions(ctx, edits, wasStuck, slices.Contains(f.unsent, ".")) {
		f.stuck = wasStuck
		return nil
	}
	if _, err := f.push(ctx, o, edits); err != nil {
		return err
	}
	if !slices.Contains(f.unsent, ".") { // Pack has told of the rest.
		for _, warning := range o.report.Warnings() {
			f.tellOnce("%s", warning)
		}
	}
	f.unsent = nil
	if now != f.sides.ledger.Head || f.sides.ledger.Unsent && lookedAtAll {
		warnings, err := f.followCommit(ctx, top, now)
		if err != nil {
			return err
		}
		for _, warning := range warnings {
			f.tellOnce("%s", warning)
		}
	}
	if err := f.watcher.WhyPolling(); err != nil {
		f.tellOnce("The project cannot be watched, so edits take a few seconds to reach the sandbox: %v\nRaise fs.inotify.max_user_watches and max_user_instances with sysctl", err)
	}
	return nil
}

func isRules(name string) bool {
	return path.Base(name) == ".gitignore" || path.Base(name) == ".gitattributes"
}

// takeChanges adds what the watcher has seen to the names that are unsent.
func (f *follower) takeChanges(ctx context.Context, changed []string) (top *repo, gitChanged bool, err error) {
	f.sides.repos.forget(changed...)
	top, err = f.sides.repos.top(ctx)
	if err != nil {
		f.unsent = []string{"."}
		return nil, false, err
	}
	gitDir := f.watchGit(top)
	changed = slices.DeleteFunc(changed, func(name string) bool {
		inGit := gitDir != "" && (name == gitDir || strings.HasPrefix(name, gitDir+"/"))
		gitChanged = gitChanged || inGit
		return inGit
	})
	f.unsent = files.CoveringNames(slices.Concat(f.unsent, changed, slices.Collect(maps.Keys(f.stuck))))
	f.gitStirred = f.gitStirred || gitChanged
	return top, gitChanged, nil
}

// watchGit watches the folder with HEAD, and returns its name from the project.
func (f *follower) watchGit(top *repo) string {
	name, err := filepath.Rel(f.Project, top.gitDir)
	if err != nil || top.gitDir == "" {
		return ""
	}
	f.watcher.Add(name)
	f.watcher.Add(path.Join(name, "reftable")) // In a repository that has it, a commit writes nowhere else.
	return name
}

// awaitGit waits while git may be between changing files and moving HEAD.
func (f *follower) awaitGit(top *repo) {
	age := func(name string, at time.Time) time.Duration {
		if info, err := os.Stat(filepath.Join(top.gitDir, name)); err == nil {
			return at.Sub(info.ModTime()).Abs()
		}
		return staleLock
	}
	busy := func(now time.Time) bool {
		index := age("index", now)
		return age("index.lock", now) < staleLock || index < gitSettles && index <= age("logs/HEAD", now) // That is written once HEAD has moved.
	}
	for start := time.Now(); top.gitDir != "" && time.Since(start) < staleLock && busy(time.Now()); {
		if !rest(f.ctx, 2*settleTime) {
			return
		}
	}
}
