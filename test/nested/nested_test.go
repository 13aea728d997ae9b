//go:build linux && nested

// Package nested runs the back-end suite and cohort itself on real KVM, on a host that
// has none: QEMU emulates AMD's virtualization, so an emulated guest can load kvm_amd.
//
// FIRECRACKER names the binary to test, with its jailer beside it. EARLIER_FIRECRACKER
// may name a 1.15 to upgrade from. NESTED_RUN picks other inner tests, as -run would.
// NESTED_BENCH adds benchmarks, as -bench would.
package nested

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/link"
	"cohort/vm/qemu"
	"cohort/vm/vmtest"
)

// home is where everything goes in the outer guest. It is all one mount, so that
// the inner machines can link to the image.
const home = "/workspace"

const prepare = `
cd ` + home + `
for module in irqbypass kvm kvm-amd; do insmod modules/$module.ko; done
chgrp 1000 /dev/kvm && chmod 660 /dev/kvm
echo $PWD/lib >/etc/ld.so.conf.d/zz-after-the-images-own.conf && ldconfig
install -d -m 1777 tmp`

func TestSuiteOnKVM(t *testing.T) {
	firecracker := os.Getenv("FIRECRACKER")
	if firecracker == "" {
		t.Fatal("FIRECRACKER must name a Firecracker binary: make test-nested FIRECRACKER=path")
	}
	options := vmtest.Options(t)
	img, err := options.Images.Default(t.Context(), func(vm.Step) {})
	must(t, err)
	files := payload{}
	files.addTests(t)
	files.addFirecracker("bin", firecracker)
	var env []string
	if earlier := os.Getenv("EARLIER_FIRECRACKER"); earlier != "" {
		files.addFirecracker("earlier", earlier)
		env = append(env, "EARLIER_FIRECRACKER="+home+"/earlier/firecracker")
	}
	files.addQEMU(t)
	files.addImage(t, img)

	backend := qemu.New(options)
	isolation, err := backend.Probe(t.Context())
	must(t, err)
	if !isolation.Emulated {
		t.Skip("this host has KVM, so `make test` runs the suite on it directly")
	}
	outer := vmtest.Boot(t, backend, vm.Resources{CPUs: 1, MemoryBytes: 4 << 30, DiskBytes: 16 << 30})
	archive, w := io.Pipe()
	go func() { w.CloseWithError(files.writeTar(w)) }()
	must(t, errors.Join(outer.Link.Unpack(t.Context(), home, archive), archive.Close()))
	outer.Shell(prepare)
	keepAwake(t, outer)
	t.Log(outer.Shell("cd " + home + "/bin; uname -r; ./firecracker --version | head -n 1; ./qemu-system-x86_64 -version | head -n 1"))

	for _, inner := range innerRuns {
		t.Run(inner.name, func(t *testing.T) { inner.run(t, outer, env) })
	}
}

// keepAwake sends the outer guest an interrupt each second. While QEMU emulates AMD's
// virtualization it can overlook one from the timer. The CPU then stays halted with
// that one pending, and every inner test with it, until another comes.
func keepAwake(t *testing.T, outer *vmtest.Sandbox) {
	var poking sync.WaitGroup
	t.Cleanup(poking.Wait)
	poking.Go(func() {
		for vm.Sleep(t.Context(), time.Second) == nil {
			// The answer does not matter, and the next call must not wait for it.
			poking.Go(func() { _ = outer.Link.ResizePTY(t.Context(), "none", 1, 1) })
		}
	})
}

// An innerRun is some of one package's tests, in the outer guest.
type innerRun struct {
	name, program, tests string
	root                 bool
	// proof is what they log of the back end. Without KVM they would skip or emulate.
	proof string
}

var innerRuns = []innerRun{
	{"FirecrackerAsUser", "firecracker.test", "TestSuite|TestAnUpgradeKeepsTheWork", false, "firecracker runs at T5"},
	{"FirecrackerAsRoot", "firecracker.test", "TestSuite", true, "firecracker runs at T5"},
	{"CohortPicksFirecracker", "test.test", "TestTimeTravel|TestThrowAwaySandboxes|TestAutoSaysWhyItSettles", false, "firecracker runs at T5"},
	{"QEMUAsUser", "qemu.test", "TestSuite", false, "qemu runs at T4"},
	{"QEMUAsRoot", "qemu.test", "TestSuite", true, "qemu runs at T4"},
}

func (r innerRun) run(t *testing.T, outer *vmtest.Sandbox, env []string) {
	var log bytes.Buffer
	output := io.MultiWriter(&log, t.Output())
	status, err := outer.Link.Exec(t.Context(), link.Command{
		Argv: []string{home + "/bin/" + r.program, "-test.v", "-test.run", cmp.Or(os.Getenv("NESTED_RUN"), r.tests),
			"-test.bench", os.Getenv("NESTED_BENCH"), "-test.benchtime=3x"},
		Env: append([]string{
			"PATH=" + home + "/bin:/usr/bin", "TMPDIR=" + home + "/tmp",
			"COHORT_CACHE=" + home + "/cache", vmtest.BinEnv + "=" + home + "/bin",
		}, env...),
		Root: r.root, Stdout: output, Stderr: output,
	})
	must(t, err)
	if onKVM := strings.Contains(log.String(), r.proof+"\n"); status != 0 || !onKVM {
		t.Errorf("exit status %d, on KVM: %v", status, onKVM)
	}
}

// payload maps paths under home to files of the host.
type payload map[string]string

func (p payload) addFolder(t *testing.T, name, dir string) {
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		p[name+"/"+e.Name()] = filepath.Join(dir, e.Name())
	}
}

func (p payload) addTests(t *testing.T) {
	dir := t.TempDir()
	must(t, vmtest.BuildPrograms(dir))
	t.Setenv("CGO_ENABLED", "0")
	output(t, "go", "test", "-c", "-ldflags=-s -w", "-o", dir, "cohort/vm/qemu", "cohort/vm/firecracker", "cohort/test")
	output(t, "go", "build", "-tags=faults", "-ldflags=-s -w", "-o", dir, "cohort")
	p.addFolder(t, "bin", dir)
}

func (p payload) addFirecracker(to, program string) {
	dir, name := filepath.Split(program)
	p[to+"/firecracker"] = program
	p[to+"/jailer"] = dir + "jailer" + strings.TrimPrefix(name, "firecracker")
}

// addQEMU adds the host's QEMU with its libraries and firmware.
func (p payload) addQEMU(t *testing.T) {
	program, err := exec.LookPath("qemu-system-x86_64")
	must(t, err)
	p["bin/qemu-system-x86_64"] = program
	for _, library := range regexp.MustCompile(`(\S+) => (/\S+)`).FindAllStringSubmatch(output(t, "ldd", program), -1) {
		p["lib/"+filepath.Base(library[1])] = library[2]
	}
	for dir := range strings.Lines(output(t, program, "-L", "help")) {
		for _, name := range []string{"qboot.rom", "pvh.bin", "kvmvapic.bin", "linuxboot_dma.bin"} {
			path := filepath.Join(strings.TrimSpace(dir), name)
			if _, err := os.Stat(path); err == nil {
				p["share/qemu/"+name] = path
			}
		}
	}
}

// addImage adds the image as a cache would hold it, and KVM's modules.
func (p payload) addImage(t *testing.T, img image.Image) {
	p.addFolder(t, "cache/images/"+filepath.Base(img.Dir), img.Dir)
	modules, err := zip.OpenReader(img.Modules)
	must(t, err)
	defer modules.Close()
	dir := t.TempDir()
	for _, name := range []string{"virt/lib/irqbypass.ko", "arch/x86/kvm/kvm.ko", "arch/x86/kvm/kvm-amd.ko"} {
		data, err := fs.ReadFile(modules, "kernel/"+name)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), data, 0o644))
	}
	p.addFolder(t, "modules", dir)
}

func (p payload) writeTar(w io.Writer) error {
	archive := tar.NewWriter(w)
	for name, path := range p {
		if err := addFile(archive, name, path); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addFile(archive *tar.Writer, name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o555}); err != nil {
		return err
	}
	_, err = io.Copy(archive, f)
	return err
}

func output(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", argv, err, out)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
