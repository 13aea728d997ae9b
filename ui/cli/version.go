package cli

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// Release is the version that this source is, or leads up to. `make dist` names its files after it.
const Release = "0.1.0"

// version adds the commit, unless the build was made outside a checkout.
func version() string {
	info, _ := debug.ReadBuildInfo()
	vcs := map[string]string{}
	for _, setting := range info.Settings {
		vcs[setting.Key] = setting.Value
	}
	text := fmt.Sprintf("%s %s/%s", Release, runtime.GOOS, runtime.GOARCH)
	if vcs["vcs.revision"] == "" {
		return text
	}
	changes := map[string]string{"true": " with changes"}[vcs["vcs.modified"]]
	return fmt.Sprintf("%s (commit %.12s of %.10s%s)", text, vcs["vcs.revision"], vcs["vcs.time"], changes)
}

func versionCommand() *cobra.Command {
	return command("version", "Print the version", func(context.Context, []string) error {
		_, err := fmt.Println("cohort version", version())
		return err
	})
}
