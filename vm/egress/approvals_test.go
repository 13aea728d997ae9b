package egress

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

func askingRig(t *testing.T) *rig {
	r := newRig(t)
	r.serveWeb(hello)
	r.set(Rules{Ask: true, Deny: []Rule{{Host: "never.test"}}})
	r.approvals.SetAttended(true)
	return r
}

// held starts n equal requests, and waits until they all wait for one question.
func (r *rig) held(n int, address string) (Question, <-chan int) {
	statuses := make(chan int, n)
	for range n {
		guest := r.client(false)
		go func() {
			resp := must(guest.Get(address))
			resp.Body.Close()
			statuses <- resp.StatusCode
		}()
	}
	eventually(r.t, "the requests are held", func() bool {
		r.approvals.mu.Lock()
		defer r.approvals.mu.Unlock()
		return len(r.approvals.open) == 1 && r.approvals.open[0].waiting == n
	})
	return r.approvals.Questions()[0], statuses
}

func TestAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(*rig, Question)
		status int
		reason Reason
	}{
		"once":        {func(r *rig, q Question) { check(r.t, r.approvals.Answer(q.ID, true)) }, 200, ReasonAnswered},
		"deny":        {func(r *rig, q Question) { check(r.t, r.approvals.Answer(q.ID, false)) }, 403, ReasonAnswered},
		"always":      {func(r *rig, q Question) { r.set(Rules{Ask: true, Allow: []Rule{{Host: q.Host}}}) }, 200, ReasonRule},
		"never":       {func(r *rig, q Question) { r.set(Rules{Ask: true, Deny: []Rule{{Host: q.Host}}}) }, 403, ReasonRule},
		"user leaves": {func(r *rig, _ Question) { r.approvals.SetAttended(false) }, 403, ReasonUnanswered},
		"cut off":     {func(r *rig, _ Question) { r.SetCutOff(true) }, 403, ReasonCutOff},
	} {
		for _, scheme := range []string{"http", "https"} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				r := askingRig(t)
				q, statuses := r.held(3, scheme+"://new.test/page?q=1")
				equal(t, "question", q.Sandbox+" "+q.Host+q.Path, "api new.test/page")
				equal(t, "contacts while held", r.contacts(), "")
				c.answer(r, q)
				for range 3 {
					equal(t, "status", <-statuses, c.status)
				}
				equal(t, "logged", total(r.decisions(3), func(d Decision) bool { return d.Reason == c.reason }), 3)
				equal(t, "open questions", len(r.approvals.Questions()), 0)
				contains(t, fmt.Sprint(r.approvals.Answer(q.ID, true)), "no longer open")
			})
		}
	}
}

func TestOnceIsOnce(t *testing.T) {
	r := askingRig(t)
	for _, allow := range []bool{true, false} {
		q, statuses := r.held(1, "https://new.test/")
		r.set(Rules{Ask: true, Allow: []Rule{{Host: "unrelated.test"}}})
		check(t, r.approvals.Answer(q.ID, allow))
		equal(t, "allowed", <-statuses == http.StatusOK, allow)
	}
}

func TestNotAsked(t *testing.T) {
	r := askingRig(t)
	r.denied(fetch(t, r.client(false), "GET https://never.test/"), ReasonRule)
	r.approvals.timeout = 10 * time.Millisecond
	r.denied(fetch(t, r.client(false), "GET https://late.test/"), ReasonUnanswered)
	r.approvals.timeout = time.Hour
	r.approvals.SetAttended(false)
	equal(t, "grantable", r.denied(fetch(t, r.client(false), "GET https://alone.test/"), ReasonUnanswered).Grantable(), true)
}

func TestQuestionsAreBoundedBySandbox(t *testing.T) {
	changes := 0
	approvals := NewApprovals(func() { changes++ })
	approvals.SetAttended(true)
	for port := range 2 * maxQuestions {
		equal(t, "asked", approvals.join(target{sandbox: "loud", port: port}) != nil, port < maxQuestions)
	}
	equal(t, "the neighbour is asked", approvals.join(target{sandbox: "quiet"}) != nil, true)
	approvals.SetAttended(false)
	equal(t, "changes", changes, maxQuestions+2)
}
