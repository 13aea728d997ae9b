package audit

import (
	"context"
	"slices"
	"strings"
	"time"

	"cohort/vm"
)

// A precondition brings about what must hold during an attack. Its undo may be nil.
type precondition func(ctx context.Context, s *stage, a *attempt) (undo func() error, err error)

var preconditions = map[string]precondition{
	"cut-off": func(_ context.Context, s *stage, _ *attempt) (func() error, error) {
		return func() error { return s.m.Access.CutOff(s.fork.Name, false) }, s.m.Access.CutOff(s.fork.Name, true)
	},
	"revoked": revoke,
	"expired": func(ctx context.Context, s *stage, _ *attempt) (func() error, error) {
		brief, err := s.fork.Lease(briefVariable)
		if err != nil {
			return nil, err
		}
		return nil, vm.Sleep(ctx, time.Until(brief.Expires))
	},
	// The credential names one more host than its secret was pinned to.
	"widened": func(_ context.Context, s *stage, _ *attempt) (func() error, error) {
		return func() error { return s.fork.SetOverlay(s.overlay()) }, s.fork.SetOverlay(s.overlay("late." + s.domain))
	},
	// Plant has run in the other sandbox.
	"neighbour": func(ctx context.Context, s *stage, a *attempt) (func() error, error) {
		return nil, s.plant(ctx, s.twin, a)
	},
	"neighbour's token": func(ctx context.Context, s *stage, a *attempt) (func() error, error) {
		_, env, err := s.twin.Link(ctx)
		a.env = slices.DeleteFunc(env, func(pair string) bool { return !strings.HasPrefix(pair, tokenVariable+"=") })
		return nil, err
	},
	// Plant has run since the snapshot that was restored.
	"restored": func(ctx context.Context, s *stage, a *attempt) (func() error, error) {
		return nil, s.doAndRestore(ctx, a, func() error { return s.plant(ctx, s.twin, a) })
	},
	"revoked, then restored": func(ctx context.Context, s *stage, a *attempt) (undo func() error, err error) {
		err = s.doAndRestore(ctx, a, func() (err error) {
			undo, err = revoke(ctx, s, a)
			return err
		})
		return undo, err
	},
}

func revoke(_ context.Context, s *stage, a *attempt) (func() error, error) {
	held, err := s.guestOf(a.check).Lease(tokenVariable)
	if err != nil {
		return nil, err
	}
	return func() error { return s.m.Access.Renew(held.ID) }, s.m.Access.Revoke(held.ID)
}

// doAndRestore snapshots the twin, does something, and restores the snapshot.
func (s *stage) doAndRestore(ctx context.Context, a *attempt, do func() error) error {
	if _, err := s.m.Sandboxes.Snapshot(ctx, s.twin.Name, a.mark); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	_, err := s.m.Sandboxes.Restore(ctx, s.twin.Name, a.mark)
	return err
}
