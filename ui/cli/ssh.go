package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/ui/sshserver"
)

func sshConfigCommand(a *app) *cobra.Command {
	cmd := command("ssh-config", "Print the settings with which ssh NAME.cohort reaches a sandbox", func(context.Context, []string) error {
		program, err := ownPath()
		if err != nil {
			return err
		}
		block, err := sshserver.Config(a.home, program)
		if err != nil {
			return err
		}
		if _, err := sshserver.HostKey(a.home); err != nil {
			return err
		}
		fmt.Print(block)
		tell("scp, sftp, rsync and editors can use this too. But VS Code's Remote-SSH, and editors made from it,\n" +
			"let a hostile sandbox run code on this machine. An editor in the browser, on a forwarded port, does not.")
		return nil
	})
	cmd.Long = `Prints a block for ~/.ssh/config, after which "ssh NAME.cohort" opens a shell in the sandbox NAME.
There is no key to copy, no open port, and no sshd in the sandbox. scp, sftp, rsync and -L work.
Agent forwarding, X11 forwarding and -R are refused.`
	cmd.Example = "  cohort ssh-config >> ~/.ssh/config\n  ssh api.cohort\n  rsync -a data/ api.cohort:/tmp/data/"
	return cmd
}

// ownPath prefers the name on the PATH, which a package manager keeps through an upgrade.
func ownPath() (string, error) {
	self, err := os.Executable()
	if onPath, _ := exec.LookPath(filepath.Base(self)); filepath.IsAbs(onPath) {
		if target, _ := filepath.EvalSymlinks(onPath); target == self {
			return onPath, nil
		}
	}
	return self, err
}

func sshProxyCommand(a *app) *cobra.Command {
	cmd := command(sshserver.Command+" HOST", "Serve one ssh on the standard streams", func(ctx context.Context, args []string) (err error) {
		server := sshserver.Server{
			Daemon: daemon.Client{Home: a.home}, Sandbox: strings.TrimSuffix(args[0], sshserver.Suffix),
			Env: os.Environ(), ToTerminal: sshserver.PrintsOnTerminal(os.Getppid()),
		}
		if server.Key, err = sshserver.HostKey(a.home); err != nil {
			return err
		}
		if err := do(ctx, a, daemon.EnsureRunning, server.Sandbox); err != nil {
			return err
		}
		return server.Serve(ctx, os.Stdin, os.Stdout)
	})
	cmd.Hidden = true
	return cmd
}
