package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session/config"
	"cohort/session/hosts"
	"cohort/vm"
	"cohort/vm/problem"
)

func doctorCommand(a *app) *cobra.Command {
	var host string
	cmd := a.withJSON(command("doctor", "Say which tiers work on this host, and how to get the others", func(ctx context.Context, _ []string) error {
		if host == "" && runtime.GOOS != "linux" { // Nothing runs here, so the question is about the usual host.
			user, _ := config.LoadUser(a.home.Config) // Diagnose reports what is wrong with it.
			host = user.Host
		}
		if host != "" && host != config.ThisMachine {
			return a.remoteDoctor(ctx, host)
		}
		bar := newProgressBar()
		diagnosis, err := hosts.Diagnose(vm.WithProgress(ctx, bar.show), a.home)
		bar.clear()
		if err != nil {
			return err
		}
		if a.json {
			err = printJSON(diagnosis)
		} else {
			_, err = fmt.Print(safeLines(a.explain(diagnosis)))
		}
		switch {
		case err != nil:
		case len(diagnosis.Problems) > 0:
			return errors.New("no sandbox can start until that is put right")
		case diagnosis.Auto == "":
			return problem.New("backend = \"auto\" finds no virtual machine here").Hint("Put that right, or name a back end that works")
		}
		return err
	}))
	cmd.Flags().StringVar(&host, "host", "", "look at this `HOST` instead, over ssh")
	return cmd
}

const emulationNote = `Its kernel is its own, but it is slow, and QEMU does not count emulation as a
security boundary. min_tier = 4 refuses it. With working KVM it is no longer emulated.`

func (a *app) explain(diagnosis hosts.Diagnosis) string {
	var out strings.Builder
	line := func(mark, name, text string) {
		fmt.Fprintf(&out, "%s %-12s %s\n", mark, name, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 15)))
	}
	for _, backend := range diagnosis.Backends {
		text := "works: " + backend.String()
		if backend.Name == diagnosis.Auto {
			text += `, which backend = "auto" picks`
		}
		mark := "✓"
		switch {
		case !backend.Works:
			mark, text = "✗", backend.Reason
		case backend.Emulated:
			mark, text = "!", text+"\n"+emulationNote
		case backend.Tier < vm.TierVM:
			text += fmt.Sprintf(", with backend = %q; auto never picks it", backend.Name)
		}
		line(mark, backend.Name, strings.TrimSpace(text+"\n"+backend.Caveat))
	}
	if logout := diagnosis.Logout; logout.Ends {
		line("!", "logout", logout.Text)
	} else if logout.Text != "" {
		line("✓", "logout", logout.Text)
	}
	for _, problem := range diagnosis.Problems {
		line("✗", "problem", problem)
	}
	fmt.Fprintf(&out, "\nConfig: %s\nState:  %s\nCache:  %s\n", a.home.Config, a.home.State, a.home.Cache)
	return out.String()
}
