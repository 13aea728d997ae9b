package cli

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cohort/session/access"
	"cohort/session/daemon"
	"cohort/session/trial"
	"cohort/vm/egress"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

func egressCommand(a *app) *cobra.Command {
	return group("egress", "See and change what a sandbox may reach",
		egressLogCommand(a),
		grantCommand(a, egress.Allow, "Let a sandbox's project reach a host",
			"  cohort egress allow api docs.example.com\n  cohort egress allow api '*.example.com:8443' --for 1h"),
		grantCommand(a, egress.Deny, "Keep a sandbox's project from a host", "  cohort egress deny api gist.github.com --all"),
		checkCommand(a), cutCommand(a), stressCommand(a))
}

func egressLogCommand(a *app) *cobra.Command {
	var follow bool
	cmd := command("log NAME", "Print a sandbox's decisions, oldest first", func(ctx context.Context, args []string) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		empty := true
		client := daemon.Client{Home: a.home, OnEvent: func(event daemon.Event) {
			if event.Decision == nil {
				newProgressBar().showEvent(event)
				return
			}
			empty = false
			if err := a.printDecision(*event.Decision); err != nil {
				cancel(err)
			}
		}}
		_, err := daemon.ReadLog.Call(ctx, client, daemon.LogRequest{Sandbox: args[0], Follow: follow})
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err == nil && empty && !a.json {
			tell("The log of %s is empty.", args[0])
		}
		return err
	})
	cmd.Example = "  cohort egress log api --follow"
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new decisions")
	return a.withJSON(cmd)
}

func (a *app) printDecision(d egress.Decision) error {
	if a.json {
		return printJSON(d)
	}
	words := []string{d.Request()}
	if facts := d.Describe(); facts != "" {
		words = append(words, facts)
	}
	if d.Count > 1 {
		words = append(words, fmt.Sprintf("×%d", d.Count))
	}
	if d.Lease != "" {
		words = append(words, "lease", d.Lease)
	}
	what := strings.TrimSpace(strings.Join(words, " "))
	_, err := fmt.Printf("%s  %-5s  %s  (%s)\n", d.Time.Local().Format(time.DateTime), d.Verdict, safetext.Line(what), safetext.Line(d.Why()))
	return err
}

func grantCommand(a *app, verdict egress.Verdict, short, example string) *cobra.Command {
	grant := access.Grant{Deny: verdict == egress.Deny}
	cmd := command(string(verdict)+" NAME HOST[:PORT]", short, func(ctx context.Context, args []string) error {
		if grant.For < 0 {
			return misuse("--for cannot be negative")
		}
		grant.Sandbox, grant.Host = args[0], args[1]
		if host, port, err := net.SplitHostPort(args[1]); err == nil && !strings.Contains(args[1], "://") {
			grant.Host = host
			if grant.Port, err = parsePort(port); err != nil {
				return err
			}
		}
		if err := do(ctx, a, daemon.Grant, grant); err != nil {
			return err
		}
		// A deny beats an allow, so an allow may have changed nothing.
		if now, err := call(ctx, a, daemon.Check, daemon.CheckRequest{Sandbox: args[0], URL: args[1]}); err == nil && now.Verdict != verdict && grant.Tool == "" {
			warn("the grant is saved, but the host is still denied: " + now.Why())
		}
		return nil
	})
	cmd.Long = short + ".\n\nThe rule is yours: it is kept in grants.toml beside your config.toml, not in the project."
	cmd.Example = example
	cmd.Flags().DurationVar(&grant.For, "for", 0, "end the rule after this long, such as 1h")
	cmd.Flags().BoolVar(&grant.AllProjects, "all", false, "apply the rule to every project")
	cmd.Flags().StringVar(&grant.Tool, "tool", "", "apply the rule only to the MCP tools that match `NAME`")
	if verdict == egress.Allow {
		cmd.Flags().BoolVar(&grant.Unread, "no-inspect", false, "pass the host's TLS unread, for pinned or client certificates")
	}
	return cmd
}

func checkCommand(a *app) *cobra.Command {
	var method string
	cmd := command("check NAME URL", "Explain the verdict on a URL without sending anything; exit 1 if denied", func(ctx context.Context, args []string) error {
		decision, err := call(ctx, a, daemon.Check, daemon.CheckRequest{Sandbox: args[0], Method: method, URL: args[1]})
		if err != nil {
			return err
		}
		if a.json {
			err = printJSON(decision)
		} else {
			_, err = fmt.Print(safeLines(decision.Explain()))
		}
		if err == nil && decision.Verdict == egress.Deny {
			return exitStatus(1)
		}
		return err
	})
	cmd.Example = "  cohort egress check api https://api.github.com/user -X POST"
	cmd.Flags().StringVarP(&method, "method", "X", "GET", "the request's `METHOD`")
	return a.withJSON(cmd)
}

func cutCommand(a *app) *cobra.Command {
	var undo bool
	cmd := command("cut NAME", "Close all of a sandbox's connections and refuse new ones", func(ctx context.Context, args []string) error {
		return do(ctx, a, daemon.CutOff, daemon.CutOffRequest{Sandbox: args[0], On: !undo})
	})
	cmd.Flags().BoolVar(&undo, "undo", false, "put the sandbox back under its policy")
	return cmd
}

func stressCommand(a *app) *cobra.Command {
	var options trial.StressOptions
	cmd := command("stress NAME", "Send allowed and denied requests from a sandbox, and check that all are accounted for", func(ctx context.Context, args []string) error {
		options.Sandbox = args[0]
		report, err := call(ctx, a, daemon.Stress, options)
		if err != nil {
			return err
		}
		if err := a.printStress(report); err != nil || report.OK {
			return err
		}
		return problem.New("the counts do not agree").Hint("`cohort egress log %s` shows each decision", args[0])
	})
	cmd.Long = `Sends allowed and denied requests from inside a sandbox to a server that Cohort starts
on loopback, and compares what the guest sent, the server received and the log counted.`
	cmd.Flags().IntVarP(&options.Requests, "requests", "n", 2000, fmt.Sprintf("how many to send, up to %d", trial.MaxStressRequests))
	cmd.Flags().IntVarP(&options.AtOnce, "concurrency", "c", 50, fmt.Sprintf("how many at once, up to %d", trial.MaxStressAtOnce))
	return a.withJSON(cmd)
}

func (a *app) printStress(report trial.StressReport) error {
	if a.json {
		return printJSON(report)
	}
	row := func(kind string, c trial.StressCount) []string {
		return strings.Fields(fmt.Sprintln(kind, c.Sent, c.Answered, c.Received, c.Logged))
	}
	err := table[[]string]{columns: "REQUESTS SENT ANSWERED RECEIVED LOGGED", row: func(cells []string) []string { return cells }}.
		print(a, [][]string{row("allowed", report.Allowed), row("denied", report.Denied)})
	if report.OK {
		tell("No denied request arrived, and every request was counted, in %s.", report.Elapsed.Round(time.Millisecond))
	}
	return err
}
