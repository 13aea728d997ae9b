package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/vm/lease"
)

func leaseCommand(a *app) *cobra.Command {
	revoke := a.action("revoke ID", "Stop a lease, at once and until it is renewed", daemon.Revoke)
	revoke.Long = revoke.Short + `.

"cohort lease ls" shows the ids. A revocation outlasts restarts and restores, and forks inherit it.`
	renew := a.action("renew ID", "End a lease's revocation, and start a new term", daemon.Renew)
	renew.Long = renew.Short + `.

"cohort lease ls" shows the ids.`
	return group("lease", "See and end sandboxes' use of secrets", leaseLsCommand(a), revoke, renew)
}

func leaseLsCommand(a *app) *cobra.Command {
	return a.withJSON(command("ls [NAME]", "List the leases of one sandbox or of all", func(ctx context.Context, args []string) error {
		leases, err := call(ctx, a, daemon.Leases, optional(args, 0))
		if err != nil {
			return err
		}
		err = table[lease.Lease]{
			columns: "ID SANDBOX SECRET STATE LEFT USES HOSTS",
			row: func(l lease.Lease) []string {
				left := "-"
				if l.State == lease.Active {
					left = time.Until(l.Expires).Round(time.Second).String()
				}
				return []string{l.ID, l.Sandbox, l.Secret, string(l.State), left, fmt.Sprint(l.Uses), strings.Join(l.Hosts, ",")}
			},
			empty: "There are no leases. A [[credential]] in cohort.toml asks for one.",
		}.print(a, leases)
		for _, l := range leases {
			if l.Problem != "" && !a.json {
				warn(l.ID + ": " + l.Problem)
			}
		}
		return err
	}))
}
