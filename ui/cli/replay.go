package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/trial/record"
	"cohort/session/trial/replay"
)

func replayCommand(a *app) *cobra.Command {
	var options replay.Options
	var list, forget bool
	var r *reporter
	cmd := command("replay NAME --from=LABEL", "Give a fork of a snapshot the same input again, and show how the runs differ", func(ctx context.Context, args []string) error {
		switch options.Sandbox = args[0]; {
		case forget && (list || options.From != "" || options.Prompt != ""):
			return misuse("--forget deletes all of the recording, and does nothing else").Hint("Give it alone")
		case forget:
			return do(ctx, a, daemon.ForgetRecording, options.Sandbox)
		case options.From == "":
			return misuse("--from is missing").Hint("`cohort snapshots %s` lists the labels", options.Sandbox)
		case options.Timeout <= 0:
			return misuse("--timeout must be more than 0")
		case options.Continue && options.Prompt == "":
			return misuse("--continue goes with --prompt")
		case list:
			return a.listRecording(ctx, daemon.SnapshotName{Sandbox: options.Sandbox, Label: options.From})
		}
		outcome, err := callReporting(ctx, r, daemon.Replay, options)
		if err != nil {
			return err
		}
		for i := 0; i < len(outcome.Results) && !a.json; i++ {
			r.printRow(outcome.Results[i])
		}
		if outcome.Kept != "" {
			defer tell("Kept the fork as %s. `cohort rm %[1]s` destroys it.", outcome.Kept)
		}
		return r.finish(outcome.Report, outcome)
	})
	cmd.Long = `Forks a snapshot and gives it the commands, prompts and typed lines that the sandbox has had
since. It then compares output, files and egress with the sandbox as it is now. The fork has
the sandbox's policy and leases, so what the input did to outside services is done again.

Recording begins at a sandbox's first snapshot. A line that is not shown as you type it, and
a command's stdin, are left out. record = "off" in config.toml records nothing.`
	cmd.Example = "  cohort replay api --from before-refactor\n  cohort replay api --from before-refactor --prompt 'Do it without new dependencies'"
	flags := cmd.Flags()
	flags.StringVar(&options.From, "from", "", "fork the snapshot with this `LABEL`")
	flags.StringVar(&options.Prompt, "prompt", "", "give the agent this `TEXT`, in place of the recorded input")
	flags.BoolVar(&options.Continue, "continue", false, "give --prompt within the conversation that the snapshot has")
	flags.DurationVar(&options.Timeout, "timeout", 10*time.Minute, "go on after this long, if one input takes longer")
	flags.BoolVar(&options.Strict, "strict", false, "exit with 1 if the runs differ")
	flags.BoolVar(&options.Keep, "keep", false, "keep the fork")
	flags.BoolVar(&list, "list", false, "only list the recorded input")
	flags.BoolVar(&forget, "forget", false, "only delete all of the sandbox's recording; takes no --from")
	r = a.newReporter(cmd)
	return cmd
}

func (a *app) listRecording(ctx context.Context, from daemon.SnapshotName) error {
	inputs, err := call(ctx, a, daemon.Recording, from)
	if err != nil {
		return err
	}
	return table[record.Entry]{
		columns: "TIME KIND PANE INPUT",
		row: func(e record.Entry) []string {
			pane := "-"
			if e.Pane != 0 {
				pane = fmt.Sprint(e.Pane)
			}
			return []string{e.Time.Local().Format(time.DateTime), string(e.Kind), pane, replay.Describe(e)}
		},
		empty: fmt.Sprintf("%s has had no input since %s.", from.Sandbox, from.Label),
	}.print(a, inputs)
}
