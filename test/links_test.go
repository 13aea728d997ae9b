package test

import (
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

// watchOneChange prints the name in the first event that inotify has for a new link.
const watchOneChange = `python3 -c '
import ctypes, os
libc, IN_CREATE = ctypes.CDLL(None), 0x100
events = libc.inotify_init()
assert libc.inotify_add_watch(events, b"/workspace", IN_CREATE) > 0
os.link(os.path.expanduser("~/stored"), "linked")
print(os.read(events, 4096)[16:].rstrip(b"\0").decode())'`

func TestALinkFromTheHomeFolderIsAChangeLikeAnyOther(t *testing.T) {
	t.Parallel()
	for _, backend := range append([]string{"qemu"}, nativeTiers...) {
		t.Run(backend, func(t *testing.T) {
			d := newDeveloper(t, backend, "a", "0\n")
			rig.Equal(t, "the changes at first", d.changed("app"), "[]")
			rig.Equal(t, "the event", d.Sh("app", "echo stored >~/stored; "+watchOneChange), "linked")
			rig.Contains(t, d.Run("diff", "app"), "+stored")
			d.Sh("app", "echo edited >>linked")
			rig.Contains(t, d.Run("diff", "app"), "+edited")
		})
	}
}

func TestAnImagesOwnWorkspaceStaysHidden(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.OwnCache()
	project := u.Project("app", "cohort.toml", "[sandbox]\nimage = '../image.tar'\n")
	it.Save(t, filepath.Join(u.Dir, "image.tar"), it.Image(t, v1.Config{}, it.Tar(t, append(it.Busybox(t), it.File("workspace/baked", ""))...)))
	for _, backend := range []string{"qemu", "container", "gvisor"} {
		u.Run("up", project, "--yes", "--name", backend, "--backend", backend)
		u.Run("fork", backend, backend+"-twin")
		for _, name := range []string{backend, backend + "-twin"} {
			rig.Equal(t, "the files of "+name, u.Run("exec", name, "--", "ls"), "cohort.toml")
		}
	}
}

func TestGitLFSWorksOutOfTheBox(t *testing.T) {
	t.Parallel()
	d := newDeveloper(t, "container", "a", "0\n")
	rig.Contains(t, d.Sh("app", `git lfs track '*.bin'; echo large >data.bin; git add data.bin; git show :data.bin
		rm data.bin; git checkout data.bin; cat data.bin`), "oid sha256:", "size 6\nlarge")
}
