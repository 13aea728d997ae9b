package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"cohort/session/config"
	"cohort/session/daemon"
	"cohort/session/detect"
	"cohort/vm/problem"
)

func trustCommand(a *app) *cobra.Command {
	cmd := command("trust [DIR]", "See what a project's cohort.toml asks for, and accept it", func(ctx context.Context, args []string) error {
		dir, err := filepath.Abs(optional(args, 0))
		if err != nil {
			return err
		}
		asked, err := a.review(ctx, daemon.ReviewRequest{Dir: dir, Relearn: true})
		if err == nil && !asked {
			tell("%s asks for nothing that you have not accepted.", dir)
		}
		return err
	})
	cmd.Long = cmd.Short + `.

A cohort.toml comes with the repository, so it has no effect until you accept it. DIR is
the current folder by default.`
	return cmd
}

// ensureTrusted returns a folder's absolute path once its cohort.toml is accepted.
func (a *app) ensureTrusted(ctx context.Context, dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		_, err = a.review(ctx, daemon.ReviewRequest{Dir: dir})
	}
	return dir, err
}

func (a *app) review(ctx context.Context, of daemon.ReviewRequest) (asked bool, err error) {
	request, err := call(ctx, a, daemon.Review, of)
	if request == nil {
		return false, err
	}
	tell("%s asks for:", filepath.Join(request.Project, config.ProjectFile))
	marks := map[config.ChangeKind]string{config.Widens: "+", config.Alters: "~", config.Narrows: "-"}
	for _, change := range request.Changes {
		if change.HostAccess {
			change.Text += "  [ACCESS TO THE HOST]"
		}
		if change.WayOut {
			change.Text += "  [A WAY OUT FOR DATA]"
		}
		tell("  %s %s", marks[change.Kind], change.Text)
	}
	if err := a.confirm(ctx, "Trust this cohort.toml?"); err != nil {
		return true, err
	}
	warnings, err := call(ctx, a, daemon.Trust, *request)
	for _, warning := range warnings {
		warn(warning)
	}
	return true, err
}

func initCommand() *cobra.Command {
	var options detect.Options
	cmd := command("init [DIR]", "Write a cohort.toml that fits a project", func(ctx context.Context, args []string) error {
		dir, err := filepath.Abs(optional(args, 0))
		if err != nil {
			return err
		}
		text, notes, err := detect.Propose(ctx, dir, options)
		if err != nil {
			return err
		}
		path := filepath.Join(dir, config.ProjectFile)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, os.ErrExist) {
			return problem.New("%s exists, and is left as it is", path).Hint("Edit it, or move it away and run init again")
		} else if err != nil {
			return err
		}
		_, err = file.WriteString(text)
		if err := errors.Join(err, file.Close()); err != nil {
			return errors.Join(err, os.Remove(path))
		}
		tell("Wrote %s. Cohort shows what it asks for before it runs from it.", path)
		for _, note := range notes {
			tell("%s", note)
		}
		return nil
	})
	cmd.Long = cmd.Short + `.

DIR is the current folder by default. A sandbox also works without the file, and reaches nothing.`
	cmd.Flags().BoolVar(&options.IgnoreDevcontainer, "no-devcontainer", false, "use the default image, although the project has a devcontainer.json")
	return cmd
}
