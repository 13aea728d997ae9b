package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
	"cohort/session/trial/report"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// A reporter shows a run of checks: each result as it comes, then the sum.
type reporter struct {
	*app
	junit string
	group string // of the last row
}

// newReporter gives a command --json and --junit.
func (a *app) newReporter(cmd *cobra.Command) *reporter {
	r := &reporter{app: a}
	a.withJSON(cmd).Flags().StringVar(&r.junit, "junit", "", "also write JUnit XML to this `FILE`")
	return r
}

// callReporting is call for a method that sends each result as an event.
func callReporting[In, Out any](ctx context.Context, r *reporter, method daemon.Method[In, Out], in In) (none Out, err error) {
	// This finds a bad path before the run, and leaves no earlier report to pass for this one.
	if err := r.writeJUnit(nil); err != nil {
		return none, err
	}
	bar := newProgressBar()
	defer bar.clear()
	return method.Call(ctx, daemon.Client{Home: r.home, OnEvent: func(event daemon.Event) {
		// In a log, the rows are all the progress that is wanted.
		if bar.width > 0 || r.json || event.Step != nil && event.Step.Warning {
			bar.showEvent(event)
		}
		if event.Result != nil && !r.json {
			bar.clear()
			r.printRow(*event.Result)
		}
	}}, in)
}

func (r *reporter) printRow(result report.Result) {
	if result.Group != r.group {
		r.group = result.Group
		fmt.Println(safetext.Line(result.Group))
	}
	status := string(result.Status)
	if result.Status.Fails() {
		status = strings.ToUpper(status)
	}
	fmt.Println(strings.TrimRight(fmt.Sprintf("  %-9s  %-20s  %s", status, safetext.Line(result.Name), safetext.Line(result.Title)), " "))
	if result.Status != report.Pass && result.Detail != "" {
		const indent = "               "
		fmt.Println(indent + strings.ReplaceAll(safeLines(result.Detail), "\n", "\n"+indent))
	}
}

// finish prints the sum, or with --json the value, and gives the exit status.
func (r *reporter) finish(run report.Report, value any) error {
	xml, err := run.JUnit()
	if err == nil {
		err = r.writeJUnit(xml)
	}
	if err != nil {
		return err
	}
	if r.json {
		err = printJSON(value)
	} else {
		fmt.Println()
		for _, name := range slices.Sorted(maps.Keys(run.Facts)) {
			fmt.Println(safetext.Line(name + ": " + run.Facts[name]))
		}
		_, err = fmt.Printf("%s: %s, in %s\n", safetext.Line(run.Title), run.Summary(), run.Elapsed.Round(100*time.Millisecond))
	}
	if err == nil && run.Failed() {
		return exitStatus(1)
	}
	return err
}

func (r *reporter) writeJUnit(xml []byte) error {
	if r.junit == "" {
		return nil
	}
	if err := os.WriteFile(r.junit, xml, 0o666); err != nil {
		return problem.New("cannot write the JUnit report: %w", err).Hint("Name a file in a folder that you can write to")
	}
	return nil
}
