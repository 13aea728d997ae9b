package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"cohort/session/daemon"
	"cohort/session/launch"
	"cohort/session/trial/schema"
	"cohort/vm/safetext"
)

func execCommand(a *app) *cobra.Command {
	cmd := command("exec NAME -- CMD…", "Run a command in a sandbox's /workspace", func(ctx context.Context, args []string) error {
		return callWithStdio(ctx, a, daemon.Exec, daemon.ExecRequest{Sandbox: args[0], Command: args[1:]})
	})
	cmd.Long = `Runs a command in a sandbox's /workspace. Input, output and exit status pass through.
The command gets no terminal: use a pane for interactive programs.`
	cmd.Example = "  cohort exec api -- go test ./...\n  cohort exec api -- git diff | git apply"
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

// callWithStdio runs a method that yields an exit status. The daemon gets pipes,
// not our own descriptors, whose modes it would change under our parent.
func callWithStdio[In any](ctx context.Context, a *app, method daemon.Method[In, int], in In) error {
	return callWithOutput(ctx, a, method, in, func(output io.Reader) error { return relay(os.Stdout, output) })
}

// callWithOutput gives the command's stdout to take, whose error ends the command.
func callWithOutput[In any](ctx context.Context, a *app, method daemon.Method[In, int], in In, take func(io.Reader) error) error {
	stdin, feed, inErr := os.Pipe()
	output, stdout, outErr := os.Pipe()
	diagnostics, stderr, errErr := os.Pipe()
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(feed, os.Stdin) // The command need not read all of its input.
		feed.Close()
	}()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var relays sync.WaitGroup
	for _, pass := range []func() error{func() error { return take(output) }, func() error { return relay(os.Stderr, diagnostics) }} {
		relays.Go(func() {
			if err := pass(); err != nil {
				cancel(err)
			}
		})
	}

	bar := newProgressBar()
	status, err := method.Call(ctx, daemon.Client{Home: a.home, OnEvent: bar.showEvent, Files: []*os.File{stdin, stdout, stderr}}, in)
	bar.clear()
	stdout.Close()
	stderr.Close()
	relays.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil && status != 0:
		return exitStatus(status)
	}
	return err
}

// relay copies a guest's output: exactly to a pipe or a file, and as plain text
// to a terminal, which would obey its escape sequences.
func relay(to *os.File, from io.Reader) error {
	if isTerminal(to) {
		from = transform.NewReader(from, runes.If(runes.Predicate(func(r rune) bool { return r != '\r' }), runes.Map(safetext.Rune), nil))
	}
	_, err := io.Copy(to, from)
	return err
}
