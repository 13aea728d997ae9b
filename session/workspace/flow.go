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
func (f *follower) showFlow() {
	var notices []string
	trouble := cmp.Or(f.broken, f.paused)
	switch {
	case f.awaitsProject.Load():
		notices = append(notices, "Nothing flows while "+f.broken+"\nThe sandbox keeps its files, and follows the project again once that is back")
	case f.paused != "" && f.paused != pausedByRebase:
		notices = append(notices, f.pauseText())
	case f.depleted:
		trouble = "most of the project's files are missing"
		notices = append(notices, "Nothing flows while "+trouble+"\nBring them back, or have the sandbox delete them too with `cohort sync "+f.Name+"`")
	}
	if now := (Flow{trouble, len(f.stuck)}); now != f.shown {
		f.shown = now
		f.FlowChanged(now)
	}
	if len(f.stuck) > 0 && f.watcher != nil {
		notices = append(notices, fmt.Sprintf("Your edits overlap the sandbox's, so each side keeps its own: %s\nSettle that in the review, or with `cohort apply %s`",
			listNames(slices.Sorted(maps.Keys(f.stuck))), f.Name))
	}
	for _, text := range f.notices {
		if !slices.Contains(notices, text) {
			f.Retract(text)
		}
	}
	for _, text := range notices {
		if !slices.Contains(f.notices, text) {
			f.Tell(text)
		}
	}
	f.notices = notices
}

// follows reports whether the host is on the branch that the sandbox follows.
func (s *sides) follows(now ledger.Head) bool {
	was := s.ledger.Head
	return now == was || was == ledger.Head{} || now.Branch != "" && now.Branch == was.Branch
}

// checkHead pauses the flow both ways while the host is on another branch, and
// reports where the host is and whether files may flow.
func (f *follower) checkHead(ctx context.Context, top *repo) (now ledger.Head, flows bool) {
	now, err := top.position(ctx)
	if ctx.Err() != nil {
		return now, false
	}
	wasPaused := f.paused != ""
	rebasing, _ := fs.Glob(os.DirFS(top.gitDir), "rebase-*")
	switch {
	case err != nil:
		f.paused = "git cannot tell which branch the project is on"
	case f.sides.follows(now):
		f.paused = ""
	case now.Branch != "":
		f.paused = fmt.Sprintf("the project is on the branch %q", strings.TrimPrefix(now.Branch, "refs/heads/"))
	case len(rebasing) > 0:
		f.paused = pausedByRebase
	default:
		f.paused = "the project is on no branch"
	}
	if f.paused == "" && wasPaused {
		f.wakeLive()
	}
	return now, f.paused == ""
}

func (f *follower) pauseText() string {
	return "Your edits do not reach the sandbox while " + f.paused + "\nSwitch back, or have it follow with `cohort sync " + f.Name + "`"
}

// tellOnce keeps a standing condition from becoming a stream of notices.
func (f *follower) tellOnce(format string, args ...any) {
	const maxRemembered = 1000
	text := fmt.Sprintf(format, args...)
	if f.told[text] {
		return
	}
	if len(f.told) == maxRemembered {
		clear(f.told)
	}
	f.told[text] = true
	f.Tell(text)
}
