package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"cohort/session/config"
	"cohort/session/daemon"
	"cohort/session/hosts"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

// withHost gives a command the --host flag, and readies that host before the command runs.
func (a *app) withHost(cmd *cobra.Command, host *string) *cobra.Command {
	cmd.Flags().StringVar(host, "host", "", "make the sandbox on this `HOST`, named as for ssh; or "+config.ThisMachine)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("host") || *host == config.ThisMachine {
			return nil
		}
		return a.readyHost(cmd.Context(), *host)
	}
	return cmd
}

// readyHost offers to copy the binaries, if the host's are missing or differ.
func (a *app) readyHost(ctx context.Context, host string) error {
	if err := remote.CheckName(host); err != nil {
		return misuse("%w", err)
	}
	installation, err := call(ctx, a, daemon.CheckHost, host)
	if err != nil || installation == remote.Current {
		return err
	}
	has := "another build of Cohort"
	if installation == remote.Missing {
		has = "no Cohort that this one can use"
	}
	err = a.confirm(ctx, fmt.Sprintf("%s has %s. Copy this one to ~/.local/share/cohort/bin there?", host, has))
	switch {
	case err == nil:
		return do(ctx, a, daemon.InstallHost, host)
	case installation == remote.Different && isTerminal(os.Stdin) && ctx.Err() == nil:
		return nil // The user prefers the one that is there, and it will do.
	}
	return err
}

func hostCommand(a *app) *cobra.Command {
	install := command("install HOST", "Copy this build of Cohort to a host, into ~/.local/share/cohort/bin", func(ctx context.Context, args []string) error {
		if err := remote.CheckName(args[0]); err != nil {
			return misuse("%w", err)
		}
		if err := do(ctx, a, daemon.InstallHost, args[0]); err != nil {
			return err
		}
		tell("%s has this build now. `cohort doctor --host %[1]s` says which tiers work there.", args[0])
		return nil
	})
	serve := command("serve OWNER", "Lend this machine's back ends to the Cohort at the other end of ssh", func(ctx context.Context, args []string) error {
		// A broken connection must not end the process in the middle of a call.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGTERM)
		return hosts.Serve(ctx, a.home, args[0], os.Stdin, os.Stdout)
	})
	serve.Hidden = true
	cmd := group("host", "Prepare another machine to run sandboxes, over ssh", install, serve)
	cmd.Long = cmd.Short + `.

With --host HOST, a new sandbox runs on that machine, and its secrets, policy and
review stay on this one. HOST is whatever "ssh HOST" reaches without a question.`
	cmd.Example = "  cohort up ~/api --host devbox\n  cohort doctor --host devbox"
	return cmd
}

// remoteDoctor prints another machine's diagnosis, which is that machine's text.
func (a *app) remoteDoctor(ctx context.Context, host string, selfTest bool) error {
	var flags []string
	for flag, isSet := range map[string]bool{"--json": a.json, "--self-test": selfTest} {
		if isSet {
			flags = append(flags, flag)
		}
	}
	report, healthy, err := hosts.DiagnoseRemote(ctx, host, flags...)
	switch {
	case err != nil:
	case a.json:
		err = printJSON(json.RawMessage(report))
	default:
		_, err = fmt.Print(safeLines(report))
	}
	if err == nil && !healthy {
		return problem.New("%s is not ready", host).Hint("Put that right, or name a back end that works there")
	}
	return err
}
