package test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

const onContainer = "[sandbox]\nbackend = \"container\"\n"

func TestTheDeckMakesASandboxAsTheAcceptedFileSays(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Write(filepath.Join(u.Home, "config.toml"), "[sandbox]\nbackend = \"process\"\n")
	file := filepath.Join(u.Project("app", "cohort.toml", "[sandbox]\nbackend = \"gvisor\"\n"), "cohort.toml")
	term := u.Terminal(120, 30)
	term.Line("cohort app")
	term.Wait("gvisor", "y accept")
	u.Write(file, onContainer)
	u.Run("trust", "app", "--yes")
	term.Wait("dev@app")
	rig.Equal(t, "the back end", u.Sandboxes()["app"].Backend, "container")

	// Once it has a disk it cannot move, and must not seem to have.
	u.Run("stop", "app")
	u.Write(file, "[sandbox]\nbackend = \"qemu\"\n")
	rig.Contains(t, u.Try("up", "app", "--yes").Stderr, "app stays on container (T2)")
}

func TestProvisioningIsTakenUpAgain(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	const start = "start = [\"echo started >> log\"]\n"
	project := u.Project("app", "cohort.toml",
		start+"setup = [\"[ -e tried ] || { touch tried; curl http://begun.test; exec tail -f /dev/null; }; echo set up >> log\"]\n"+onContainer)
	up := u.Command("cohort", "up", project, "--yes")
	rig.Must(t, up.Start())
	rig.Eventually(t, func() error {
		if u.Try("egress", "log", "app").Stdout == "" {
			return errors.New("the set-up has not begun")
		}
		return nil
	})
	u.Kill(u.DaemonPID())
	rig.Equal(t, "whether up failed", up.Wait() != nil, true)
	rig.Equal(t, "what ran after the crash", u.Sh("app", "cat log"), "set up\nstarted")

	u.Run("stop", "app")
	u.Write(filepath.Join(project, "cohort.toml"), start+"setup = [\"test -e mended\"]\n"+onContainer)
	rig.Contains(t, u.Try("up", project, "--yes").Stderr, "failed with status 1")
	u.Sh("app", "rm log; touch mended")
	u.Run("up", project)
	rig.Equal(t, "what ran once it was mended", u.Sh("app", "cat log"), "started")
}

func TestAMissingKeptPathCostsNoOther(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	project := u.Project("app")
	result := u.Try("run", project, "--backend", "container", "--keep", "missing", "--keep", "made", "--", "sh", "-c", "touch made; exit 3")
	rig.Equal(t, "the exit status", result.Status, 3)
	rig.Contains(t, result.Stderr, "cannot keep missing")
	_, err := os.Stat(filepath.Join(project, "made"))
	rig.Must(t, err)
}
