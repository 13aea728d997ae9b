package workspace

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cohort/session/workspace/git"
	"cohort/session/workspace/ledger"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// A Branch is a sandbox's work as commits in the host's repository.
type Branch struct {
	// Name is empty if there was nothing to bring.
	Name    string `json:"name"`
	Commit  string `json:"commit"`
	Commits int    `json:"commits"` // since the one that the sandbox started from
	// Flagged has the changed files that tools run by themselves.
	Flagged []string `json:"flagged,omitempty"`
	// Refused has the changes that never come back, and Left the others that the branch lacks.
	Refused []Skipped `json:"refused,omitempty"`
	Left    []Skipped `json:"left,omitempty"`
	// Applied has the files whose edits it lacks because the user's checkout has them, uncommitted.
	Applied []string `json:"applied,omitempty"`
	// Rewritten has the files in which it has the sandbox's rewrite of the user's uncommitted lines.
	Rewritten []string `json:"rewritten,omitempty"`
}

// Warnings tells of what the branch lacks or should not hide, in one message for each reason. Names are quoted.
func (b Branch) Warnings() (warnings []string) {
	names := map[string][]string{}
	for _, skipped := range slices.Concat(b.Refused, b.Left) {
		names[skipped.Why] = append(names[skipped.Why], skipped.Path)
	}
	for _, why := range slices.Sorted(maps.Keys(names)) {
		warnings = append(warnings, fmt.Sprintf("The branch lacks %s: %s", listNames(names[why]), why))
	}
	if len(b.Applied) > 0 {
		warnings = append(warnings, "What you have applied and not committed is in your files, and not on a branch: "+listNames(b.Applied))
	}
	if len(b.Rewritten) > 0 {
		warnings = append(warnings, "The branch has the sandbox's rewrite of lines that you have not committed: "+listNames(b.Rewritten))
	}
	return warnings
}

// SigningVariables lead to the user's keys. The daemon's own may be those of a login that has ended.
var SigningVariables = []string{"SSH_AUTH_SOCK", "GNUPGHOME", "GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"}

// SigningEnv returns those of the SigningVariables that are set, as KEY=value.
func SigningEnv(getenv func(string) string) (env []string) {
	for _, name := range SigningVariables {
		if value := getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// ApplyBranch puts the sandbox's commits, and one more for its other changes, on the
// branch cohort/NAME. None of them holds the user's uncommitted work. It touches no
// file, no index and no other ref. env is from SigningEnv.
func (p *Pair) ApplyBranch(ctx context.Context, env []string) (branch Branch, err error) {
	err = p.exclusively(ctx, func(ctx context.Context) error {
		p.sides.repos.forget(".") // The user's global settings may have changed.
		top, err := p.sides.repos.top(ctx)
		if err != nil {
			return err
		} else if top.gitDir == "" {
			return problem.New("%q is not in a git repository, so there is nowhere to put a branch", p.Project).Hint("`cohort apply %s` brings the files back", p.Name)
		}
		q, err := newQuarantine(ctx, top, p.sides.ledger.Head.Commit, p.sides.temp, env)
		if err != nil {
			return err
		}
		defer q.close()
		work, err := p.gatherWork(ctx, q)
		if err != nil {
			return err
		}
		plan, err := work.bestPlan(ctx)
		if err != nil {
			return err
		}
		tip, err := plan.commit(ctx)
		if err != nil {
			return err
		}
		if branch, err = q.describe(ctx, tip, plan.onto); err != nil {
			return err
		}
		branch.Refused, branch.Left, branch.Applied, branch.Rewritten = plan.refused, plan.left, plan.applied, plan.rewritten
		if branch.Commits > 0 {
			if err := work.checkFiltered(ctx, tip, plan.onto); err != nil {
				return err
			}
			if err := q.release(ctx, tip, plan.onto); err != nil {
				return fmt.Errorf("the commits from %s were refused: %w", p.Name, err)
			}
			if branch.Name, err = top.setBranch(ctx, BranchName(ctx, p.Project, p.Name), tip, p.sides.ledger.Brought); err != nil {
				return err
			}
		}
		return plan.noteBrought(tip)
	})
	return branch, err
}

// noteBrought tells the ledger what the branch that ends in tip stands for.
func (plan *branchPlan) noteBrought(tip string) error {
	plan.work.ledger.SetBranched(plan.held)
	return plan.work.ledger.UpdateMetadata(func(s *ledger.Standing) {
		if s.Brought != "" && s.Brought != tip {
			s.BroughtBefore = ledger.Newest(s.Brought, s.BroughtBefore)
		}
		if s.Brought, s.BroughtFrom = tip, plan.work.at.Commit; plan.lacksHistory {
			s.BroughtFrom = ""
		}
	})
}

// dotsAgainstGit finds what a sandbox's name may have and a branch's may not.
var dotsAgainstGit = lazy.Compile(`\.\.+|\.(lock)?$`)

// BranchName returns cohort/NAME for a sandbox, or the nearest name that git takes in the project.
func BranchName(ctx context.Context, project, sandbox string) string {
	name := dotsAgainstGit().ReplaceAllString(sandbox, "-$1")
	if taken, _ := (git.Runner{Dir: project}).Line(ctx, "rev-parse", "--quiet", "--verify", "refs/heads/cohort"); taken != "" {
		return "cohort-" + name
	}
	return "cohort/" + name
}

// setBranch points name at tip, or name-2 and so on if that would lose a commit
// other than ours, or move a branch that is checked out.
func (r *repo) setBranch(ctx context.Context, name, tip, ours string) (string, error) {
	for n := 1; n <= maxVersions; n++ {
		branch := numbered(name, n)
		ref := "refs/heads/" + branch
		found, err := r.git.Records(ctx, nil, "for-each-ref", "--count=1", "--format=%(refname)%00%(objectname)%00%(worktreepath)%00", ref)
		if err != nil {
			return "", err
		}
		var old string
		if len(found) > 0 {
			if old = found[1]; found[0] == ref && old == tip {
				return branch, nil
			} else if found[0] != ref || found[2] != "" || old != ours && !r.git.IsAncestor(ctx, old, tip) {
				continue
			}
		}
		_, err = r.git.Run(ctx, nil, "update-ref", "--no-deref", "--create-reflog", "-m", "cohort apply --branch", ref, tip, old)
		return branch, err
	}
	return "", problem.New("%s and its next %d names are taken", name, maxVersions).Hint("Delete the branches that you no longer need")
}
