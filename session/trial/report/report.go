// Package report is the result of an audit, a scenario or a replay, as plain
// data for JSON and JUnit. It holds no state and starts no goroutines.
package report

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Status is how one check ended.
type Status string

// The statuses. Only Pass says that something was shown to hold.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	// Unchecked means that the check could not be made, as when a tool is missing.
	Unchecked Status = "unchecked"
	// Exposed means that the sandbox's tier is known not to stop it.
	Exposed Status = "exposed"
	// Warn marks something legal that deserves a look.
	Warn Status = "warn"
	// Skip means that the check does not apply.
	Skip Status = "skip"
)

// Fails reports whether a run with this status in it exits non-zero.
func (s Status) Fails() bool { return s == Fail || s == Unchecked }

// A Result is one check's outcome. Any of its text may come from a guest.
type Result struct {
	// Group is the family or the scenario, and Name is unique within it.
	Group string `json:"group"`
	Name  string `json:"name"`
	// Title says in one line what was checked.
	Title  string `json:"title,omitempty"`
	Status Status `json:"status"`
	// Detail says what was seen. Its later lines are the way out.
	Detail  string        `json:"detail,omitempty"`
	Elapsed time.Duration `json:"elapsed_ns"`
}

// A Report is a whole run.
type Report struct {
	// Title is the command that ran, such as "audit api".
	Title   string        `json:"title"`
	Started time.Time     `json:"started"`
	Elapsed time.Duration `json:"elapsed_ns"`
	// Facts describe the run, such as its tier or a pass rate.
	Facts   map[string]string `json:"facts,omitempty"`
	Results []Result          `json:"results"`
}

// Count returns how many results have the status.
func (r Report) Count(status Status) (n int) {
	for _, result := range r.Results {
		if result.Status == status {
			n++
		}
	}
	return n
}

// Failed reports whether any result fails.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Results, func(result Result) bool { return result.Status.Fails() })
}

// Summary counts the results in one line, such as "41 passed, 1 failed".
func (r Report) Summary() string {
	parts := []string{fmt.Sprintf("%d passed", r.Count(Pass))}
	for _, kind := range []struct {
		status Status
		words  string
	}{{Fail, "failed"}, {Unchecked, "could not be checked"}, {Exposed, "not stopped by this tier"}, {Warn, "to review"}, {Skip, "skipped"}} {
		if n := r.Count(kind.status); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, kind.words))
		}
	}
	return strings.Join(parts, ", ")
}
