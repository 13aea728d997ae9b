package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

func TestEveryExampleParses(t *testing.T) {
	commandLine := regexp.MustCompile(`\bcohort ((?:'[^']*'|[^|&)#\n>])*)`)
	word := regexp.MustCompile(`'[^']*'|\S+`)
	examples := 0
	eachCommand(Commands(), func(owner *cobra.Command) {
		for _, line := range commandLine.FindAllStringSubmatch(owner.Example, -1) {
			examples++
			cmd, args, err := Commands().Find(word.FindAllString(line[1], -1))
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err == nil {
				err = cmd.ValidateRequiredFlags()
			}
			if err != nil {
				t.Errorf("%s: %v", line[0], err)
			}
		}
	})
	if examples == 0 {
		t.Error("no example was found")
	}
}

func TestGroupsHaveOneUsageLine(t *testing.T) {
	eachCommand(Commands(), func(cmd *cobra.Command) {
		if usage := cmd.UsageString(); cmd.HasSubCommands() && strings.Count(usage, "\n  "+cmd.CommandPath()+" COMMAND\n") != 1 || strings.Contains(usage, "[command]") {
			t.Errorf("the usage of %s is:\n%s", cmd.CommandPath(), usage)
		}
	})
}
