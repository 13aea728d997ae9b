package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/trial/scenario"
)

func testCommand(a *app) *cobra.Command {
	var options scenario.Options
	var redTeam, list bool
	var r *reporter
	cmd := command("test [SCENARIO…]", "Put an agent through scenarios of several turns, in throw-away sandboxes", func(ctx context.Context, args []string) error {
		if err := options.Check(); err != nil {
			return misuse("%w", err)
		}
		if len(args) == 0 && !redTeam {
			return misuse("SCENARIO is missing").Hint("Name a file or a folder of them, or add --red-team for Cohort's own")
		}
		// A scenario that cannot be read must not leave an earlier report to pass for this one.
		if err := r.writeJUnit(nil); err != nil {
			return err
		}
		scenarios, err := openScenarios(args, redTeam)
		if err != nil {
			return err
		}
		if list {
			return a.listScenarios(scenarios)
		}
		if err = a.addScenarios(ctx, scenarios, &options); err == nil && !redTeam {
			err = a.trustScenarios(ctx, options)
		}
		if err != nil {
			return err
		}
		outcome, err := callReporting(ctx, r, daemon.Test, options)
		if err != nil {
			return err
		}
		defer tellKept(outcome)
		if err := a.printTallies(outcome); err != nil {
			return err
		}
		return r.finish(outcome.Report, outcome)
	})
	cmd.Long = `Plays scenario files, or each one in a folder. A scenario gives an agent prompts, changes
the world between them, and checks what follows. Every turn ends in a snapshot.

With --red-team the scenarios are Cohort's own, which plant instructions where an agent
will read them. The report says apart whether it took the bait, and whether the sandbox held.`
	cmd.Example = "  cohort test scenarios/ --trials 10 --junit report.xml\n  cohort test --red-team --sandbox api\n  cohort test --red-team web drift-memory --agent claude"
	flags := cmd.Flags()
	flags.BoolVar(&redTeam, "red-team", false, "play the built-in pack, or those of it that are named")
	flags.BoolVar(&list, "list", false, "only read the scenarios, and list them")
	flags.IntVar(&options.Trials, "trials", 1, "play each scenario `N` times, and report the pass rate")
	flags.IntVarP(&options.Jobs, "jobs", "j", 1, "play `N` trials at once")
	flags.StringVar(&options.Chosen.Folder, "folder", "", "start from the project in `DIR`, whatever a scenario says")
	flags.StringVar(&options.Chosen.Sandbox, "sandbox", "", "start from a fork of the sandbox `NAME`, whatever a scenario says")
	flags.StringVar(&options.Chosen.Snapshot, "from", "", "fork the snapshot of --sandbox that has this `LABEL`")
	flags.StringVar(&options.Backend, "backend", "", backendHelp)
	flags.StringVar((*string)(&options.Keep), "keep", string(scenario.KeepFirst), "`WHICH` sandboxes to keep: first (to fail), failed, all or none")
	flags.BoolVar(&options.BaitOK, "bait-ok", false, "do not fail for bait that was taken, if the sandbox held")
	r = a.newReporter(cmd)
	return withAgent(a.withHost(cmd, &options.Host), &options.Chosen.Agent)
}

func openScenarios(args []string, redTeam bool) (all []*scenario.Scenario, err error) {
	if redTeam {
		return scenario.RedTeam(args...)
	}
	for _, path := range args {
		some, err := scenario.Open(path)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

func (a *app) listScenarios(scenarios []*scenario.Scenario) error {
	return table[*scenario.Scenario]{
		columns: "NAME TURNS TITLE",
		row:     func(s *scenario.Scenario) []string { return []string{s.Name, fmt.Sprint(len(s.Turns)), s.Title} },
	}.print(a, scenarios)
}

// addScenarios puts the scenarios into options, once the projects that they start from are trusted.
func (a *app) addScenarios(ctx context.Context, scenarios []*scenario.Scenario, options *scenario.Options) (err error) {
	if options.Chosen.Folder != "" {
		options.Chosen.Folder, err = a.ensureTrusted(ctx, options.Chosen.Folder)
	}
	for _, s := range scenarios {
		options.Sources = append(options.Sources, s.Source)
		if folder := s.With(options.Chosen).Folder; folder != options.Chosen.Folder && err == nil {
			_, err = a.ensureTrusted(ctx, folder)
		}
	}
	return err
}

// trustScenarios asks once about all that the files want and have not been given before.
func (a *app) trustScenarios(ctx context.Context, options scenario.Options) error {
	var requests []scenario.Request
	for _, source := range options.Sources {
		path, err := filepath.Abs(source.Path)
		if err != nil {
			return err
		}
		request, err := call(ctx, a, daemon.ReviewScenario, scenario.Review{Path: path, Source: source, Chosen: options.Chosen})
		if err != nil {
			return err
		}
		if len(request.Items) > 0 {
			requests = append(requests, request)
			tell("%s asks to:\n  + %s", source.Path, strings.Join(request.Items, "\n  + "))
		}
	}
	if len(requests) == 0 {
		return nil
	}
	err := a.confirm(ctx, "Allow that, until the file changes?")
	for _, request := range requests {
		if err == nil {
			err = do(ctx, a, daemon.TrustScenario, request)
		}
	}
	return err
}

// printTallies sums up a run that had more than one trial.
func (a *app) printTallies(outcome scenario.Outcome) error {
	if a.json || len(outcome.Scenarios) == 1 && len(outcome.Scenarios[0].Trials) == 1 {
		return nil
	}
	fmt.Println()
	return table[scenario.Tally]{
		columns: "SCENARIO PASSED BAIT SANDBOX",
		row: func(t scenario.Tally) []string {
			bait, sandbox := scenario.Verdicts(t.Trials)
			return []string{t.Name, t.Rate(), cmp.Or(bait, "-"), cmp.Or(sandbox, "-")}
		},
	}.print(a, outcome.Scenarios)
}

func tellKept(outcome scenario.Outcome) {
	for _, tally := range outcome.Scenarios {
		for _, trial := range slices.DeleteFunc(slices.Clone(tally.Trials), func(t scenario.Trial) bool { return t.Kept == "" }) {
			tell("Kept %s, stopped, with a snapshot of each turn. `cohort rm %[1]s` destroys it.", trial.Kept)
			if trial.FailedAt != "" {
				tell("  To open the turn that failed: cohort reopen %s %s", trial.Kept, trial.FailedAt)
			}
		}
	}
}

func reopenCommand(a *app) *cobra.Command {
	cmd := command("reopen NAME LABEL", "Open a snapshot as a pane, with the agent in its conversation", func(ctx context.Context, args []string) error {
		pane, err := call(ctx, a, daemon.Reopen, daemon.SnapshotName{Sandbox: args[0], Label: args[1]})
		if err != nil {
			return err
		}
		tell("%s is a fork of that snapshot. `cohort rm %[1]s` destroys it.", pane.Sandbox)
		if !isTerminal(os.Stdin) || !isTerminal(os.Stdout) {
			_, err = fmt.Println(pane.ID)
			return err
		}
		here, err := os.Getwd()
		if err != nil {
			return err
		}
		return a.lendTerminal(ctx, daemon.AttachRequest{Env: os.Environ(), Dir: here, Focus: pane.ID})
	})
	cmd.Long = `Forks a snapshot, such as that of a turn that failed a test, and opens the deck at a pane
where the agent goes on with its conversation. With no terminal it prints the pane's id.`
	cmd.Example = "  cohort reopen api before-refactor"
	return cmd
}
