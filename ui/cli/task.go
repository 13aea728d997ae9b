package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"cohort/session/agent/task"
	"cohort/session/daemon"
)

func taskCommand(a *app) *cobra.Command {
	var options task.Options
	cmd := command("task DIR [PROMPT]", "Start another agent, in a sandbox and on a branch of its own", func(ctx context.Context, args []string) (err error) {
		if options.Count < 1 || options.Count > task.MaxAtOnce {
			return misuse("-n must be from 1 to %d", task.MaxAtOnce)
		}
		if options.Dir, err = a.ensureTrusted(ctx, args[0]); err != nil {
			return err
		}
		options.Prompt = optional(args, 1)
		started, err := call(ctx, a, daemon.StartTasks, options)
		if err == nil {
			err = a.printTasks(started.Tasks)
		}
		if started.Problem != "" {
			return errors.New(started.Problem)
		}
		return err
	})
	cmd.Long = `Starts an agent in a fork of the project's sandbox as it was after set-up, with the
project's files as they are now. It prints the new sandbox's name, and the agent works
on in a pane. "cohort finish" ends the task.`
	cmd.Example = "  cohort task . 'Fix the flaky login test' --agent codex -n 3"
	cmd.Flags().IntVarP(&options.Count, "count", "n", 1, "try the prompt this many times, each in its own sandbox")
	cmd.Flags().StringVar(&options.Backend, "backend", "", "for a project with no sandbox yet, "+backendHelp)
	return a.withJSON(withAgent(a.withHost(cmd, &options.Host), &options.Agent))
}

func (a *app) printTasks(tasks []task.Task) error {
	if a.json {
		return printJSON(append([]task.Task{}, tasks...))
	}
	for _, task := range tasks {
		tell("%s works in pane %d, on the branch %s.", task.Sandbox, task.Pane, task.Branch)
		if _, err := fmt.Println(task.Sandbox); err != nil {
			return err
		}
	}
	return nil
}

func finishCommand(a *app) *cobra.Command {
	cmd := command("finish NAME", "End a task: bring its work back as a branch, then destroy its sandbox", func(ctx context.Context, args []string) error {
		sandbox, err := call(ctx, a, daemon.Sandbox, args[0])
		if err == nil && sandbox.Task {
			err = a.confirmFinish(ctx, args[0])
		}
		if err != nil {
			return err
		}
		branch, err := call(ctx, a, daemon.EndTask, branchRequest(args[0]))
		if err != nil {
			return err
		}
		return printBranch(args[0], branch)
	})
	cmd.Long = cmd.Short + `.

If any work cannot go on the branch, such as a stash, a commit on another branch or an
edit in a submodule, it keeps the sandbox, names that work, and exits with status 1.`
	return cmd
}

func (a *app) confirmFinish(ctx context.Context, name string) error {
	losses, err := call(ctx, a, daemon.Losses, name)
	if err != nil {
		return err
	}
	warnOfBulk(name, losses.Bulk)
	if _, err := a.offerToExclude(ctx, name, losses.Bulk); err != nil {
		return err
	}
	if losses.Note != "" {
		tell("%s", losses.Note)
	}
	return a.confirm(ctx, fmt.Sprintf("Bring the work in %s back and destroy it?", name))
}

func undoCommand(a *app) *cobra.Command {
	var redo bool
	cmd := command("undo NAME", "Take back what an agent's last turn did to the files in its sandbox", func(ctx context.Context, args []string) error {
		files, err := call(ctx, a, daemon.UndoTurn, daemon.UndoTurnRequest{Sandbox: args[0], Redo: redo})
		if err == nil {
			tell("Changed %s in %s. The agent has not been told.", english.Plural(files, "file", ""), args[0])
		}
		return err
	})
	cmd.Flags().BoolVar(&redo, "redo", false, "bring back the turn that was undone last")
	return cmd
}
