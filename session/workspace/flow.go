package workspace

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"cohort/session/workspace/ledger"
)

// Flow is how the host's edits reach a sandbox that follows them.
type Flow struct {
	// Problem says why they do not, if they do not.
	Problem string
	// Conflicts counts the files that both sides keep their own version of.
	Conflicts int
}

// pausedByRebase needs no notice, since a rebase ends on its branch again.
const pausedByRebase = "the project is being rebased"

// showFlow passes the state of the flow on, and keeps a notice up for as long as a pause or a conflict lasts.
func (p *Pair) showFlow() {
	if now := (Flow{cmp.Or(p.paused, p.broken), len(p.stuck)}); now != p.shown {
		p.shown = now
		p.FlowChanged(now)
	}
	var notices []string
	if p.paused != "" && p.paused != pausedByRebase {
		notices = append(notices, p.pauseText())
	}
	if len(p.stuck) > 0 && p.watcher != nil {
		notices = append(notices, fmt.Sprintf("Your edits overlap the sandbox's, so each side keeps its own: %s\nSettle that in the review, or with `cohort apply %s`",
			listNames(slices.Sorted(maps.Keys(p.stuck))), p.Name))
	}
	for _, text := range p.notices {
		if !slices.Contains(notices, text) {
			p.Retract(text)
		}
	}
	for _, text := range notices {
		if !slices.Contains(p.notices, text) {
			p.Tell(text)
		}
	}
	p.notices = notices
}

// follows reports whether the host is on the branch that the sandbox follows.
func (p *Pair) follows(now ledger.Head) bool {
	was := p.ledger.Head
	return now == was || was == ledger.Head{} || now.Branch != "" && now.Branch == was.Branch
}

// checkHead pauses the flow both ways while the host is on another branch, and
// reports where the host is and whether files may flow.
func (p *Pair) checkHead(ctx context.Context, top *repo) (now ledger.Head, flows bool) {
	now, err := top.position(ctx)
	if ctx.Err() != nil {
		return now, false
	}
	wasPaused := p.paused != ""
	rebasing, _ := fs.Glob(os.DirFS(top.gitDir), "rebase-*")
	switch {
	case err != nil:
		p.paused = "git cannot tell which branch the project is on"
	case p.follows(now):
		p.paused = ""
	case now.Branch != "":
		p.paused = fmt.Sprintf("the project is on the branch %q", strings.TrimPrefix(now.Branch, "refs/heads/"))
	case len(rebasing) > 0:
		p.paused = pausedByRebase
	default:
		p.paused = "the project is on no branch"
	}
	if p.paused == "" && wasPaused {
		p.Reconsider()
	}
	return now, p.paused == ""
}

func (p *Pair) pauseText() string {
	return "Your edits do not reach the sandbox while " + p.paused + "\nSwitch back, or have it follow with `cohort sync " + p.Name + "`"
}
