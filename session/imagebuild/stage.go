package imagebuild

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/session/config"
	"cohort/session/dockerfile"
	"cohort/session/sandbox"
	"cohort/session/trial"
	"cohort/vm/egress"
	"cohort/vm/guest/buildstep"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

const (
	// Every outputPeriod a command's latest line is shown.
	outputPeriod = time.Second
	shownLines   = 20
	shownDenials = 8
)

// A stage is the sandbox in which one of a Dockerfile's stages is built.
type stage struct {
	op    *sandbox.Operation // of the sandbox that waits for the image
	trial *trial.Trial
	link  *link.Client
	env   []string
	// hasContext means that the project's files are in it.
	hasContext bool
	// copies counts those that were made from it.
	copies int
}

func (b *build) start(ctx context.Context, name string) (_ *stage, err error) {
	base := b.bases[name]
	if name == dockerfile.Scratch {
		if base, err = b.cache.Empty(ctx, b.op.Progress); err != nil {
			return nil, err
		}
	}
	b.op.Step("Starting a sandbox to build on %s", name)
	parent := b.op.Sandbox
	t, err := b.Trials.Start(ctx, trial.Options{Purpose: "build", Beside: parent, Authority: b.authority, Quiet: true, Adjust: func(s *config.Settings) {
		// The project's own credentials stay, as they also keep a stranger's from their hosts. No step gets their tokens.
		*s = parent.Project.Trusted() // without an agent's hosts
		s.Image, s.Build, s.Bare, s.Agent, s.Mounts, s.Ports = base.Ref(), config.BuildSettings{}, true, "", nil, nil
	}})
	if err != nil {
		return nil, err
	}
	s := &stage{op: b.op, trial: t, env: b.settings.Env}
	if s.link, _, err = t.Link(ctx); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return s, nil
}

// A failure is a step that ended with a status.
type failure struct {
	status int
	output string
}

func (f failure) Error() string { return f.output }

// do has the guest do a step, which reads in and writes out.
func (s *stage) do(ctx context.Context, step buildstep.Step, in io.Reader, out io.Writer) error {
	var said pipe.Tail
	return s.exec(ctx, step, link.Command{Stdin: in, Stdout: out}, &said)
}

func (s *stage) exec(ctx context.Context, step buildstep.Step, cmd link.Command, said *pipe.Tail) error {
	line, err := json.Marshal(step)
	if err != nil {
		return err
	}
	ctx, cancel, err := s.trial.UnlessPaused(ctx)
	if err != nil {
		return err
	}
	defer cancel()
	input := []io.Reader{bytes.NewReader(append(line, '\n'))}
	if cmd.Stdin != nil {
		input = append(input, cmd.Stdin)
	}
	cmd.Argv, cmd.Dir, cmd.Root, cmd.Stdin, cmd.Stderr = []string{link.GuestProgram, buildstep.Command}, "/", true, io.MultiReader(input...), said
	status, err := s.link.Exec(ctx, cmd)
	if err == nil && status != 0 {
		return failure{status, safetext.Lines(strings.ReplaceAll(said.Lines(shownLines), "cohort-guest: ", ""))}
	}
	return err
}

// run is do for a command, whose output shows as it comes.
func (s *stage) run(ctx context.Context, run buildstep.Run) error {
	var said pipe.Tail
	var showing sync.WaitGroup
	defer showing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	showing.Go(func() {
		for tick := time.Tick(outputPeriod); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			if line := said.Lines(1); line != "" { // A progress bar redraws its line after a carriage return.
				s.op.Step(sandbox.OutputMark+"%.200s", safetext.Line(line[strings.LastIndexByte(line, '\r')+1:]))
			}
		}
	})
	return s.exec(ctx, buildstep.Step{Run: &run}, link.Command{Env: slices.Concat(s.env, run.Env), Stdout: &said}, &said)
}

// explain words the failure of a step, with its own output and what the gateway has denied.
func (s *stage) explain(step dockerfile.Step, err error) error {
	if err == nil {
		return nil
	}
	message, hint := problem.New("%s: %s: %w", step.Place, step.Text, err), "Correct the Dockerfile, and try again"
	if failed, ok := errors.AsType[failure](err); ok && step.Run != nil {
		if message = problem.New("%s: %s failed with status %d", step.Place, step.Text, failed.status); failed.output != "" {
			message = message.Detail("%s", failed.output)
		}
	} else if slices.ContainsFunc(step.Copies, dockerfile.Copy.FromContext) {
		hint = "A build gets only the files that the sandbox would, less those in .dockerignore. `include` under [workspace] adds ignored ones"
	}
	decisions, _ := s.trial.Decisions() // The failure matters more.
	var denied []string
	for _, d := range slices.Backward(decisions) {
		if line := fmt.Sprintf("  %.120s: %s", d.Request(), d.Why()); d.Verdict == egress.Deny && len(denied) < shownDenials && !slices.Contains(denied, line) {
			denied = slices.Insert(denied, 0, line)
		}
	}
	if len(denied) > 0 {
		message = message.Detail("The build was denied:\n%s", safetext.ASCII(strings.Join(denied, "\n")))
		hint = "Allow what it needs under [egress] in " + config.ProjectFile + ", and try again"
	}
	return message.Hint("%s", hint)
}
