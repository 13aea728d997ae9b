package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/workspace"
	"cohort/vm/safetext"
)

func (a *app) changes(ctx context.Context, sandbox string, query workspace.Query) (workspace.Review, error) {
	review, err := call(ctx, a, daemon.Changes, daemon.ChangesRequest{Sandbox: sandbox, Query: query})
	if review.Warning != "" {
		warn(review.Warning)
	}
	if warnOfBulk(sandbox, review.Bulk); err == nil && len(review.Changes) == 0 && !a.json && !query.Bare {
		tell("%s has no changes that the project lacks.", sandbox)
	}
	return review, err
}

func warnOfBulk(sandbox string, bulk *workspace.Bulk) {
	if bulk != nil {
		warn(fmt.Sprintf("%s has a large change set: %s\nIf that is generated, `cohort exclude %[1]s PATH` leaves it out, and so does exclude under [workspace] in cohort.toml", sandbox, bulk))
	}
}

// offerToExclude asks at a terminal, where --yes never answers for it, and reports whether it excluded something.
func (a *app) offerToExclude(ctx context.Context, sandbox string, bulk *workspace.Bulk) (bool, error) {
	if bulk == nil || bulk.Path == "" || a.yes || a.confirm(ctx, fmt.Sprintf("Exclude %q?", bulk.Path)) != nil {
		return false, ctx.Err()
	}
	return true, do(ctx, a, daemon.Exclude, daemon.PathsRequest{Sandbox: sandbox, Paths: []string{bulk.Path}})
}

func excludeCommand(a *app) *cobra.Command {
	cmd := command("exclude NAME PATH…", "Leave a sandbox's generated files out of its changes", func(ctx context.Context, args []string) error {
		return do(ctx, a, daemon.Exclude, daemon.PathsRequest{Sandbox: args[0], Paths: args[1:]})
	})
	cmd.Long = `Has the sandbox ignore the new files under each path. They stay where they are, and no
diff, apply or branch has them. The rule is a line of .git/info/exclude in the sandbox.`
	cmd.Example = "  cohort exclude api build/cache"
	return cmd
}

func diffCommand(a *app) *cobra.Command {
	var stat, raw bool
	cmd := command("diff NAME [PATH…]", "Show what a sandbox has changed", func(ctx context.Context, args []string) error {
		if raw && isTerminal(os.Stdout) {
			return misuse("--raw would let the sandbox's files drive this terminal").Hint("Send the output to a file or a pipe")
		}
		switch review, err := a.changes(ctx, args[0], workspace.Query{Paths: args[1:], Patches: !stat && !a.json}); {
		case err != nil:
			return err
		case a.json:
			return printJSON(append([]workspace.Change{}, review.Changes...))
		case stat:
			return printStat(os.Stdout, review.Changes)
		default:
			return printPatches(review.Changes, raw)
		}
	})
	cmd.Long = `Shows the changes that a sandbox has and its project lacks, as a diff from the
project's files to what an apply makes of them. A line that starts with # marks a file that
tools run by themselves, a conflict, a change that discards your uncommitted work, or one
that cannot come back. Paths start at the project's root.`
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
		fmt.Fprintln(out, strings.TrimRight(fmt.Sprintf("%s\t%s\t%s\t%s", c.Status, safetext.Line(c.Path), size, c.Note()), "\t"))
	}
	return out.Flush()
}

func printPatches(changes []workspace.Change, raw bool) error {
	out := bufio.NewWriter(os.Stdout)
	coloured := isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""
	for _, c := range changes {
		if note := c.Note(); note != "" {
			fmt.Fprintln(out, paint(coloured, ansi.Style{}.ForegroundColor(ansi.Yellow), fmt.Sprintf("# %s: %s", safetext.Line(c.Path), note)))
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

func syncCommand(a *app) *cobra.Command {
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
			warn(fmt.Sprintf("conflict: your edits of %q overlap the sandbox's, so each side keeps its own\n`cohort apply %s` with --mine, --theirs or --markers settles that", name, args[0]))
		}
		for _, warning := range synced.Warnings {
			warn(warning)
		}
		return nil
	})
	cmd.Long = `Edits and commits on the host reach a sandbox by themselves, except in a fork, and while
the project is on another branch. This merges them in then, and has the sandbox follow
that branch from now on.`
	cmd.Flags().BoolVar(&all, "all", false, "look at every file, for changes that the host's kernel does not report, as on NFS")
	return cmd
}
