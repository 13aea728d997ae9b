//go:build long && linux

package podimage

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"cohort/vm"
)

// TestLongRealRoot builds Debian's part for each architecture, and reads the file as other tools would.
func TestLongRealRoot(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		t.Run(arch, func(t *testing.T) {
			root := unpack(t, arch)
			qemu := "/usr/bin/" + qemus[arch].program
			for _, program := range []string{qemu, "/bin/sh", "/usr/sbin/mke2fs"} {
				expectLibraries(t, root, program, machine)
			}
			if out, err := exec.Command("find", root, "-perm", "/6000", "-o", "-name", "resolv.conf", "-o", "-name", "apt.conf*").Output(); len(out) > 0 || err != nil {
				t.Errorf("it has %s: %v", out, err)
			}
			if arch != runtime.GOARCH || os.Geteuid() != 0 {
				return
			}
			cmd := exec.Command("/bin/sh", "-ec", qemu+" -version; truncate -s 8M $HOME/disk; mke2fs -q -t ext4 $HOME/disk; : >"+Cache+"/lock; id -un")
			cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/usr/sbin", "HOME=" + home}
			cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: UserID, Gid: UserID}}
			if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "\ncohort\n") {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}

// unpack builds an image from an empty cache, and returns a folder with its files.
func unpack(t *testing.T, arch string) string {
	saved, root := t.TempDir(), t.TempDir()
	must(t, os.Chmod(root, 0o755))
	from := Source{Binaries: makeFolder(t, "bin", "cohort", "", "cohort-guest", ""), Arch: arch, CacheDir: t.TempDir()}
	must(t, suppliers{debian: bootstrap, firecracker: noFirecracker}.writeFile(t.Context(), saved+"/pod.tar", from, func(vm.Step) {}))
	must(t, exec.Command("tar", "-xf", saved+"/pod.tar", "-C", saved).Run())
	index, err := layout.ImageIndexFromPath(saved)
	must(t, err)
	list, err := index.IndexManifest()
	must(t, err)
	img, err := index.Image(list.Manifests[0].Digest)
	must(t, err)
	flat := mutate.Extract(img)
	defer flat.Close()
	extract := exec.Command("tar", "-xp", "-C", root)
	extract.Stdin = flat
	must(t, extract.Run())
	return root
}

func expectLibraries(t *testing.T, root, program string, machine elf.Machine) {
	file, err := elf.Open(root + program)
	must(t, err)
	defer file.Close()
	libraries, err := file.ImportedLibraries()
	must(t, err)
	if file.Machine != machine {
		t.Errorf("%s is for %v", program, file.Machine)
	}
	for _, library := range libraries {
		if found, _ := filepath.Glob(root + "/lib/*-linux-gnu/" + library); len(found) == 0 {
			t.Errorf("%s lacks %s", program, library)
		}
	}
}
