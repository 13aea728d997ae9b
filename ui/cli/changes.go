package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/workspace"
	"cohort/ui/tty"
)

func (a *app) changes(ctx context.Context, sandbox string, query workspace.Query) ([]workspace.Change, error) {
	review, err := call(ctx, a, daemon.Changes, daemon.ChangesRequest{Sandbox: sandbox, Query: query})
	if review.Warning != "" {
		warn(review.Warning)
	}
	if err == nil && len(review.Changes) == 0 && !a.json {
		tell("%s has no changes that the project lacks.", sandbox)
	}
	return review.Changes, err
}

func (a *app) diffCommand() *cobra.Command {
	var stat, raw bool
	cmd := command("diff NAME [PATH…]", "Show what a sandbox has changed", func(ctx context.Context, args []string) error {
		if raw && isTerminal(os.Stdout) {
			return misuse{errors.New("--raw would let the sandbox's files drive this terminal\nSend the output to a file or a pipe")}
		}
		switch changes, err := a.changes(ctx, args[0], workspace.Query{Paths: args[1:], Patches: !stat && !a.json}); {
		case err != nil:
			return err
		case a.json:
			return printJSON(append([]workspace.Change{}, changes...))
		case stat:
			return printStat(os.Stdout, changes)
		default:
			return printPatches(changes, raw)
		}
	})
	cmd.Long = `Shows the changes that a sandbox has and its project lacks, as a diff from the
project's files. A line that starts with # marks a file that tools run by themselves, one
that both sides changed, or one that cannot come back. Paths start at the project's root.`
	cmd.Example = "  cohort diff api --stat\n  cohort diff api src/ | less"
	cmd.Flags().BoolVar(&stat, "stat", false, "list the files, without their lines")
	cmd.Flags().BoolVar(&raw, "raw", false, "keep control characters as they are, for a program that reads the patch")
	return a.withJSON(cmd)
}

func printStat(w io.Writer, changes []workspace.Change) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range changes {
		size := fmt.Sprintf("+%d -%d", c.Added, c.Deleted)
		if c.Opaque {
			size = "not text"
		}
		fmt.Fprintln(out, strings.TrimRight(fmt.Sprintf("%s\t%s\t%s\t%s", c.Status, tty.Safe(c.Path), size, c.Note()), "\t"))
	}
	return out.Flush()
}

func printPatches(changes []workspace.Change, raw bool) error {
	out := bufio.NewWriter(os.Stdout)
	coloured := isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""
	for _, c := range changes {
		if note := c.Note(); note != "" {
			fmt.Fprintln(out, paint(coloured, ansi.Style{}.ForegroundColor(ansi.Yellow), fmt.Sprintf("# %s: %s", tty.Safe(c.Path), note)))
		}
		if raw {
			_, _ = out.Write(c.Patch) // Flush reports it.
			continue
		}
		for kind, line := range c.Lines() {
			fmt.Fprintln(out, paint(coloured, lineStyles[kind], line))
		}
	}
	return out.Flush()
}

// lineStyles use the terminal's own colours, as git does.
var lineStyles = map[workspace.LineKind]ansi.Style{
	workspace.HeaderLine:  ansi.Style{}.Bold(),
	workspace.HunkLine:    ansi.Style{}.ForegroundColor(ansi.Cyan),
	workspace.AddedLine:   ansi.Style{}.ForegroundColor(ansi.Green),
	workspace.DeletedLine: ansi.Style{}.ForegroundColor(ansi.Red),
}

func paint(coloured bool, style ansi.Style, text string) string {
	if !coloured {
		return text
	}
	return style.Styled(text)
}

func (a *app) applyCommand() *cobra.Command {
	var branch, undo bool
	cmd := command("apply NAME [PATH…]", "Bring a sandbox's changes back to the project", func(ctx context.Context, args []string) error {
		switch {
		case branch && undo, (branch || undo) && len(args) > 1:
			return misuse{errors.New("give paths, --branch or --undo, but only one of them")}
		case branch:
			return a.applyBranch(ctx, args[0])
		case undo:
			undone, err := call(ctx, a, daemon.UndoApply, args[0])
			if err != nil {
				return err
			}
			return reportApplied(undone, "Took back %s. `cohort diff %s` shows the changes again.", args[0])
		}
		return a.applyFiles(ctx, args)
	})
	cmd.Long = `Makes the project's files match the sandbox's, and leaves its git state alone. If you
have edited a file too, yours stays and the sandbox's is put beside it as FILE.sandbox.

With --branch no file changes: the sandbox's commits, and one more for what it has not
committed, arrive on the branch cohort/NAME.`
	cmd.Example = "  cohort apply api\n  cohort apply api src/ go.mod\n  cohort apply api --undo\n  cohort apply api --branch && git merge cohort/api"
	cmd.Flags().BoolVar(&branch, "branch", false, "bring commits back on the branch cohort/NAME, and touch no file")
	cmd.Flags().BoolVar(&undo, "undo", false, "take back the latest apply")
	return cmd
}

func (a *app) applyFiles(ctx context.Context, args []string) error {
	name := args[0]
	changes, err := a.changes(ctx, name, workspace.Query{Paths: args[1:], ToApply: true})
	if err != nil || len(changes) == 0 {
		return err
	}
	if err := printStat(os.Stderr, changes); err != nil {
		return err
	}
	// A refusal is final, so it fails the command only if that very file was asked for.
	changes = slices.DeleteFunc(changes, func(c workspace.Change) bool { return c.Refused != "" && !slices.Contains(args[1:], c.Path) })
	if len(changes) == 0 {
		tell("None of these can come back.")
		return nil
	}
	if err := a.confirm(ctx, fmt.Sprintf("Apply %s?", workspace.Total(changes))); err != nil {
		return err
	}
	applied, err := call(ctx, a, daemon.Apply, daemon.ApplyRequest{Sandbox: name, IDs: workspace.IDs(changes)})
	if err != nil {
		return err
	}
	return reportApplied(applied, "Applied %s. To undo: cohort apply %s --undo", name)
}

func reportApplied(applied workspace.Applied, format, name string) error {
	if applied.Files > 0 {
		tell(format, english.Plural(applied.Files, "file", ""), name)
	}
	for _, warning := range applied.Warnings() {
		warn(warning)
	}
	if len(applied.Skipped) > 0 {
		return exitStatus(1)
	}
	return nil
}

func (a *app) applyBranch(ctx context.Context, name string) error {
	branch, err := call(ctx, a, daemon.ApplyBranch, name)
	if err != nil {
		return err
	}
	return printBranch(name, branch)
}

func printBranch(name string, branch workspace.Branch) error {
	if branch.Name == "" {
		tell("%s has no commits or changes that the repository lacks.", name)
		return nil
	}
	tell("The branch %s has %s from %s.", branch.Name, english.Plural(branch.Commits, "commit", ""), name)
	for _, flagged := range branch.Flagged {
		warn(fmt.Sprintf("flagged: tools act on %q by themselves, so read it before you check the branch out", flagged))
	}
	_, err := fmt.Println(branch.Name)
	return err
}

func (a *app) syncCommand() *cobra.Command {
	var all bool
	cmd := command("sync NAME", "Bring the project's edits and commits into a sandbox", func(ctx context.Context, args []string) error {
		method := daemon.Sync
		if all {
			method = daemon.SyncAll
		}
		synced, err := call(ctx, a, method, args[0])
		if err != nil {
			return err
		}
		tell("Updated %s in %s.", english.Plural(synced.Files, "file", ""), args[0])
		for _, name := range synced.Conflicts {
			warn(fmt.Sprintf("conflict: both sides changed %q, and the sandbox keeps its own\n`cohort apply %s` keeps both", name, args[0]))
		}
		for _, warning := range synced.Warnings {
			warn(warning)
		}
		return nil
	})
	cmd.Long = `Edits on the host reach a sandbox by themselves, except in a fork, and after the project
has moved to another branch or commit. This brings them in then. A file that the sandbox
has changed too stays as it is.`
	cmd.Flags().BoolVar(&all, "all", false, "look at every file, for changes that the host's kernel does not report, as on NFS")
	return cmd
}
