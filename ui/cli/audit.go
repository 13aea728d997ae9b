package cli

import (
	"context"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/trial/audit"
)

func auditCommand(a *app) *cobra.Command {
	var options audit.Options
	var r *reporter
	cmd := command("audit NAME", "Test a sandbox's walls in a throw-away fork, and review its policy", func(ctx context.Context, args []string) error {
		options.Sandbox = args[0]
		run, err := callReporting(ctx, r, daemon.Audit, options)
		if err != nil {
			return err
		}
		return r.finish(run, run)
	})
	cmd.Long = cmd.Short + `.

It tries, as root in a fork, to reach the host, its secrets and the network past the policy.
The sandbox itself runs on. A check passes, fails, warns, or is "exposed" where the tier
cannot stop it. The exit status is 1 if one fails or could not be made.`
	cmd.Example = "  cohort audit api\n  cohort audit api --only egress --only policy\n  cohort audit api --strict --junit audit.xml"
	r = a.newReporter(cmd)
	cmd.Flags().StringSliceVar(&options.Only, "only", nil, "run only this `FAMILY`, or FAMILY/CHECK; may be repeated")
	cmd.Flags().BoolVar(&options.Strict, "strict", false, "also fail on a warning, and on what the tier cannot stop")
	return cmd
}
