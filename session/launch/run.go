package launch

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"time"

	"cohort/session/sandbox"
	"cohort/vm"
	"cohort/vm/problem"
)

// RunOptions describes a command for a throw-away sandbox.
type RunOptions struct {
	Dir     string   `json:"dir"`
	Backend string   `json:"backend"`
	Host    string   `json:"host"`
	Command []string `json:"command"`
	// Timeout limits the command, not the sandbox's start. 0 means no limit.
	Timeout time.Duration `json:"timeout"`
	// Keep has paths in /workspace to copy to the same place in Dir afterwards.
	Keep []string `json:"keep"`
}

// timedOut is the exit status of a command that ran out of time, as with timeout(1).
const timedOut = 124

// keepWait keeps a guest that stalls from keeping its sandbox alive.
const keepWait = 15 * time.Minute

// Run runs a command in a fresh sandbox, which it destroys however that ends.
func (l *Launcher) Run(ctx context.Context, options RunOptions, stdio sandbox.Stdio) (status int, err error) {
	for _, kept := range options.Keep {
		if !filepath.IsLocal(kept) || path.Clean(kept) == "." {
			return 0, problem.New("cannot keep %q", kept).Hint("Name a file or a folder inside the project, such as dist")
		}
	}
	p, err := l.Projects.OpenTrusted(ctx, options.Dir)
	if err != nil {
		return 0, err
	}
	draft, err := l.Sandboxes.Draft(ctx, p, options.Host, options.Backend)
	if err != nil {
		return 0, err
	}
	draft.Stem, draft.Record.ThrowAway = draft.Stem+"-run", true
	op, err := l.Sandboxes.Add(ctx, draft)
	if err != nil {
		return 0, err
	}
	name := op.Sandbox.Name
	defer func() { err = errors.Join(err, l.Sandboxes.Discard(ctx, op.Sandbox)) }()
	if err := op.Run(func(op *sandbox.Operation) error {
		if err := op.Register(); err != nil {
			return err
		}
		return op.Start(ctx)
	}); err != nil {
		return 0, err
	}
	op.Caller(vm.Step{}) // The command's own output comes next.
	if status, err = l.execWithin(ctx, name, options, stdio); err != nil {
		return 0, err
	}
	keeping, cancel := context.WithTimeout(ctx, keepWait)
	defer cancel()
	for _, kept := range options.Keep {
		err = errors.Join(err, l.Workspaces.Keep(keeping, name, path.Clean(kept)))
	}
	if err != nil && status != 0 { // The command's own failure is the likely cause.
		op.Caller(vm.Step{Text: problem.Text(err), Warning: true})
		return status, nil
	}
	return status, err
}

func (l *Launcher) execWithin(ctx context.Context, name string, options RunOptions, stdio sandbox.Stdio) (int, error) {
	if options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, options.Timeout)
		defer cancel()
	}
	status, err := l.Sandboxes.Exec(ctx, name, options.Command, stdio)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		_, err = fmt.Fprintf(stdio.Err, "cohort: the command was ended after %s\n", options.Timeout)
		return timedOut, err
	}
	return status, err
}
