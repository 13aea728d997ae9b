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
	"time"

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

// head is where a repository stands. It is zero without git.
type head struct {
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`
}

func (r *repo) position(ctx context.Context) (at head, err error) {
	if r.gitDir != "" {
		at.Branch, at.Commit, err = r.head(ctx)
	}
	return at, err
}

func (p *Pair) hostHead(ctx context.Context) (head, error) {
	top, err := p.repo(ctx, p.Project, ".")
	if err != nil {
		return head{}, err
	}
	return top.position(ctx)
}

// Follow sends the host's edits in as they happen, and in live mode brings the
// sandbox's back, until the Pair's context ends. It calls caughtUp after its
// first pass. While nothing changes it does not wake.
func (p *Pair) Follow(caughtUp func()) {
	caughtUp = sync.OnceFunc(caughtUp)
	defer caughtUp()
	var watcher *files.Watcher
	if err := p.inTurn(p.ctx, func(ctx context.Context) error {
		watcher = files.Watch(p.Project)
		p.watcher = watcher
		return p.holdRestored(ctx)
	}); err != nil {
		p.failed("Cannot compare its files with the project's", err)
	}
	if watcher == nil {
		return
	}
	var pulling sync.WaitGroup
	defer pulling.Wait()
	pulling.Go(p.followGuest)
	// What failed, as on a full disk, must arrive even if nothing else changes.
	retry := time.AfterFunc(lastRetryTime, func() { watcher.Mark(".") })
	retry.Stop()
	defer retry.Stop()
	var backoff time.Duration
	for wait := time.Duration(0); p.await(watcher.Changed) && p.rest(wait); {
		if err := p.inTurn(p.ctx, p.flowIn); err == nil {
			wait, backoff = settleTime, 0
		} else {
			if backoff == 0 {
				p.failed("The project's latest edits have yet to reach the sandbox", err)
			}
			wait, backoff = retryTime, min(max(2*backoff, retryTime), lastRetryTime)
			retry.Reset(backoff)
		}
		caughtUp()
	}
}

// Reconsider applies settings that have changed.
func (p *Pair) Reconsider() {
	select {
	case p.reconsider <- struct{}{}:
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

func (p *Pair) rest(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-p.ctx.Done():
	}
	return p.ctx.Err() == nil
}

// flowIn sends what has changed since the last time. What it cannot send it
// keeps for the next.
func (p *Pair) flowIn(ctx context.Context) error {
	changed := p.watcher.Take()
	// A .gitignore that is half saved would let in all that it keeps out.
	if slices.ContainsFunc(changed, func(name string) bool { return path.Base(name) == ".gitignore" }) && !p.rest(rulesSettle) {
		return nil
	}
	top, gitChanged, err := p.takeChanges(ctx, changed)
	if err != nil {
		return err
	}
	if p.paused {
		p.unsent = []string{"."}
		if !gitChanged || !p.checkHead(ctx, top) {
			return nil
		}
	}
	o, err := p.offer(ctx, p.unsent)
	if err != nil {
		return err
	}
	edits := p.edits(o, p.unsent)
	// The files were read first, so a checkout that they are part of shows by now.
	if (len(edits) > 0 || gitChanged) && (!p.awaitGit(top) || !p.checkHead(ctx, top)) {
		return nil
	}
	synced, err := p.push(ctx, o, edits)
	if err != nil {
		return err
	}
	if !slices.Contains(p.unsent, ".") { // Pack has told of the rest.
		for _, warning := range o.report.Warnings() {
			p.tellOnce("%s", warning)
		}
	}
	p.unsent = nil
	if len(synced.Conflicts) > 0 {
		p.tellOnce("Changed both here and in the sandbox, which keeps its own: %s\n`cohort diff %s` compares them, and `cohort apply` keeps both", listNames(synced.Conflicts), p.Name)
	}
	if err := p.watcher.Blind(); err != nil {
		p.tellOnce("The project cannot be watched, so edits take a few seconds to reach the sandbox: %v\nRaise fs.inotify.max_user_watches and max_user_instances with sysctl", err)
	}
	return nil
}

// takeChanges adds what the watcher has seen to the names that are unsent.
func (p *Pair) takeChanges(ctx context.Context, changed []string) (top *repo, gitChanged bool, err error) {
	p.forgetRules(changed)
	top, err = p.repo(ctx, p.Project, ".")
	if err != nil {
		p.unsent = []string{"."}
		return nil, false, err
	}
	gitDir := p.watchGit(top)
	changed = slices.DeleteFunc(changed, func(name string) bool {
		inGit := gitDir != "" && (name == gitDir || strings.HasPrefix(name, gitDir+"/"))
		gitChanged = gitChanged || inGit
		return inGit
	})
	p.unsent = files.Widen(slices.Concat(p.unsent, changed, slices.Collect(maps.Keys(p.stuck))))
	p.gitStirred = p.gitStirred || gitChanged
	return top, gitChanged, nil
}

// watchGit watches the folder with HEAD, and returns its name from the project.
func (p *Pair) watchGit(top *repo) string {
	name, err := filepath.Rel(p.Project, top.gitDir)
	if err != nil || top.gitDir == "" {
		return ""
	}
	p.watcher.Add(name)
	return name
}

// awaitGit waits while git may be between changing files and moving HEAD.
func (p *Pair) awaitGit(top *repo) bool {
	younger := func(name string, age time.Duration) bool {
		info, err := os.Stat(filepath.Join(top.gitDir, name))
		return err == nil && time.Since(info.ModTime()).Abs() < age
	}
	for start := time.Now(); top.gitDir != "" && time.Since(start) < staleLock && (younger("index.lock", staleLock) || younger("index", gitSettles)); {
		if !p.rest(2 * settleTime) {
			return false
		}
	}
	return true
}

// checkHead pauses the flow both ways while the host is on another branch or
// commit, and reports whether files may flow.
func (p *Pair) checkHead(ctx context.Context, top *repo) bool {
	now, err := top.position(ctx)
	wasPaused := p.paused
	switch p.paused = err != nil || now != p.ledger.Head; {
	case errors.Is(err, context.Canceled), wasPaused == p.paused:
	case p.paused:
		p.Tell(p.pauseText())
	default:
		p.Reconsider()
	}
	return !p.paused
}

func (p *Pair) pauseText() string {
	return "The project is on another branch or commit now, so its edits no longer reach the sandbox\n`cohort sync " + p.Name + "` brings them in, and the flow goes on"
}
