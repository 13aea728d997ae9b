package task

import (
	"context"
	"errors"

	"cohort/session/sandbox"
)

// IsFinished implements sandbox.Tasks.
func (ts *Tasks) IsFinished(sb *sandbox.Sandbox) bool {
	return sb.Record().Task && ts.Panes.AreFinished(sb)
}

// Settle implements sandbox.Tasks.
func (ts *Tasks) Settle(ctx context.Context, sb *sandbox.Sandbox) { ts.Turns.Settle(ctx, sb) }

// borrowRoom keeps a sandbox running until putBack, which is never nil. It wakes a task that may have given up its room for others.
func (ts *Tasks) borrowRoom(ctx context.Context, name string) (putBack func(), err error) {
	done := ts.Sandboxes.Use(name)
	sb, err := ts.Sandboxes.Get(name)
	if err != nil || !sb.Record().Task || !sb.MayWaitForRoom() || sb.ReadyConn() != nil {
		return done, err
	}
	woken, used := false, ts.Panes.WatchForUse(sb)
	if err = sb.Operate(ctx, func(op *sandbox.Operation) error {
		woken = !sb.Phase().Runs()
		return op.Start(ctx)
	}); errors.Is(err, sandbox.ErrSetUp) {
		err = nil // It runs, and the command shows what is missing.
	}
	return func() {
		if done(); woken {
			_ = sb.Operate(context.WithoutCancel(ctx), func(op *sandbox.Operation) error { // One that is gone or out of reach stays as it is.
				if !used() {
					op.Yield("it ran only for a comparison")
				}
				return nil
			})
		}
	}, err
}
