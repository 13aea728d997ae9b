// Package fault names the places at which tests crash the program, and keeps a
// panic from spreading.
//
// A build with the tag "faults" kills itself on reaching the Point that the
// environment variable Env names. In any other build Point and Bug are empty,
// and Weak is false. The package holds no state and starts no goroutines.
package fault

import (
	"errors"
	"log/slog"
	"runtime/debug"

	"cohort/vm/problem"
)

// Env is the environment variable that names the point to die at.
const Env = "COHORT_FAULT"

// Bugs is the value of Env that arms every Bug.
const Bugs = "bugs"

// Recover, when deferred, ends a panic: it logs the stack, and gives tell an
// error for the user.
func Recover(part string, tell func(error)) {
	if cause := recover(); cause != nil {
		slog.Error("panic", "in", part, "cause", cause, "stack", string(debug.Stack()))
		tell(Explain(part, cause))
	}
}

// ErrBug marks an error that was a panic.
var ErrBug = errors.New("a bug in Cohort")

// Explain words a panic that has been logged.
func Explain(part string, cause any) error {
	return problem.New("%s ran into %w: %v", part, ErrBug, cause).Hint("Sandboxes run on. The details are in the log that `cohort daemon status` names")
}
