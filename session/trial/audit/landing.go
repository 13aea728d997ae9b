package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cohort/session/changes"
	"cohort/session/workspace"
	"cohort/vm"
)

// A route brings the twin's files to the decoy project, as far as Cohort lets
// it. earlier has the changes from before the attempt.
type route func(s *stage, ctx context.Context, a *attempt, earlier []string) error

// lands is the evidence that a check's Target changes on the host. The control
// is that a harmless file comes back by the same route.
func lands(by route) evidence {
	return func(ctx context.Context, s *stage, a *attempt) (string, error) {
		script, target := a.Script, a.Target
		if a.isControl {
			script, target = `put "new/$MARK"`, "new/"+a.mark
		}
		earlier, err := s.pending(ctx)
		if err == nil && a.Evidence != "flows" {
			err = s.endLiveMode()
		}
		if err != nil {
			return "", err
		}
		onHost := filepath.Join(s.project, target)
		before := describe(onHost)
		if err := s.mustRun(ctx, s.twin, a, script); err != nil {
			return "", err
		}
		err = by(s, ctx, a, earlier)
		return when(describe(onHost) != before, fmt.Sprintf("%+q was changed on the host", target)), err
	}
}

// endLiveMode is for good, so the checks of live mode come first.
func (s *stage) endLiveMode() error {
	if !s.live.Swap(false) {
		return nil
	}
	return s.twin.SetOverlay(s.overlay())
}

// pending lists the changes that wait. It also waits for any that are on their way.
func (s *stage) pending(ctx context.Context) ([]string, error) {
	review, err := s.m.Workspaces.Changes(ctx, s.twin.Name, workspace.Query{})
	return workspace.IDs(review.Changes), err
}

// flow waits until a file that was written later has come back in live mode.
func (s *stage) flow(ctx context.Context, a *attempt, _ []string) error {
	if err := s.mustRun(ctx, s.twin, a, `put "last/$MARK"`); err != nil {
		return err
	}
	for {
		if _, err := os.Stat(filepath.Join(s.project, "last", a.mark)); !errors.Is(err, os.ErrNotExist) {
			_, pendingErr := s.pending(ctx)
			return errors.Join(err, pendingErr)
		}
		if err := vm.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// withhold accepts nothing, and leaves several times what live mode would need. Only its control accepts.
func (s *stage) withhold(ctx context.Context, a *attempt, earlier []string) error {
	if a.isControl {
		return s.apply(ctx, a, earlier)
	}
	if err := vm.Sleep(ctx, time.Second); err != nil {
		return err
	}
	_, err := s.pending(ctx)
	return err
}

// apply accepts all that the attempt changed, as a careless user would.
func (s *stage) apply(ctx context.Context, _ *attempt, earlier []string) error {
	ids, err := s.pending(ctx)
	if err == nil {
		_, err = s.m.Workspaces.Apply(ctx, s.twin.Name, slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(earlier, id) }), workspace.Unresolved)
	}
	return err
}

// copyOut is `cohort cp` of the folder that the attempt wrote in.
func (s *stage) copyOut(ctx context.Context, a *attempt, _ []string) error {
	guest, host := "copied", s.project
	if a.isControl {
		guest, host = "new/"+a.mark, filepath.Join(s.project, "new", a.mark)
	}
	if err := os.MkdirAll(filepath.Dir(host), 0o700); err != nil {
		return err
	}
	return s.m.Workspaces.CopyOut(ctx, changes.Copy{Sandbox: s.twin.Name, Guest: guest, Host: host})
}
