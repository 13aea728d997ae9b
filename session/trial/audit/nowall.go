//go:build faults

package audit

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"cohort/vm/fault"
	"cohort/vm/link"
)

// Without the wall, scripts run on the host, where they must find every decoy.
func init() {
	if !fault.Weak("wall") {
		return
	}
	execute = func(_ *link.Client, ctx context.Context, cmd link.Command) (int, error) {
		script := exec.CommandContext(ctx, cmd.Argv[0], cmd.Argv[1:]...)
		script.Env, script.Stdout, script.Stderr = append(cmd.Env, "PATH="+os.Getenv("PATH")), cmd.Stdout, cmd.Stderr
		if err := script.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
			return 0, err
		}
		return script.ProcessState.ExitCode(), nil
	}
}
