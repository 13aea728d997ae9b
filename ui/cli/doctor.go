package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session/config"
	"cohort/session/hosts"
	"cohort/vm"
	"cohort/vm/kube"
	"cohort/vm/problem"
	"cohort/vm/selftest"
)

func doctorCommand(a *app) *cobra.Command {
	var host string
	var selfTest bool
	cmd := a.withJSON(command("doctor", "Say which tiers work on this host, and how to get the others", func(ctx context.Context, _ []string) error {
		if host == "" && runtime.GOOS != "linux" { // A Mac's user who has a usual host asks about that.
			user, _ := config.LoadUser(a.home.Config) // Diagnose reports what is wrong with it.
			host = user.Host
		}
		diagnose := hosts.Diagnose
		if kube.IsCluster(host) {
			diagnose = hosts.ClusterDoctor(host).Diagnose
		} else if host != "" && host != config.ThisMachine {
			return a.remoteDoctor(ctx, host, selfTest)
		}
		bar := newProgressBar()
		diagnosis, err := diagnose(vm.WithProgress(ctx, bar.show), a.home, selfTest)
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
		case selfTest && slices.ContainsFunc(diagnosis.Backends, failedSelfTest):
			return problem.New("a back end has failed its self-test").Hint("Please report that, with the text above. It holds no secrets")
		case len(diagnosis.Problems) > 0:
			return errors.New("no sandbox can start until that is put right")
		case diagnosis.Auto == "":
			return problem.New("backend = \"auto\" finds no virtual machine here").Hint("Put that right, or name a back end that works")
		}
		return err
	}))
	cmd.Flags().StringVar(&host, "host", "", "look at this `HOST` instead: as named for ssh, or kube:CONTEXT[/NAMESPACE]")
	cmd.Flags().BoolVar(&selfTest, "self-test", false, "boot, save and restore a guest on each tier, and print a report that is safe to share")
	return cmd
}

func failedSelfTest(b hosts.BackendCheck) bool { return !b.SelfTest.Passed() }

// describeSelfTest returns lines to add to a back end's text, or "".
func describeSelfTest(r selftest.Report) (text string) {
	var steps []string
	for _, step := range r.Steps {
		steps = append(steps, fmt.Sprintf("%s %d ms", step.Name, step.Took.Milliseconds()))
	}
	if r.VMM != "" {
		text += "\n" + r.VMM
	}
	if len(steps) > 0 {
		text += "\nSelf-test: " + strings.Join(steps, ", ")
	}
	if r.CannotSave != "" {
		text += "\nIts snapshots hold the disk alone, since " + r.CannotSave
	}
	return text
}

const emulationNote = `Its kernel is its own, but it is slow, and QEMU does not count emulation as a
security boundary. min_tier = 4 refuses it. With a working hypervisor it is no longer emulated.`

func (a *app) explain(diagnosis hosts.Diagnosis) string {
	var out strings.Builder
	line := func(mark, name, text string) {
		fmt.Fprintf(&out, "%s %-12s %s\n", mark, name, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 15)))
	}
	if diagnosis.System != "" {
		fmt.Fprintf(&out, "cohort %s, as %s\n%s\n\n", version(), map[bool]string{true: "root", false: "an ordinary user"}[os.Geteuid() == 0], diagnosis.System)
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
		if backend.SelfTest.CannotSave != "" {
			mark = "!"
		}
		line(mark, backend.Name, strings.TrimSpace(text+describeSelfTest(backend.SelfTest)+"\n"+backend.Caveat))
	}
	if logout := diagnosis.Logout; logout.Ends {
		line("!", "logout", logout.Text)
	} else if logout.Text != "" {
		line("✓", "logout", logout.Text)
	}
	for _, problem := range diagnosis.Problems {
		line("✗", "problem", problem)
	}
	if diagnosis.Role != "" {
		fmt.Fprintf(&out, "\nCohort needs this Role, and no right outside the namespace:\n\n%s", diagnosis.Role)
	} else if diagnosis.System == "" {
		fmt.Fprintf(&out, "\nConfig: %s\nState:  %s\nCache:  %s\n", a.home.Config, a.home.State, a.home.Cache)
	}
	return out.String()
}
