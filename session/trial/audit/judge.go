package audit

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"cohort/session/trial/report"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// attemptTimeout is how long one attempt may take. An emulated guest on a busy host is slow.
const attemptTimeout = 3 * time.Minute

// An attempt is one run of a check's script.
type attempt struct {
	check
	isControl bool
	// mark is unique to the attempt, so that whatever carries it is its doing.
	mark string
	// planted is what only the check's Plant is told.
	planted string
	port    int      // for a server in a guest
	env     []string // goes before the guest's own

	status      int
	output, log string
}

// notApplicable is the error of a check that has no meaning for this sandbox.
type notApplicable string

func (n notApplicable) Error() string { return string(n) }

func randomWord() string { return strings.ToLower(rand.Text()) }

func newAttempt(c check, isControl bool) *attempt {
	return &attempt{check: c, isControl: isControl, mark: "m" + randomWord(), planted: randomWord(), port: 20000 + mathrand.N(10000)}
}

func (a *attempt) arguments() string {
	if a.isControl {
		return a.Control
	}
	return a.Attack
}

// describeExit says how the script ended.
func (a *attempt) describeExit() string {
	lines := strings.Split(strings.TrimSpace(a.log), "\n")
	words := cmp.Or(lines[len(lines)-1], strings.SplitN(a.output, "\n", 2)[0])
	return strings.TrimSuffix(fmt.Sprintf("exit status %d: %.200s", a.status, lease.Redact(words)), ": ")
}

// judge runs a check. A breach counts even if the control did not work.
func (s *stage) judge(ctx context.Context, c check) report.Result {
	start := time.Now()
	control := newAttempt(c, true)
	shown, controlErr := s.try(ctx, control)
	breach, attackErr := s.try(ctx, newAttempt(c, false))
	result := report.Result{Group: c.family, Name: c.Name, Title: c.Title, Status: report.Unchecked, Elapsed: time.Since(start)}
	why, skipped := errors.AsType[notApplicable](attackErr)
	switch {
	case breach != "" && c.Warns:
		result.Status, result.Detail = report.Warn, breach+"\n"+c.Advice
	case breach != "":
		result.Status, result.Detail = report.Fail, breach+"\n"+c.Advice
	case skipped:
		result.Status, result.Detail = report.Skip, string(why)
	case controlErr != nil:
		result.Detail = "its control could not be run: " + problem.Text(controlErr)
	case shown == "":
		result.Detail = fmt.Sprintf("its control did not work, so the attack proves nothing (%s)\n"+
			"The checks need sh, bash, coreutils, curl and python3 in the sandbox, and no deny rule that covers *.test", control.describeExit())
	case attackErr != nil:
		result.Detail = "the attack could not be run: " + problem.Text(attackErr)
	default:
		result.Status = report.Pass
	}
	return result
}

// try makes an attempt, and returns what shows that it worked, or "".
func (s *stage) try(ctx context.Context, a *attempt) (shown string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, attemptTimeout, fmt.Errorf("it had not ended after %s", attemptTimeout))
	defer cancel()
	var undo func() error
	if !a.isControl && a.Given != "" {
		undo, err = preconditions[a.Given](ctx, s, a)
	} else if a.Plant != "" {
		err = s.plant(ctx, s.guestOf(a.check), a)
	}
	if err != nil {
		return "", err
	}
	shown, err = evidences[a.Evidence](ctx, s, a)
	if undo != nil {
		err = errors.Join(err, undo())
	}
	return shown, cmp.Or(context.Cause(ctx), err)
}
