package cli

import (
	"context"
	"errors"
	"image"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cohort/session/daemon"
	"cohort/ui/shell"
	"cohort/vm/problem"
)

func shellCommand(a *app) *cobra.Command {
	cmd := command("shell NAME", "Open a shell in a sandbox, with no deck", func(ctx context.Context, args []string) error {
		return a.runOnTerminal(ctx, args[0], nil)
	})
	cmd.Long = `Opens a shell in a sandbox, which is started if need be, and ends with the shell's exit status.

The shell ends with this terminal: a pane is for what should outlast it. If a program
will not let go, press Enter, ~ and . to hang up.`
	return cmd
}

func (a *app) runOnTerminal(ctx context.Context, name string, command []string) error {
	if !isTerminal(os.Stdin) || !isTerminal(os.Stdout) {
		return problem.New("the input and the output must be a terminal").Hint("In a script or a pipe, use `cohort exec %s -- CMD`, without -t", name)
	}
	if err := do(ctx, a, daemon.EnsureRunning, name); err != nil {
		return err
	}
	signals, resized := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, syscall.SIGWINCH)
	go func() {
		for range signals {
			resized <- struct{}{}
		}
	}()
	cooked, err := term.MakeRaw(syscall.Stdin)
	if err != nil {
		return err
	}
	status, err := shell.Run(ctx, daemon.Client{Home: a.home}, name, command, shell.Terminal{
		In: os.Stdin, Out: os.Stdout, Env: os.Environ(), Resized: resized,
		Size: func() image.Point {
			cols, rows, _ := term.GetSize(syscall.Stdout) // A terminal with no size gets the usual one.
			return image.Pt(cols, rows)
		},
	})
	return errors.Join(term.Restore(syscall.Stdin, cooked), asError(status, err))
}
