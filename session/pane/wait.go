package pane

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/vm/egress/modelapi"
	"cohort/vm/problem"
)

// No program says that it will begin no turn. So it gets turnWait to begin one after a line that
// need not lead to any, and promptWait after a prompt.
const turnWait, promptWait = 10 * time.Second, time.Minute

// turns is what a program's statuses have said so far, so that a wait misses none that has passed.
type turns struct {
	status string
	begun  int
	// news counts the statuses other than idle. Codex goes from done to idle at any key.
	news int
	// outcome is done or error from the end of a turn until the next begins.
	outcome string
	ended   time.Time // when it got that
	changed time.Time
}

func (t *turns) note(status string) {
	if status == t.status {
		return
	}
	switch status {
	case "working":
		if t.outcome = ""; t.status != "blocked" {
			t.begun++
		}
	case "done", "error":
		t.outcome, t.ended = status, time.Now()
	case "":
		t.outcome = ""
	}
	if status != "idle" && status != "" {
		t.news++
	}
	t.status, t.changed = status, time.Now()
}

// A submission is a script's latest Enter. It lasts until a wait has had its answer.
type submission struct {
	at       time.Time
	before   turns
	toAgent  bool
	isPrompt bool
	// queued is the gist of a prompt that came during a turn, until a model has had it. An agent may
	// take it into that turn, or end the turn and begin another.
	queued string
}

// noteEnter comes just before a script's Enter. The caller holds p.mu.
func (p *pane) noteEnter(typed line) {
	p.submitted = &submission{at: time.Now(), before: p.turns, toAgent: p.agent != nil}
	p.submitted.isPrompt = typed.isPrompt() && p.turns.status != "" // With no status, it may be a sign-in's code.
	if p.turns.status == "working" && typed.isPrompt() && p.screen.WantsPaste() {
		p.submitted.queued = gist(typed.text)
	}
}

// ModelCalled hears of each of a sandbox's requests to a model, which shows that an agent has taken up a prompt.
func (ps *Panes) ModelCalled(sb *sandbox.Sandbox, call modelapi.Call) {
	for _, p := range ps.of(sb) {
		var queued string
		var s *submission
		p.locked(func() {
			if s = p.submitted; s != nil && call.OffersTools && call.Began.After(s.at) {
				queued = s.queued
			}
		})
		if queued != "" && slices.ContainsFunc(call.Sent, func(part modelapi.Part) bool { return strings.Contains(gist(part.Text), queued) }) {
			ps.Events.Edit(&p.mu, func() { s.queued = "" })
		}
	}
}

// unanswered reports whether the program has shown no sign of the submission. The caller holds p.mu.
func (p *pane) unanswered() bool {
	s, now := p.submitted, p.turns
	switch {
	case s == nil, p.exit != nil, now.status == "working":
		return false
	case s.before.status == "working":
		return s.queued != "" && now.begun == s.before.begun && now.status != "blocked"
	case s.toAgent && s.isPrompt:
		return now.news == s.before.news
	}
	return now.changed.Equal(s.before.changed)
}

// awaitsTurn reports whether the program, at rest, has had a prompt and not yet begun on it.
func (p *pane) awaitsTurn() (awaits bool) {
	p.locked(func() { awaits = p.unanswered() && p.submitted.isPrompt && p.doubt() > 0 })
	return awaits
}

// doubt is how much longer an unanswered submission keeps the old status from counting. The caller holds p.mu.
func (p *pane) doubt() time.Duration {
	switch s := p.submitted; {
	case s.before.status == "working":
		return time.Until(p.turns.changed.Add(turnWait))
	case s.isPrompt:
		return time.Until(s.at.Add(promptWait))
	default:
		return time.Until(s.at.Add(turnWait))
	}
}

// A wait is one call of WaitPane.
type wait struct {
	wanted   []string
	since    turns // what came after this counts, even if it has passed
	forAgent bool
}

// check returns the status that ends a wait, or how soon to look again even if nothing changes.
func (p *pane) check(w *wait) (found string, again time.Duration, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, s := p.describeLocked(), p.submitted
	if s != nil {
		w.since, w.forAgent = s.before, w.forAgent || s.toAgent
	}
	w.forAgent = w.forAgent || now.Agent != ""
	unanswered := now.Message == "" && p.unanswered()
	if unanswered && p.doubt() > 0 && w.forAgent == (p.agent != nil) {
		return "", p.doubt(), nil
	}
	startedNoTurn := unanswered && s.toAgent && slices.Contains([]string{"idle", "done", "error"}, s.before.status)
	wants := func(status string) bool { return slices.Contains(w.wanted, status) }
	switch {
	case startedNoTurn && s.isPrompt && now.Agent != "":
		err = problem.New("the agent in pane %d has begun no turn since the prompt", p.id).Hint("`cohort pane capture %d` shows why", p.id)
	case now.Status == "idle" && wants(p.turns.outcome) && (s != nil || p.turns.news > w.since.news):
		found = p.turns.outcome
	case wants(now.Status):
		found = now.Status
	case wants("working") && p.turns.begun > w.since.begun:
		found = "working"
	case now.ExitStatus != nil:
		err = fmt.Errorf("the command in pane %d ended with status %d, so it will not become %s", p.id, *now.ExitStatus, OneOf(w.wanted))
	case w.forAgent && p.agent == nil:
		err = problem.New("the agent in pane %d has ended, so it will not become %s", p.id, OneOf(w.wanted)).Hint("`cohort pane capture %d` shows its last words", p.id)
	case startedNoTurn:
		err = problem.New("the line that pane %d was sent has begun no turn, and its agent is %s", p.id, now.Status).Hint("Add %s to --status if that will do", now.Status)
	default:
		return "", 0, nil
	}
	if found != "working" && found != "blocked" { // The turn goes on, and the next wait is for its end.
		p.submitted = nil
	}
	return found, 0, err
}

// OneOf words a list of statuses.
func OneOf(statuses []string) string { return english.OxfordWordSeries(statuses, "or") }

// WaitPane waits until a pane has one of the statuses, and returns it. After SendKeys has pressed Enter, the status from before does not count.
func (ps *Panes) WaitPane(ctx context.Context, id layout.PaneID, statuses []string) (found string, err error) {
	w := &wait{wanted: statuses}
	if p, err := ps.get(id); err == nil {
		if p.locked(func() { w.since = p.turns }); p.sandbox != nil {
			p.sandbox.TellOfPauses(ctx)
		}
	}
	lookAgain := time.AfterFunc(promptWait, ps.Events.Changed)
	defer lookAgain.Stop()
	err = ps.Events.Await(ctx, func() (bool, error) {
		p, err := ps.get(id)
		if err != nil {
			return false, err
		}
		var again time.Duration
		if found, again, err = p.check(w); again > 0 {
			lookAgain.Reset(again)
		}
		return found != "", err
	})
	return found, err
}
