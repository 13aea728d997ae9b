package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session"
	"cohort/session/daemon"
)

func (a *app) cpCommand() *cobra.Command {
	cmd := command("cp FROM TO", "Copy a file or a folder into or out of a sandbox", func(ctx context.Context, args []string) error {
		source, from := splitPlace(args[0])
		target, to := splitPlace(args[1])
		if (source == "") == (target == "") {
			return misuse{errors.New("write one side as NAME:PATH, and the other as a path on the host\nA path on the host with a colon in it needs ./ before it")}
		}
		if source == "" {
			if _, err := os.Stat(from); err != nil {
				return fmt.Errorf("cannot copy %s: %w\nName a file or a folder on the host", from, errors.Unwrap(err))
			}
			host, err := filepath.Abs(from)
			if err != nil {
				return err
			}
			return do(ctx, a, daemon.CopyIn, session.Copy{Sandbox: target, Host: host, Guest: to})
		}
		host, err := filepath.Abs(to)
		if err == nil && strings.HasSuffix(to, "/") {
			err = os.MkdirAll(to, 0o777)
		}
		if err != nil {
			return err
		}
		return do(ctx, a, daemon.CopyOut, session.Copy{Sandbox: source, Host: host, Guest: from})
	})
	cmd.Long = `Copies as cp -r does. One side is NAME:PATH, where a relative PATH starts at /workspace.
Nothing on the host is replaced: a file that differs from yours arrives as FILE.sandbox.`
	cmd.Example = "  cohort cp ~/dump.sql api:/tmp/\n  cohort cp api:coverage.html ."
	return cmd
}

// splitPlace reads NAME:PATH. The sandbox is empty for a path on the host.
func splitPlace(place string) (sandbox, path string) {
	sandbox, path, found := strings.Cut(place, ":")
	if !found || sandbox == "" || strings.Contains(sandbox, "/") {
		return "", place
	} else if path == "" {
		path = "."
	}
	return sandbox, path
}
