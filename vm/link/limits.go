package link

import (
	"context"
	"errors"
	"slices"
	"time"

	"cohort/vm/problem"
)

// A Limit is one that a sandbox's programs have run into.
type Limit string

// The limits.
const (
	Memory    Limit = "memory"
	Processes Limit = "processes"
	Disk      Limit = "disk"
)

// Limits lists them.
var Limits = []Limit{Memory, Processes, Disk}

// Problem says what has happened, and what helps.
func (l Limit) Problem() error {
	const apply = "under [sandbox] in cohort.toml, then stop and resume the sandbox"
	switch l {
	case Memory:
		return problem.New("the sandbox ran out of memory, so a program was killed").Hint("Raise `memory` " + apply)
	case Processes:
		return problem.New("the sandbox reached its limit on processes and threads").
			Hint("End some, or run fewer at once. In a VM and on gVisor the limit grows with `memory` in cohort.toml")
	default:
		return problem.New("the sandbox's disk is full").Hint("Delete files in it, or raise `disk` " + apply)
	}
}

// AwaitLimits returns the limits that programs have run into since the last such
// call, as soon as there are any.
func (c *Client) AwaitLimits(ctx context.Context) ([]Limit, error) {
	res, err := c.do(ctx, request{Op: opLimits})
	return slices.DeleteFunc(slices.Clone(Limits), func(l Limit) bool { return !slices.Contains(res.Limits, l) }), err
}

// clockTolerance is how far off a guest's clock may be before it is set.
const clockTolerance = 100 * time.Millisecond

// CorrectClock makes the clock of a guest with a kernel of its own agree with now.
// It sends a difference and no time, which stays right however long a paused guest
// takes to hear of it. A guest that does not know the call gives ErrTooOld.
func (c *Client) CorrectClock(ctx context.Context, now func() time.Time) error {
	for range 3 {
		asked := now().Round(0) // Without its monotonic part, which stops while the host sleeps.
		res, err := c.do(ctx, request{Op: opClock})
		if err != nil {
			return err
		}
		took := now().Round(0).Sub(asked)
		behind := asked.Add(took / 2).Sub(res.Time)
		if took < 0 || took > 10*clockTolerance { // A slow answer says little. It may have waited out a pause.
			continue
		} else if behind.Abs() > took/2+clockTolerance {
			_, err = c.do(ctx, request{Op: opClock, Offset: int64(behind)})
		}
		return err
	}
	return errors.New("the guest is too slow to tell the time")
}
