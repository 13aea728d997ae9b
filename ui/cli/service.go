package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"cohort/session/service"
	"cohort/vm/problem"
)

func daemonInstallCommand(a *app) *cobra.Command {
	cmd := command("install", "Run the daemon as a systemd user unit, so that a shutdown suspends every sandbox", a.daemonInstall)
	cmd.Long = cmd.Short + `.

With "loginctl enable-linger", the daemon also outlives every logout. The unit keeps
today's PATH, proxy and SSL_CERT_FILE: run this again after changing one. Open decks
close, and no pane ends.`
	return cmd
}

func (a *app) daemonInstall(ctx context.Context, _ []string) error {
	if runtime.GOOS != "linux" {
		return problem.New("only Linux has systemd").Hint("Here the daemon starts with the first command, and its sandboxes run elsewhere")
	}
	unit, err := service.For(a.home)
	if err == nil {
		err = unit.Write()
	}
	if err != nil {
		return err
	}
	tell("Wrote %s", unit.Path)
	if err := service.Reload(ctx); err != nil {
		warn(fmt.Sprintf("your systemd does not answer, so the unit is not in use yet: %s\nIt starts with your next login, where there is systemd", problem.Text(err)))
		return nil
	}
	if err := a.stopDaemon(ctx); err != nil {
		return err
	}
	if err := unit.Start(ctx); err != nil {
		return problem.New("the unit does not start: %w", err).Hint("The daemon's log is %s", a.home.Log())
	}
	tell("The daemon runs as %s. A sandbox that was running belongs to your login until you suspend or stop it.", unit.Name)
	if logout := unit.AtLogout(ctx); logout.Ends {
		warn(logout.Text)
	}
	return nil
}

func daemonUninstallCommand(a *app) *cobra.Command {
	return command("uninstall", "Remove the systemd user unit. Sandboxes run on", func(ctx context.Context, _ []string) error {
		unit, err := service.For(a.home)
		if err != nil {
			return err
		} else if !unit.Exists() {
			tell("There is no %s, so nothing was changed.", unit.Path)
			return nil
		}
		if err := errors.Join(unit.Delete(), a.stopDaemon(ctx)); err != nil {
			return err
		}
		_ = service.Reload(ctx) // A systemd that does not run has nothing to forget.
		tell("Removed %s", unit.Path)
		return nil
	})
}
