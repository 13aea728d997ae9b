package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/hostshell"
	"cohort/ui/tty"
)

func daemonCommand(a *app) *cobra.Command {
	hold := command("hold SOCKET", "Keep a shell on the host alive from one daemon to the next", func(ctx context.Context, args []string) error {
		return hostshell.Hold(ctx, args[0])
	})
	hold.Hidden = true
	return group("daemon", "Look at, stop, install or repair the background process",
		a.withJSON(command("status", "Say whether the daemon runs; exit 1 if not", a.daemonStatus)),
		daemonStopCommand(a), daemonInstallCommand(a), daemonUninstallCommand(a), hold,
		daemonRepairCommand(a),
		command("run", "Be the daemon, in the foreground. Other commands start one when they need it", func(ctx context.Context, _ []string) error {
			return daemon.Serve(ctx, a.home, a.attach, tty.Render)
		}))
}

func (a *app) daemonStatus(ctx context.Context, _ []string) error {
	status, err := daemon.Client{Home: a.home}.Status(ctx)
	if err != nil && !errors.Is(err, daemon.ErrNotRunning) {
		return err
	}
	switch {
	case a.json:
		err = printJSON(status)
	case status.Running:
		_, err = fmt.Printf("The daemon is running as process %d. Its log is %s\n", status.PID, a.home.Log())
	default:
		_, err = fmt.Println("The daemon is not running. Any command that needs it starts it.")
	}
	if err == nil && !status.Running {
		return exitStatus(1)
	}
	return err
}

func daemonStopCommand(a *app) *cobra.Command {
	var suspend bool
	cmd := command("stop", "Stop the daemon. Sandboxes run on, with no network until it is back", func(ctx context.Context, _ []string) error {
		if suspend {
			bar := newProgressBar()
			err := daemon.Client{Home: a.home, OnEvent: bar.showEvent}.SuspendAll(ctx)
			if bar.clear(); errors.Is(err, daemon.ErrNotRunning) {
				tell("The daemon is not running, so nothing was suspended.")
				return nil
			} else if err != nil {
				return err
			}
		}
		return a.stopDaemon(ctx)
	})
	cmd.Flags().BoolVar(&suspend, "suspend", false, "first suspend this machine's sandboxes, and shut down those that cannot be")
	return cmd
}

func (a *app) stopDaemon(ctx context.Context) error {
	if err := (daemon.Client{Home: a.home}).Stop(ctx); !errors.Is(err, daemon.ErrNotRunning) {
		return err
	}
	return nil
}

func daemonRepairCommand(a *app) *cobra.Command {
	cmd := command("repair", "Rebuild a damaged database from its spare. Sandboxes run on", a.daemonRepair)
	cmd.Long = `Rebuilds a damaged database from its spare, and keeps the old file beside it. A whole one
is left as it is. Either way this stops the daemon, so open decks close and sandboxes run on
with no network, until the next command starts it again.`
	return cmd
}

func (a *app) daemonRepair(ctx context.Context, _ []string) error {
	damaged, err := daemon.Client{Home: a.home}.Repair(ctx)
	switch {
	case err != nil:
		return err
	case damaged == "":
		tell("The database is not damaged, so it was left as it is.")
	default:
		tell("Rebuilt the database with every sandbox, snapshot, pane and lease.")
		tell("The egress log starts afresh, and panes keep only the output that running sandboxes still hold.")
		tell("What was left of the old one is in %s", damaged)
	}
	tell("The daemon is stopped, and sandboxes have no network until a command such as `cohort ls` starts it.")
	return nil
}
