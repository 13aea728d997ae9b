package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"cohort/session/callback"
	"cohort/session/daemon"
	"cohort/session/ports"
	"cohort/vm/problem"
)

func callbackCommand(a *app) *cobra.Command {
	cmd := command("callback NAME [ADDRESS]", "Finish a sign-in that sends the browser back to a port in a sandbox", func(ctx context.Context, args []string) error {
		in := daemon.CallbackRequest{Sandbox: args[0]}
		if len(args) > 1 {
			in.Address = args[1]
		} else if err := a.findSignIn(ctx, &in); err != nil {
			return err
		}
		method := daemon.EndSignIn
		if s, isLink := callback.In(in.Address); isLink {
			method = daemon.AwaitSignIn
			tell("The sandbox chose this link, and gets the account with which you sign in at %s.", s.Host)
			if line := (ports.Port{Port: s.Port}).SSHLine(os.Environ()); line != "" {
				tell("From the machine that you came from: %s\nOr let the browser fail, and give its address to `cohort callback %s`.", line, in.Sandbox)
			}
		}
		err := do(ctx, a, method, in)
		if err == nil {
			tell("Passed the sign-in to %s.", in.Sandbox)
		}
		return err
	})
	cmd.Long = fmt.Sprintf(`Given a sign-in's link, it listens on the host's loopback for the one request that ends
the sign-in, for at most %d minutes. Without ADDRESS it prints the link that a program in
the sandbox has shown or opened, and does the same.

If the browser cannot reach the host, as over ssh, sign in all the same, and give the
address at which the browser fails. No port is opened for that.`, ports.SignInMinutes)
	cmd.Example = "  cohort callback api\n  cohort callback api 'http://localhost:1455/auth/callback?code=…'"
	return cmd
}

// findSignIn prints the link of the sign-in that waits, and puts it in the request.
func (a *app) findSignIn(ctx context.Context, in *daemon.CallbackRequest) error {
	links, err := call(ctx, a, daemon.SignIns, in.Sandbox)
	switch {
	case err != nil:
		return err
	case len(links) == 0:
		return problem.New("no sign-in is known to wait in %s", in.Sandbox).Hint("Give its link: cohort callback %s 'https://…'", in.Sandbox)
	}
	for _, link := range links {
		fmt.Println(link)
	}
	if in.Address = links[0]; len(links) > 1 {
		return problem.New("%d sign-ins wait in %s", len(links), in.Sandbox).Hint("Give the link of one: cohort callback %s 'https://…'", in.Sandbox)
	}
	return nil
}
