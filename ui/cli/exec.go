package cli

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/launch"
	"cohort/session/trial/schema"
	"cohort/ui/tty"
)

func execCommand(a *app) *cobra.Command {
	var onTerminal bool
	cmd := command("exec NAME -- CMD…", "Run a command in a sandbox's /workspace", func(ctx context.Context, args []string) error {
		if onTerminal {
			return a.runOnTerminal(ctx, args[0], args[1:])
		}
		return callWithStdio(ctx, a, daemon.Exec, daemon.ExecRequest{Sandbox: args[0], Command: args[1:]})
	})
	cmd.Long = `Runs a command in a sandbox's /workspace. Input, output and exit status pass through.
With -t the command gets a terminal, as in "cohort shell".`
	cmd.Flags().BoolVarP(&onTerminal, "tty", "t", false, "give the command a terminal")
	cmd.Example = "  cohort exec api -- go test ./...\n  cohort exec api -- git diff | git apply\n  cohort exec -t api -- vim main.go"
	return cmd
}

func runCommand(a *app) *cobra.Command {
	var options launch.RunOptions
	var schemaFile string
	var cmd *cobra.Command
	cmd = command("run DIR -- CMD…", "Run a command in a fresh sandbox, and destroy that afterwards", func(ctx context.Context, args []string) (err error) {
		if options.Timeout < 0 {
			return misuse("--timeout cannot be negative")
		}
		var wanted *schema.Schema
		if cmd.Flags().Changed("schema") { // An unset variable must not switch the check off.
			if wanted, err = readSchema(schemaFile); err != nil {
				return err
			}
		}
		if options.Dir, err = a.ensureTrusted(ctx, args[0]); err != nil {
			return err
		}
		options.Command = args[1:]
		if wanted != nil {
			return a.runChecked(ctx, options, wanted)
		}
		return callWithStdio(ctx, a, daemon.Run, options)
	})
	cmd.Long = cmd.Short + `.

It starts from a copy of DIR, under DIR's policy. Input, output and exit status pass through,
and no file comes back but those named with --keep.`
	cmd.Example = "  cohort run . --timeout 10m --keep dist -- npm run build"
	cmd.Flags().StringVar(&options.Backend, "backend", "", backendHelp)
	cmd.Flags().StringVar(&schemaFile, "schema", "", "print the output only if it is JSON that fits the JSON Schema in this `FILE`")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 0, "end the command after this long, with exit status 124")
	cmd.Flags().StringArrayVar(&options.Keep, "keep", nil, "copy this `PATH` from /workspace to the same place in DIR; may be repeated")
	return a.withHost(cmd, &options.Host)
}

// callWithStdio runs a method that yields an exit status.
func callWithStdio[In any](ctx context.Context, a *app, method daemon.Method[In, int], in In) error {
	return callWithOutput(ctx, a, method, in, func(output io.Reader) error { return relay(os.Stdout, output) })
}

// callWithOutput gives the command's stdout to take, whose error ends the command.
func callWithOutput[In any](ctx context.Context, a *app, method daemon.Method[In, int], in In, take func(io.Reader) error) error {
	bar := newProgressBar()
	defer bar.clear()
	streams := daemon.Streams{In: os.Stdin, Out: take, Err: func(output io.Reader) error { return relay(os.Stderr, output) }}
	return asError(method.CallWithStreams(ctx, daemon.Client{Home: a.home, OnEvent: bar.showEvent}, in, streams))
}

// asError makes a command's exit status our own.
func asError(status int, err error) error {
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

// relay copies a guest's output: exactly to a pipe or a file, and as plain text to a terminal.
func relay(to *os.File, from io.Reader) error {
	if isTerminal(to) {
		from = tty.PlainText(from)
	}
	_, err := io.Copy(to, from)
	return err
}
