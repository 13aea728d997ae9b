//go:build linux && long

package image_test

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"cohort/vm"
	"cohort/vm/image"
	it "cohort/vm/image/imagetest"
	"cohort/vm/qemu"
	"cohort/vm/vmtest"
)

// asOfficial gives the minimal Debian in $1 the official image's form of apt sources.
const asOfficial = `cd "$1"/etc/apt && mkdir -p sources.list.d &&
awk '{ print "Types: deb\nURIs: " $(NF-2) "\nSuites: " $(NF-1) "\nComponents: " $NF "\n" }' sources.list >sources.list.d/debian.sources`

var size = vm.Resources{CPUs: 1, MemoryBytes: 1 << 30, DiskBytes: 1 << 30}

// officialCache takes the tools and the kernel from Debian's real archive. A
// minimal Debian on the loopback stands in for the official image.
func officialCache(t *testing.T, arch string, options ...string) (*image.Cache, image.Image) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(http.DefaultClient.CloseIdleConnections) // to the archive, which would count as leaks
	var log bytes.Buffer
	bootstrap := exec.Command("mmdebstrap", append(options, "--architectures="+arch, "--format=tar", "--dpkgopt=force-unsafe-io",
		"--skip=check/signed-by", `--aptopt=Acquire::Check-Date "false"`, "--extract-hook="+asOfficial, "trixie", "-")...)
	bootstrap.Stderr = &log
	root, err := bootstrap.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &log)
	}
	base := it.Image(t, v1.Config{}, root, it.Tar(t, it.File(image.NPMDefinitions, "new Definition('registry', { default: 'https://npm.test/',")))
	config, err := base.ConfigFile()
	check(err)
	config.Architecture = arch
	base, err = mutate.ConfigFile(base, config)
	check(err)
	cache := image.OfficialCache(t, it.NewRegistry(t, false).Push("node", base), arch)
	path := os.Getenv("PATH")
	t.Setenv("PATH", "") // A Mac has none of this host's tools.
	img, err := cache.Default(t.Context(), func(vm.Step) {})
	check(err)
	t.Setenv("PATH", path)
	return cache, img
}

func TestLongOfficialRecipeBoots(t *testing.T) {
	options := vmtest.Options(t)
	usual, err := options.Images.Default(t.Context(), func(vm.Step) {})
	cache, img := officialCache(t, runtime.GOARCH, "--variant=apt")
	if err != nil || img.Registries.Pip != usual.Registries.Pip {
		t.Errorf("pip's registry differs from what pip says: %v", err)
	}
	options.Images = cache
	got := vmtest.Boot(t, qemu.New(options), size).Shell(`setpriv --reuid dev --regid dev --init-groups sh -c 'echo $(id -un) $(sudo id -un)'
		for tool in 'git --version' 'git lfs version' 'git config filter.lfs.process' 'curl --version' 'ssh -V' 'vim --version' 'less --version' ps 'python -m pip --version'; do
			$tool >/dev/null 2>&1 || echo no $tool
		done
		ip link add bridge0 type bridge && echo bridged`)
	if got != "dev root\nbridged" {
		t.Errorf("got %q", got)
	}
}

// The image is made as on a Mac, and QEMU gets a Mac's command line but for the hypervisor.
func TestLongARM64Boots(t *testing.T) {
	options := vmtest.Options(t)
	options.Images, _ = officialCache(t, "arm64", "--variant=extract", "--include=base-files,coreutils,dash,debian-archive-keyring")
	t.Setenv("GOARCH", "arm64")
	var err error
	if options.Guest, err = vmtest.BuildGuest(t.TempDir()); err != nil {
		t.Fatal(err)
	}
	// The test's gateway answers each connection with its host and port.
	backend := qemu.NewFor("darwin/arm64", options)
	s, copied := vmtest.Boot(t, backend, size).Fork()
	if report := backend.LastSelfTest(t.Context()); len(report.Steps) == 0 || !report.Passed() || !copied.HasMemory {
		t.Errorf("the fork is %+v, after %+v", copied, report)
	}
	got := s.Shell(`uname -m
		ip link add bridge0 type bridge && echo bridged
		python -c 'import socket; print(socket.create_connection(("example.com", 443)).makefile().readline().strip())'`)
	if got != "aarch64\nbridged\nexample.com:443" {
		t.Errorf("got %q", got)
	}
}
