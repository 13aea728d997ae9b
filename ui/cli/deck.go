package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/ui/tty"
	"cohort/vm/problem"
)

func deckCommand(a *app) *cobra.Command {
	var readOnly bool
	var host string
	var cmd *cobra.Command
	cmd = command("cohort [DIR…]", "Terminals for coding agents, each in its project's own microVM", func(ctx context.Context, args []string) error {
		if readOnly && len(args) > 0 {
			return misuse("--read-only only watches, so it opens no folder")
		}
		if host != "" && len(args) == 0 && !readOnly {
			args = []string{"."}
		}
		dirs := make([]string, len(args))
		for i, arg := range args {
			if _, err := os.Stat(arg); errors.Is(err, os.ErrNotExist) && arg == filepath.Base(arg) {
				return suggestCommand(misuse("%q is neither a folder nor a command", arg), cmd, arg)
			}
			var err error
			if dirs[i], err = filepath.Abs(arg); err != nil {
				return err
			}
		}
		return a.openDeck(ctx, dirs, host, readOnly)
	})
	cmd.Long = `Cohort opens a deck of terminals. Each is inside its project's own microVM, where
the network is closed unless you open it and secrets stay on the host.

With folders, the deck gets a pane for each one that has none. With no folder it
comes back as you left it, or starts with the current folder. A folder that is
named like a command is written ./run. In the deck, Ctrl-b ? lists the keys.

A sandbox is named after its folder: that is the NAME that commands take, and that
"cohort ls" shows. "cohort doctor" says what this machine can run, and where Cohort
keeps its files. COHORT_HOME and COHORT_CACHE move those.`
	cmd.Example = "  cohort ~/api ~/web\n  cohort run . -- npm test"
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "watch the deck without being able to change anything")
	return a.withHost(cmd, &host)
}

func (a *app) openDeck(ctx context.Context, dirs []string, host string, readOnly bool) error {
	if !isTerminal(os.Stdin) || !isTerminal(os.Stdout) {
		return problem.New("the deck needs a terminal").Hint("Over ssh, use `ssh -t HOST cohort`. In a script, use `cohort up` and `cohort exec`")
	}
	here, err := os.Getwd()
	if err != nil {
		return err
	}
	request := daemon.AttachRequest{Env: os.Environ(), Dir: here, ReadOnly: readOnly}
	// A call comes before raw mode, so that a bad cohort.toml is an ordinary error, and an upgrade can say what it waits for.
	if readOnly {
		_, err = call(ctx, a, daemon.Sandboxes, daemon.None{})
	} else {
		request.Focus, err = call(ctx, a, daemon.OpenDeck, daemon.OpenDeckRequest{Dirs: dirs, Here: here, Host: host})
	}
	if err != nil {
		return err
	}
	if err := a.lendTerminal(ctx, request); err != nil {
		return err
	}
	tell("Detached. Everything keeps running; `cohort` brings it back.")
	return nil
}

// lendTerminal hands the terminal to the daemon, and takes it back however that ends.
func (a *app) lendTerminal(ctx context.Context, request daemon.AttachRequest) error {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGQUIT)
	defer stop()
	restore, err := tty.Acquire(os.Stdin)
	if err != nil {
		return err
	}
	defer restore()
	_, err = daemon.Attach.Call(ctx, daemon.Client{Home: a.home, Files: []*os.File{os.Stdin}, Resized: resized}, request)
	return err
}
