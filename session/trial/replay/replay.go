// Package replay gives a fork of a snapshot the input that its sandbox got, and
// compares the two. It keeps no state beyond a call, and starts no goroutines.
package replay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cohort/session"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/session/trial"
	"cohort/session/trial/record"
	"cohort/session/trial/report"
	"cohort/vm"
	"cohort/vm/problem"
)

// Options describes a replay.
type Options struct {
	Sandbox, From string
	// Prompt, if set, is given in place of all that was recorded.
	Prompt string
	// Continue gives Prompt within the agent's latest conversation.
	Continue bool
	// Timeout limits each input.
	Timeout time.Duration
	// Strict makes a difference a failure.
	Strict bool
	Keep   bool
}

// An Outcome has a result for each output, and for each file and request that differs.
type Outcome struct {
	report.Report
	// Kept names the fork, if it was not destroyed.
	Kept string `json:"kept,omitempty"`
}

type replay struct {
	Options
	m        *session.Manager
	fork     *trial.Trial
	tape     record.Tape
	panes    map[int]*twin // by the original's id
	progress vm.Progress
	results  []report.Result
}

// Inputs returns what a replay would give again.
func Inputs(ctx context.Context, m *session.Manager, sandbox, label string) ([]record.Entry, error) {
	tape, err := m.History.Since(ctx, sandbox, label)
	return tape.Inputs(), explain(err, sandbox, label)
}

func explain(err error, sandbox, label string) error {
	switch {
	case errors.Is(err, record.ErrNotRecorded):
		return problem.New("cannot replay %s from %s: %w", sandbox, label, err).Hint("Recording begins at a snapshot that you take, unless config.toml switches it off. --prompt needs no recording")
	case errors.Is(err, record.ErrAbandoned):
		return problem.New("cannot replay %s from %s: %w", sandbox, label, err).Hint("Name an earlier snapshot, or undo that with `cohort restore`")
	}
	return err
}

// Run replays, and then compares the fork with the sandbox as it is now.
func Run(ctx context.Context, m *session.Manager, options Options, progress vm.Progress) (outcome Outcome, err error) {
	outcome.Title, outcome.Started = fmt.Sprintf("replay %s from %s", options.Sandbox, options.From), time.Now()
	r := &replay{Options: options, m: m, progress: progress, panes: map[int]*twin{}}
	inputs, err := r.load(ctx)
	if err != nil {
		return outcome, err
	}
	// This comes first: a sandbox that does not run has nothing to compare with.
	if _, err := m.Workspaces.Files(ctx, options.Sandbox); err != nil {
		return outcome, err
	}
	if sandbox, err := m.Sandbox(options.Sandbox); err == nil && options.Prompt != "" && sandbox.Agent.Name == "" {
		return outcome, problem.New("%s has no agent to give the prompt to", options.Sandbox).Hint("`cohort up DIR --agent claude` gives it one")
	}
	r.fork, err = m.Trials.Start(ctx, trial.Options{Purpose: "replay", Sandbox: options.Sandbox, From: options.From, Panes: options.Prompt == ""})
	if err != nil {
		return outcome, err
	}
	defer func() { err = errors.Join(err, r.fork.Close()) }()
	started := time.Now() // What the fork reached as it started is no part of the run.
	r.pairPanes()
	for i, e := range inputs {
		progress(vm.Step{Text: fmt.Sprintf("Replaying %d of %d: %s", i+1, len(inputs), Describe(e))})
		if err := r.replayEntry(ctx, i+1, e, inputs[i+1:]); err != nil {
			return outcome, err
		}
	}
	progress(vm.Step{Text: "Comparing"})
	r.comparePanes()
	if err := cmp.Or(r.compareFiles(ctx), r.compareEgress(ctx, started)); err != nil {
		return outcome, err
	}
	outcome.Results, outcome.Elapsed = r.results, time.Since(outcome.Started)
	outcome.Facts = map[string]string{"inputs": fmt.Sprint(len(inputs))}
	if options.Keep {
		outcome.Kept = r.fork.Name
		return outcome, r.fork.Keep(ctx)
	}
	return outcome, nil
}

// load returns what to give. Another prompt is compared with the first that was recorded.
func (r *replay) load(ctx context.Context) (inputs []record.Entry, err error) {
	r.tape, err = r.m.History.Since(ctx, r.Sandbox, r.From)
	if r.Prompt != "" && errors.Is(err, record.ErrNotRecorded) {
		var snapshots []sandbox.Snapshot
		snapshots, err = r.m.Sandboxes.Snapshots(r.Sandbox)
		for _, s := range slices.DeleteFunc(snapshots, func(s sandbox.Snapshot) bool { return s.Label != r.From }) {
			r.tape = record.Tape{{Kind: record.Snapshot, Time: s.Time}}
		}
	}
	if err != nil {
		return nil, explain(err, r.Sandbox, r.From)
	}
	inputs = r.tape.Inputs()
	if r.Prompt == "" && len(inputs) == 0 {
		return nil, problem.New("%s has had no command, prompt or typed line since %s", r.Sandbox, r.From).Hint("Give its agent something with --prompt")
	} else if r.Prompt == "" {
		return inputs, nil
	}
	other := record.Entry{Kind: record.Prompt}
	if i := slices.IndexFunc(inputs, func(e record.Entry) bool { return e.Kind == record.Prompt }); i >= 0 {
		other = inputs[i]
	}
	other.Prompt, other.Continue, other.Interrupted = r.Prompt, other.Continue || r.Continue, false
	return []record.Entry{other}, nil
}

// Describe puts an input on one line.
func Describe(e record.Entry) string {
	text := strings.Join(e.Command, " ") + e.Prompt
	switch {
	case e.Kind == record.Keys && e.Withheld != "":
		text = "(not recorded)"
	case e.Kind == record.Keys:
		text = fmt.Sprintf("%q", e.Input)
	case e.Kind == record.Open && text == "" && e.Agent:
		text = "(the agent, if there is one)"
	case e.Kind == record.Open && text == "":
		text = "(a shell)"
	}
	return fmt.Sprintf("%.100s", strings.Join(strings.Fields(text), " "))
}

func (r *replay) replayEntry(ctx context.Context, number int, e record.Entry, later []record.Entry) error {
	if e.Kind == record.Command || e.Kind == record.Prompt {
		return r.run(ctx, fmt.Sprint(e.Kind, "-", number), e)
	}
	return r.replayInPane(ctx, e, later)
}

const recordAll = "\nrecord = \"all\" in config.toml keeps such input from now on, passwords included"

// run gives a command or a prompt again, and compares what it prints.
func (r *replay) run(ctx context.Context, name string, e record.Entry) error {
	result := report.Result{Group: "output", Name: name, Title: Describe(e)}
	if e.Withheld != "" {
		result.Status, result.Detail = report.Unchecked, "it was left out: "+e.Withheld+recordAll
		r.results = append(r.results, result)
		return nil
	}
	limit := r.Timeout
	if e.Interrupted {
		limit = min(limit, e.Took)
	}
	within, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr record.Text
	stdio, started, again := sandbox.Stdio{In: bytes.NewReader(e.Input), Out: &stdout, Err: &stderr}, time.Now(), e
	var err error
	if e.Kind == record.Prompt {
		again.Status, err = r.m.Turns.Converse(within, r.fork.Name, e.Prompt, e.Continue, stdio)
	} else {
		again.Status, err = r.m.Sandboxes.Exec(within, r.fork.Name, e.Command, stdio)
	}
	if again.Interrupted = err != nil; ctx.Err() != nil || err != nil && within.Err() == nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	again.Stdout, again.Stderr, result.Elapsed = stdout.String(), stderr.String(), time.Since(started)
	if e.Time.IsZero() {
		result.Status, result.Detail = report.Skip, "no prompt was recorded to compare it with\n"+shorten(transcript(again))
		r.results = append(r.results, result)
		return nil
	}
	r.compareText(result, transcript(e), transcript(again))
	return nil
}

func transcript(e record.Entry) (text string) {
	for _, part := range [][2]string{{"", e.Stdout}, {"[stderr]\n", e.Stderr}} {
		if part[1] != "" {
			text += part[0] + strings.TrimSuffix(part[1], "\n") + "\n"
		}
	}
	if e.Interrupted {
		return text + "[interrupted]\n"
	}
	return text + fmt.Sprintf("[exit status %d]\n", e.Status)
}

// pairPanes finds the fork's pane for each of the snapshot's. They were made in order.
func (r *replay) pairPanes() {
	var ids []layout.PaneID
	for _, p := range r.m.State().Panes {
		if p.Sandbox == r.fork.Name {
			ids = append(ids, p.ID)
		}
	}
	if originals := r.tape[0].Panes; len(ids) == len(originals) {
		for i, id := range ids {
			r.panes[originals[i]] = &twin{id: id}
		}
	}
}
