//go:build long

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

func TestLongADockerfileIsBuiltOnOtherTiers(t *testing.T) {
	for _, backend := range []string{"gvisor", "qemu"} {
		t.Run(backend, func(t *testing.T) {
			u := rig.NewUser(t)
			project, _, _, _ := newBuildProject(t, u)
			u.Run("up", project, "--yes", "--backend", backend)
			checkBuiltImage(t, u, "app")
		})
	}
}

func TestLongABuildStaysInBounds(t *testing.T) {
	u, registry := rig.NewUser(t), it.NewRegistry(t, false)
	u.OwnCache()
	from := "FROM " + registry.Push("base:1", it.Image(t, v1.Config{}, it.Tar(t, it.Busybox(t)...))) + "\n"
	const settings = "sandbox = {backend = 'container', disk = '256M'}\nworkspace.exclude = ['excluded']\nbuild.dockerfile = 'Dockerfile'\n"
	project := func(name, steps string, files ...string) string {
		return u.Project(name, append(files, "cohort.toml", settings, "Dockerfile", from+steps)...)
	}
	waitForStep := func(t *testing.T, step string) {
		rig.Eventually(t, func() error {
			if listed := u.Run("ls", "--json"); !strings.Contains(listed, step) {
				return fmt.Errorf("%q is not in %s", step, listed)
			}
			return nil
		})
	}
	const unique = "RUN cat /proc/sys/kernel/random/uuid >/built\n"
	built := func(sandbox string) string { return u.Run("exec", sandbox, "--", "cat", "/built") }
	u.Steps(
		rig.Step{Name: "no path or link leads to a file that the sandbox would not get", Run: func(t *testing.T) {
			outside := u.Project("outside", "file", "precious")
			dir := project("links", "COPY . /all\nRUN --mount=target=/lent cp -a /lent /mounted\nCOPY .env* ignored* excluded* .git/conf* ../outside/* away/* up/outside/* /some/\n",
				".env", "KEY=precious", "ignored", "precious", "excluded", "precious", ".gitignore", "ignored\n", "plain", "harmless")
			u.Script(dir, "git init -q && git config made.up precious && ln -s "+outside+" away && ln -s .. up && ln -s .env alias")
			u.Run("up", "--yes", dir)
			rig.Equal(t, "what was copied", u.Run("exec", "links", "--", "sh", "-c", "find /all /mounted /some -type f | xargs grep -l -e precious -e harmless"), "/all/plain\n/mounted/plain")
			for _, source := range []string{"away/file", "../outside/file", outside + "/file", "alias", "up/outside/file"} {
				u.Write(filepath.Join(dir, "Dockerfile"), from+"COPY "+source+" /\n")
				u.Run("trust", "--yes", dir)
				rig.Contains(t, u.Try("reset", "links").Stderr, "there is no")
			}
		}},
		rig.Step{Name: "a project inside another gets no image of that one's", Run: func(t *testing.T) {
			outer := u.Project("outer", "cohort.toml", strings.Replace(settings, "'Dockerfile'", "'inner/Dockerfile'", 1))
			inner := project("outer/inner", unique)
			u.Run("up", "--yes", outer)
			u.Run("up", "--yes", inner)
			rig.Equal(t, "whether they share a build", built("inner") == built("outer"), false)
		}},
		rig.Step{Name: "the result is no larger than the disk", Run: func(t *testing.T) {
			rig.Contains(t, u.Try("up", "--yes", project("sparse", "RUN truncate -s 300M /hole\n")).Stderr, "more than the sandbox's disk", "Raise disk")
		}},
		rig.Step{Name: "a result that never comes holds up no other image", Run: func(t *testing.T) {
			waiting := u.Command("cohort", "up", "--yes", project("stalled", "RUN cd /.cohort-build && rm marks && mkfifo marks\n"))
			rig.Must(t, waiting.Start())
			waitForStep(t, "Saving the image")
			u.Run("up", "--yes", project("other", unique))
			u.Run("rm", "--yes", "stalled")
			rig.Equal(t, "whether it failed", waiting.Wait() != nil, true)
		}},
		rig.Step{Name: "a daemon that dies leaves nothing of a build", Run: func(t *testing.T) {
			for name := range u.Sandboxes() {
				u.Run("rm", "--yes", name)
			}
			dir := project("killed", "COPY . /copied\nRUN sh /copied/script\n"+unique, "script", "echo $((6 * 7)) steps; sleep 1000")
			waiting := u.Command("cohort", "up", "--yes", dir)
			rig.Must(t, waiting.Start())
			waitForStep(t, "42 steps")
			u.Write(filepath.Join(dir, "script"), "true")
			u.Kill(u.DaemonPID())
			rig.Equal(t, "whether it failed", waiting.Wait() != nil, true)
			u.CrashAt("image.built", "up", "--yes", dir)
			u.Run("up", "--yes", dir)
			rig.Eventually(t, func() error {
				machines, _ := os.ReadDir(filepath.Join(u.Home, "machines", "container", "machines"))
				unfinished, _ := filepath.Glob(filepath.Join(u.Dir, "cache", "build"))
				if sandboxes := u.Sandboxes(); len(sandboxes) != 1 || len(machines) != 1 || len(unfinished) != 0 {
					return fmt.Errorf("there are %v, %v and %v", sandboxes, machines, unfinished)
				}
				return nil
			})
		}},
		rig.Step{Name: "old builds leave the cache", Run: func(t *testing.T) {
			dir, first := u.Sandboxes()["killed"].Project, built("killed")
			for i := range 4 {
				u.Write(filepath.Join(dir, "edited"), fmt.Sprint(i))
				u.Run("up", dir, "--name", fmt.Sprint("edit", i))
			}
			rig.Equal(t, "the builds", strings.Count(u.Run("image", "ls"), dir), 3)
			u.Run("stop", "killed")
			u.Run("resume", "killed")
			rig.Equal(t, "the image of the first sandbox", built("killed"), first)
		}},
	)
}
