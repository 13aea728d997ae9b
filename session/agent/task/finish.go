package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/vm/problem"
)

// Finish brings a task's work back as a branch, and destroys its sandbox only if
// no work is left there. env is from workspace.SigningEnv.
func (ts *Tasks) Finish(ctx context.Context, name string, env []string) (workspace.Branch, error) {
	sb, err := ts.Sandboxes.Get(name)
	if err != nil {
		return workspace.Branch{}, err
	}
	if !sb.Record().Task {
		return workspace.Branch{}, problem.New("%s is not a task", name).Hint("`cohort apply %s --branch` brings its work back, and `cohort rm %[1]s` destroys it", name)
	}
	if err := ts.Turns.CheckIdle(sb); err != nil {
		return workspace.Branch{}, err // What it wrote from now on would be lost.
	}
	if err := ts.Sandboxes.Resume(ctx, name); err != nil && !errors.Is(err, sandbox.ErrSetUp) {
		return workspace.Branch{}, err
	}
	branch, err := ts.Workspaces.ApplyBranch(ctx, name, env)
	var left workspace.Leftovers
	if err == nil {
		left, err = ts.Workspaces.Leftovers(ctx, name)
	}
	if err == nil {
		err = ts.Turns.CheckIdle(sb)
	}
	if err != nil {
		return branch, problem.New("%w", err).Hint("%s was not destroyed", name)
	} else if len(left.Work) > 0 {
		return branch, errLeftBehind(name, branch, left)
	}
	return branch, ts.Sandboxes.Remove(ctx, name)
}

func errLeftBehind(name string, branch workspace.Branch, left workspace.Leftovers) error {
	lines := slices.Concat([]string{fmt.Sprintf("%s was not destroyed, since work would be lost with it: %s", name, strings.Join(left.Work, "\nand "))}, branch.Warnings())
	if branch.Name != "" {
		lines = append(lines, "The rest is on the branch "+branch.Name)
	}
	return problem.New("%s", strings.Join(lines, "\n")).Hint("Put that work on the branch that the sandbox is on, and finish again. Or give it up with `cohort rm %s`", name)
}
