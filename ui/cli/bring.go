package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session/agent"
	"cohort/session/config"
)

func agentBringCommand(a *app) *cobra.Command {
	var list, stop bool
	cmd := command("bring", "Give sandboxes your own agents' instructions, skills, commands and settings", func(ctx context.Context, _ []string) error {
		if stop {
			err := config.SetUser(a.home.Config, "", "agent_settings", string(config.LeaveSettings))
			if err == nil {
				tell("Your agents' settings are no longer brought. Sandboxes lose their copies as soon as they run; snapshots keep theirs.")
			}
			return err
		}
		found := agent.FindOwn(a.home.Config, os.Getenv)
		if a.json {
			return printJSON(found)
		}
		if _, err := fmt.Print(describeOwn(found)); err != nil || list {
			return err
		}
		if err := a.confirm(ctx, "Any program in a sandbox can read what its agent gets. Bring it?"); err != nil {
			return err
		}
		err := config.SetUser(a.home.Config, "", "agent_settings", string(config.BringSettings))
		if err == nil {
			tell("Each sandbox now gets its agent's files, and follows your edits to them. `cohort agent bring --stop` ends that.")
		}
		return err
	})
	cmd.Long = cmd.Short + ".\n\nIt lists what would be brought and what is left out, and asks. " + agent.NeverBrought
	cmd.Flags().BoolVar(&list, "list", false, "only list them, as --json also does")
	cmd.Flags().BoolVar(&stop, "stop", false, "stop bringing them, and take them out of the sandboxes")
	a.withJSON(cmd).MarkFlagsMutuallyExclusive("list", "stop")
	cmd.MarkFlagsMutuallyExclusive("json", "stop")
	return cmd
}

func describeOwn(found []agent.Own) string {
	var text strings.Builder
	if len(found) == 0 {
		text.WriteString("No agent has instructions or settings in your home folder yet.\n")
	}
	for _, own := range found {
		fmt.Fprintln(&text, own.Title)
		for _, what := range own.Brought {
			fmt.Fprintf(&text, "  brings    %s\n", what)
		}
		for _, omission := range own.LeftOut {
			fmt.Fprintf(&text, "  left out  %s (%s)\n", omission.What, omission.Why)
		}
	}
	return text.String() + agent.NeverBrought + "\n"
}
