package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"time"

	"cohort/session/workspace"
	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// Stdio is a command's input and output.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
}

// Exec runs a command in a sandbox's /workspace and returns its exit status.
func (m *Manager) Exec(ctx context.Context, name string, command []string, stdio Stdio) (int, error) {
	sb, conn, err := m.connected(ctx, name)
	if err != nil {
		return 0, err
	}
	status, err := conn.link.Exec(ctx, link.Command{Argv: command, Env: m.environment(sb), Stdin: stdio.In, Stdout: stdio.Out, Stderr: stdio.Err})
	if errors.Is(err, link.ErrDown) {
		return 0, problem.New("%s went away while the command ran: %w", name, err).Hint("`cohort ls` shows its state")
	}
	return status, err
}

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

// keepLimit bounds what a guest can put on the host for one kept path.
var keepLimit = workspace.Limit{Bytes: 4 << 30, Entries: 200_000}

// Run runs a command in a fresh sandbox, which it destroys however that ends.
func (m *Manager) Run(ctx context.Context, options RunOptions, stdio Stdio) (status int, err error) {
	for _, kept := range options.Keep {
		if !filepath.IsLocal(kept) || path.Clean(kept) == "." {
			return 0, problem.New("cannot keep %q", kept).Hint("Name a file or a folder inside the project, such as dist")
		}
	}
	p, err := m.openTrustedProject(ctx, options.Dir)
	if err != nil {
		return 0, err
	}
	op, err := m.plan(ctx, p, UpOptions{Backend: options.Backend, Host: options.Host}, true)
	if err != nil {
		return 0, err
	}
	name := op.sb.name
	defer func() {
		if op.stillPresent() {
			err = errors.Join(err, m.Remove(context.WithoutCancel(ctx), name))
		}
	}()
	if err := op.runInTurn(func(op *operation) error {
		if err := op.register(); err != nil {
			return err
		}
		return op.start(ctx)
	}); err != nil {
		return 0, err
	}
	op.listener(vm.Step{}) // The command's own output comes next.
	if status, err = m.execWithin(ctx, name, options, stdio); err != nil {
		return 0, err
	}
	keeping, cancel := context.WithTimeout(ctx, keepWait)
	defer cancel()
	for _, kept := range options.Keep {
		err = errors.Join(err, m.bringOut(keeping, name, path.Clean(kept)))
	}
	if err != nil && status != 0 { // The command's own failure is the likely cause.
		op.listener(vm.Step{Text: problem.Text(err), Warning: true})
		return status, nil
	}
	return status, err
}

func (op *operation) stillPresent() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return !op.sb.removed
}

func (m *Manager) execWithin(ctx context.Context, name string, options RunOptions, stdio Stdio) (int, error) {
	if options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, options.Timeout)
		defer cancel()
	}
	status, err := m.Exec(ctx, name, options.Command, stdio)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		_, err = fmt.Fprintf(stdio.Err, "cohort: the command was ended after %s\n", options.Timeout)
		return timedOut, err
	}
	return status, err
}

// bringOut copies a path from /workspace to the same place in the project.
func (m *Manager) bringOut(ctx context.Context, name, kept string) error {
	sb, conn, err := m.connected(ctx, name)
	if err != nil {
		return err
	}
	archive := conn.link.Pack(ctx, kept)
	defer archive.Close()
	result, err := workspace.Extract(sb.project.dir, kept, archive, keepLimit)
	for _, warning := range result.Warnings() {
		vm.ProgressOf(ctx)(vm.Step{Text: warning, Warning: true})
	}
	if err != nil {
		return fmt.Errorf("cannot keep %s: %w", kept, err)
	}
	return nil
}
