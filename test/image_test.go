package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

// smallSystem is like Alpine: busybox, no bash and no user 1000.
func smallSystem(t testing.TB, version string) v1.Image {
	busybox := it.Busybox(t)
	chown := it.File("opt/tools/chown", busybox[0].Text)
	chown.PAXRecords = map[string]string{it.Capability: it.CapChown}
	return it.Image(t, v1.Config{User: "app", Env: []string{"PATH=/opt/tools:/bin", "GREETING=from the image"}},
		it.Tar(t, append(busybox,
			it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:321:321::/home/app:/sbin/nologin\n"), it.File("etc/profile", "PATH=/bin\nfor f in /etc/profile.d/*.sh; do . $f; done\n"),
			it.File("data/deleted", ""), it.File("data/one", version), it.File("emptied/old", ""))...),
		it.Tar(t, chown, it.File("data/.wh.deleted", ""), it.Link("data/two", "data/one"), it.File("emptied/.wh..wh..opq", "")))
}

func TestImagesFromARegistry(t *testing.T) {
	t.Parallel()
	u, registry := rig.NewUser(t), it.NewRegistry(t, true)
	u.OwnCache()
	u.Env = append(u.Env, "DOCKER_CONFIG="+registry.Dir)
	ref := registry.Push("small:stable", smallSystem(t, "first"))
	project := u.Project("app", "notes", "mine", "cohort.toml", fmt.Sprintf(
		"setup = ['echo $GREETING $PATH >~/setup']\nstart = ['id -un >/tmp/start']\n[sandbox]\nimage = %q\n", ref))
	sh := func(sandbox, script string) string { return u.Run("exec", sandbox, "--", "sh", "-ec", script) }
	check := func(t *testing.T, sandbox string) {
		rig.Equal(t, "the user", sh(sandbox, `echo $(id -u) $USER $HOME $GREETING $(stat -c %u . notes)`), "321 app /home/app from the image 321 321")
		rig.Equal(t, "setup and start", sh(sandbox, `echo $(cat ~/setup /tmp/start)`), "from the image /opt/tools:/bin app")
		rig.Equal(t, "the layers", sh(sandbox, `echo $(find /data /emptied -type f | sort) $(stat -c %h /data/two) $(cat /data/two)`), "/data/one /data/two 2 first")
		rig.Equal(t, "a capability", sh(sandbox, `touch /tmp/a; /bin/chown 5 /tmp/a || echo refused; /opt/tools/chown 7 /tmp/a; stat -c %u /tmp/a`), "refused\n7")
		rig.Contains(t, sh(sandbox, `wget -O- http://denied.test 2>&1 || true`), "403")
	}
	type listed struct {
		Name    string
		Current bool
	}
	list := func(args ...string) (images []listed) {
		u.JSON(&images, append([]string{"image"}, args...)...)
		return images
	}
	u.Steps(
		rig.Step{Name: "a VM honours the image", Run: func(t *testing.T) {
			u.Run("up", project, "--yes")
			check(t, "app")
		}},
		rig.Step{Name: "the kernel loads a module on demand", Run: func(t *testing.T) {
			rig.Equal(t, "tun", sh("app", `grep -c ^tun /proc/modules || true; : </dev/net/tun; grep -c ^tun /proc/modules`), "0\n1")
		}},
		rig.Step{Name: "so does a container", Run: func(t *testing.T) {
			u.Run("up", project, "--yes", "--name", "contained", "--backend", "container")
			check(t, "contained")
		}},
		rig.Step{Name: "pull and prune change only new sandboxes", Run: func(t *testing.T) {
			registry.Push("small:stable", smallSystem(t, "second"))
			rig.Equal(t, "pulled", list("pull", ref), []listed{{ref, true}})
			rig.Equal(t, "listed", list("ls"), []listed{{ref, true}, {ref, false}, {"debian", true}})
			rig.Equal(t, "a new sandbox", u.Run("run", project, "--backend", "container", "--", "cat", "/data/one"), "second")
			rig.Equal(t, "pruned", list("prune"), []listed{{ref, false}})
			rig.Contains(t, u.Try("image", "prune", "nothing").Stderr, `no image "nothing"`)
			rig.Equal(t, "pruned", list("prune", "--all"), []listed{{ref, true}, {"debian", true}})
			registry.Stop()
			for _, sandbox := range []string{"app", "contained"} {
				u.Run("stop", sandbox)
				u.Run("resume", sandbox)
				rig.Equal(t, sandbox, sh(sandbox, "cat /data/one"), "first")
			}
		}},
		rig.Step{Name: "packages need a package manager", Run: func(t *testing.T) {
			u.Write(filepath.Join(project, "cohort.toml"), "[sandbox]\npackages = ['jq']\n")
			u.OwnCache() // apt's preset asks the default image
			u.Run("stop", "contained")
			u.Run("trust", project, "--yes")
			rig.Contains(t, u.Try("resume", "contained").Stderr, "no apt-get, apk or dnf")
		}},
	)
}

func TestASavedImageWithoutAShellBoots(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.OwnCache()
	program, err := os.ReadFile("/bin/busybox")
	rig.Must(t, err)
	project := u.Project("bare", "cohort.toml", "setup = ['true']\n[sandbox]\nimage = '../bare.tar'\n")
	it.Save(t, filepath.Join(u.Dir, "bare.tar"), it.Image(t, v1.Config{}, it.Tar(t, it.File("id", string(program)))))
	rig.Contains(t, u.Try("up", project, "--yes").Stderr, "the image has no shell")
	rig.Equal(t, "the user", u.Run("exec", "bare", "--", "/id", "-un"), "root")
}
