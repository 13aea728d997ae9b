package cli

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"cohort/session/daemon"
)

func forwardCommand(a *app) *cobra.Command {
	var stop bool
	cmd := command("forward NAME PORT", "Reach a port in a sandbox from the host's loopback", func(ctx context.Context, args []string) error {
		number, err := parsePort(args[1])
		if err != nil {
			return err
		}
		port, err := call(ctx, a, daemon.Forward, daemon.ForwardRequest{Sandbox: args[0], Port: number, Stop: stop})
		switch {
		case err != nil || stop:
			return err
		case a.json:
			return printJSON(port)
		}
		if line := port.SSHLine(os.Environ()); line != "" {
			tell("From the machine that you came from: %s", line)
		}
		_, err = fmt.Printf("127.0.0.1:%d\n", port.Host)
		return err
	})
	cmd.Long = `Prints the address on the host that leads to PORT in the sandbox: the same port, or a
free one if that is taken. The command returns at once, and the port stays forwarded
whenever the sandbox runs.`
	cmd.Example = "  curl \"$(cohort forward web 3000)\"\n  cohort forward web 3000 --stop"
	cmd.Flags().BoolVar(&stop, "stop", false, "stop forwarding the port")
	return a.withJSON(cmd)
}

func parsePort(text string) (int, error) {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return 0, misuse("%q is not a port", text).Hint("Give a number from 1 to 65535")
	}
	return int(number), nil
}
