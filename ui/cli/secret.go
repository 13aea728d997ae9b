package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cohort/session/daemon"
	"cohort/vm/lease"
)

func secretCommand(a *app) *cobra.Command {
	return group("secret", "Keep secrets on the host, for sandboxes to use through leases",
		secretSetCommand(a), secretLsCommand(a), a.action("rm NAME", "Delete a secret", daemon.RemoveSecret))
}

func secretSetCommand(a *app) *cobra.Command {
	var hosts []string
	cmd := command("set NAME", "Store a secret, whose value comes on stdin", func(ctx context.Context, args []string) error {
		if err := lease.ValidateName(args[0]); err != nil {
			return misuse("%w", err)
		}
		value, err := readSecret(ctx, args[0])
		if err != nil {
			return err
		}
		info, err := call(ctx, a, daemon.SetSecret, daemon.SetSecretRequest{Name: args[0], Value: value, Hosts: hosts})
		if err == nil {
			tell("Stored %s (%s).", info.Name, info.Place)
		}
		return err
	})
	cmd.Long = cmd.Short + `.

NAME is the secret's own, as [[credential]] in a cohort.toml or an agent asks for it. On a
terminal you are asked for the value, which is not shown.

The secrets github and aws, and those of agents and providers, go only to those services.
One named NAME@HOST goes only to that host. Any other goes only to the hosts of the first
project that you accept for it. --host changes each.`
	// The usual message would repeat the extra argument, which is likely the secret.
	checkArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			return errors.New("a secret's value comes on stdin, since other users can see arguments")
		}
		return checkArgs(cmd, args)
	}
	cmd.Example = "  cohort secret set anthropic\n  gh auth token | cohort secret set github\n  cohort secret set openai --host models.example.com"
	cmd.Flags().StringSliceVar(&hosts, "host", nil, "let the secret go to this `HOST` and no other; may be repeated")
	return cmd
}

func readSecret(ctx context.Context, name string) ([]byte, error) {
	if !isTerminal(os.Stdin) {
		// The spare room is for white space, and lets the daemon see that it is too long.
		return readUntilSignal(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, 2*lease.MaxSecretBytes)) })
	}
	fd := int(os.Stdin.Fd())
	modes, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "Value of %s (not shown): ", name)
	value, err := readUntilSignal(ctx, func() ([]byte, error) { return term.ReadPassword(fd) })
	fmt.Fprintln(os.Stderr)
	return value, errors.Join(err, term.Restore(fd, modes))
}

func secretLsCommand(a *app) *cobra.Command {
	return listing(a, "ls", "List the secrets, without their values", daemon.Secrets, table[lease.SecretInfo]{
		columns: "NAME PLACE HOSTS",
		row: func(s lease.SecretInfo) []string {
			return []string{s.Name, s.Place, cmp.Or(strings.Join(s.Hosts, ","), "(none yet)")}
		},
		empty: "There are no secrets. `cohort secret set NAME` stores one.",
	})
}
