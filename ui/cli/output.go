package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/vm/lazy"
	"cohort/vm/safetext"
)

// safeLines keeps text from a guest or a file from driving the terminal.
func safeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = safetext.Line(line)
	}
	return strings.Join(lines, "\n")
}

// tell writes a line for the person to stderr, which leaves stdout to scripts.
func tell(format string, args ...any) {
	fmt.Fprintln(os.Stderr, safeLines(fmt.Sprintf(format, args...)))
}

// warn writes a cause, and under it the way out, to stderr.
func warn(text string) { tell("cohort: %s", strings.ReplaceAll(text, "\n", "\n  ")) }

// withJSON gives a command the --json flag.
func (a *app) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// rawControl matches the control characters that JSON leaves as they are, and a terminal obeys.
var rawControl = lazy.Compile(`[\x7f-\x{9f}]`)

func printJSON(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s\n", rawControl().ReplaceAllFunc(data, func(control []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, []rune(string(control))[0])
	}))
	return err
}

// table describes how a list looks to a person.
type table[T any] struct {
	columns string // separated by spaces
	row     func(T) []string
	empty   string // what to do when there is nothing to list
}

func (t table[T]) print(a *app, items []T) error {
	if a.json {
		return printJSON(append([]T{}, items...)) // An empty list is [], not null.
	}
	if len(items) == 0 {
		tell("%s", t.empty)
		return nil
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, strings.ReplaceAll(t.columns, " ", "\t"))
	for _, item := range items {
		cells := t.row(item)
		for i, cell := range cells {
			cells[i] = safetext.Line(cell)
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

// listing makes a command that prints one of the daemon's lists.
func listing[T any](a *app, use, short string, method daemon.Method[daemon.None, []T], t table[T]) *cobra.Command {
	return a.withJSON(command(use, short, func(ctx context.Context, _ []string) error {
		items, err := call(ctx, a, method, daemon.None{})
		if err != nil {
			return err
		}
		return t.print(a, items)
	}))
}
