package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"cohort/vm/problem"
)

// helpWidth is where the descriptions of flags wrap.
const helpWidth = "100"

// improveHelp comes once the tree of commands is whole.
func improveHelp(root *cobra.Command) {
	root.SetUsageTemplate(strings.NewReplacer(
		"Usage:{{if .Runnable}}", "Usage:{{if and .Runnable (not (and .HasParent .HasAvailableSubCommands))}}",
		"{{.CommandPath}} [command]", "{{.CommandPath}} COMMAND",
		".FlagUsages |", ".FlagUsagesWrapped "+helpWidth+" |",
	).Replace(root.UsageTemplate()))
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.Contains(cmd.Use, "-- CMD") && strings.HasPrefix(err.Error(), "unknown") {
			return problem.New("%w", err).Hint("If it is meant for the command in the sandbox, put -- before that command")
		}
		return err
	})
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Use, help.DisableFlagsInUseLine = "help [COMMAND…]", true
	help.Args = func(_ *cobra.Command, topic []string) error {
		if found, rest, _ := root.Find(topic); len(rest) > 0 && found.HasSubCommands() {
			return runGroup(found, rest)
		}
		return nil
	}
	// Cobra's own would answer a shell that it does not know with help, for the shell to run.
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Use, completion.DisableFlagsInUseLine, completion.Args, completion.RunE = "completion COMMAND", true, nil, runGroup
}
