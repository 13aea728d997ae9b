package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"cohort/session/config"
	"cohort/session/daemon"
	"cohort/session/hosts"
	"cohort/vm/kube"
	"cohort/vm/kube/inpod"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

// withHost gives a command the --host flag, and readies that host before the command runs.
func (a *app) withHost(cmd *cobra.Command, host *string) *cobra.Command {
	cmd.Flags().StringVar(host, "host", "", "make the sandbox on this `HOST`: as named for ssh, kube:CONTEXT[/NAMESPACE], or "+config.ThisMachine)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !cmd.Flags().Changed("host") || *host == config.ThisMachine {
			return nil
		}
		if *host, err = fullHostName(*host); err != nil {
			return err
		}
		return a.readyHost(cmd.Context(), *host)
	}
	return cmd
}

func fullHostName(host string) (string, error) {
	if err := config.CheckHost(host); err != nil {
		return "", misuse("%w", err)
	}
	return hosts.FullName(host, hosts.Kubeconfig())
}

// readyHost offers to install this build, if the host's is missing or differs.
func (a *app) readyHost(ctx context.Context, host string) error {
	installation, err := call(ctx, a, daemon.CheckHost, host)
	if err != nil || installation == remote.Current {
		return err
	}
	has, offer := "another build of Cohort", "Copy this one to ~/.local/share/cohort/bin there?"
	if installation == remote.Missing {
		has = "no Cohort that this one can use"
	} else if kube.IsCluster(host) {
		offer = "Push this one to its registry?"
	}
	err = a.confirm(ctx, fmt.Sprintf("%s has %s. %s", host, has, offer))
	switch {
	case err == nil:
		return do(ctx, a, daemon.InstallHost, hosts.InstallOptions{Host: host})
	case installation == remote.Different && isTerminal(os.Stdin) && ctx.Err() == nil:
		return nil // The user prefers the one that is there, and it will do.
	}
	return err
}

func hostInstallCommand(a *app) *cobra.Command {
	var options hosts.InstallOptions
	cmd := command("install HOST", "Copy this build of Cohort to a host, or push it to a cluster's registry", func(ctx context.Context, args []string) (err error) {
		if options.Host, err = fullHostName(args[0]); err != nil {
			return err
		}
		if !kube.IsCluster(options.Host) && options.Registry+options.Image != "" {
			return misuse("--registry and --image are for a cluster").Hint("Name one as kube:CONTEXT[/NAMESPACE]")
		}
		if options.Image != "" {
			if options.Image, err = filepath.Abs(options.Image); err != nil {
				return err
			}
		}
		if err := do(ctx, a, daemon.InstallHost, options); err != nil {
			return err
		}
		tell("%s has this build now. `cohort doctor --host %[1]s` says which tiers work there.", options.Host)
		return nil
	})
	cmd.Flags().StringVar(&options.Registry, "registry", "", "push a cluster's image to this `REPOSITORY`; the default is that of the last time")
	cmd.Flags().StringVar(&options.Image, "image", "", "push the pod image of a release in `FILE`, and make none here")
	cmd.Example = "  cohort host install devbox\n  cohort host install kube:prod/agents --registry registry.example.com/team/cohort"
	return cmd
}

func hostCommand(a *app) *cobra.Command {
	serve := command("serve OWNER", "Lend this machine's back ends to the Cohort at the other end of ssh", func(ctx context.Context, args []string) error {
		// A broken connection must not end the process in the middle of a call.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGTERM)
		return hosts.Serve(ctx, a.home, args[0], os.Stdin, os.Stdout)
	})
	pod := command("pod ROLE ARGUMENT", "Run in a sandbox's pod", func(_ context.Context, args []string) error { return inpod.Run(args[0], args[1]) })
	serve.Hidden, pod.Hidden = true, true
	cmd := group("host", "Prepare another machine, or a cluster, to run sandboxes", hostInstallCommand(a), serve, pod)
	cmd.Long = cmd.Short + `.

With --host HOST, a new sandbox runs on that machine, and its secrets, policy and
review stay on this one. HOST is whatever "ssh HOST" reaches without a question,
or kube:CONTEXT[/NAMESPACE] for a Kubernetes cluster in your kubeconfig.`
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
