//go:build linux

package container

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/jail"
	"cohort/vm/problem"
	"cohort/vm/vmtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(problem.Text(err), part) {
			t.Fatalf("want an error with %q, got: %v", part, err)
		}
	}
}

// install puts a script first on the PATH.
func install(t *testing.T, name, script string) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestSuite(t *testing.T) {
	for _, open := range []func(jail.Options) *jail.Backend{New, NewGVisor} {
		options := vmtest.JailOptions(t)
		t.Run(open(options).Name(), func(t *testing.T) {
			vmtest.Run(t, func() vm.Backend { return open(options) })
		})
	}
}

func TestProbeRunsEachRuntime(t *testing.T) {
	options := vmtest.JailOptions(t)
	must(t, os.MkdirAll(options.Dir+"/machines/trial-2147483647-crashed/disk", 0o700))
	install(t, "crun", "echo this host is not to my taste >&2; exit 1")
	_, err := New(options).Probe(t.Context())
	must(t, err)

	_, err = jail.New(options, driver("container", vm.TierContainer, crun, runtime{name: "absent"})).Probe(t.Context())
	expectError(t, err, "crun does not run here: this host is not to my taste", "Run: sudo apt-get install absent")
	if left, _ := filepath.Glob(options.Dir + "/machines/*"); len(left) > 0 {
		t.Errorf("the probes left %q", left)
	}
}

func TestSudoAndPackages(t *testing.T) {
	s := vmtest.Boot(t, New(vmtest.JailOptions(t)), vmtest.Small)
	got := s.Shell(`mkdir -p p/DEBIAN p/usr/bin; printf '#!/bin/sh\necho hello\n' >p/usr/bin/hello; chmod 755 p/usr/bin/hello
		printf 'Package: hello-test\nVersion: 1\nArchitecture: all\nMaintainer: a <a@example.com>\nDescription: test\n' >p/DEBIAN/control
		dpkg-deb --build p /tmp/hello.deb >/dev/null
		rm -r /var/lib/apt/lists/*_* # which are slow to read
		runuser -u dev -- sudo apt-get install -qq /tmp/hello.deb >/dev/null; hello`)
	if got != "hello" {
		t.Errorf("the package printed %q", got)
	}
}

func TestGVisor(t *testing.T) {
	options := vmtest.JailOptions(t)
	s := vmtest.Boot(t, NewGVisor(options), vmtest.Small)
	if got := s.Shell("dmesg | grep -c 'Starting gVisor'; stat -c %F /; ls /absent 2>&1 | grep -o 'No such.*'"); got != "1\ndirectory\nNo such file or directory" {
		t.Errorf("got %q", got)
	}

	// This guest makes the link's socket itself, so it can put a symlink there.
	decoy := filepath.Join(t.TempDir(), "decoy")
	s.Shell("rm " + linkPath + "/link; ln -s " + decoy + " " + linkPath + "/link")
	conn, err := s.Machine().Dial(t.Context())
	if expectError(t, err, "has replaced"); conn != nil {
		t.Error("the dial followed the symlink")
	}
}

func TestKataIsNeverAnotherRuntime(t *testing.T) {
	options := vmtest.JailOptions(t)
	t.Run("missing", func(t *testing.T) {
		t.Setenv("PATH", t.TempDir())
		_, err := NewKata(options).Probe(t.Context())
		expectError(t, err, "is installed", "install kata-containers")
	})

	t.Run("podman", func(t *testing.T) {
		t.Setenv("PATH", t.TempDir())
		for _, name := range []string{"podman", "kata-runtime", "containerd-shim-kata-v2"} {
			install(t, name, "exit 0")
		}
		_, err := NewKata(options).Probe(t.Context())
		expectError(t, err, "no docker")
	})

	// Here podman plays docker, and runc plays Kata.
	path, err := runc.find()
	must(t, err)
	install(t, "docker", `exec podman "$@"`)
	install(t, "containerd-shim-kata-v2", `exec `+path+` "$@"`)
	path, err = runtime{name: "containerd-shim-kata-v2"}.find()
	must(t, err)
	config := filepath.Join(t.TempDir(), "containers.conf")
	must(t, os.WriteFile(config, []byte("[engine.runtimes]\n'"+kataOnDocker.Runtime+"' = ['"+path+"']\n"), 0o644))
	t.Setenv("CONTAINERS_CONF", config)
	_, err = NewKata(options).Probe(t.Context())
	expectError(t, err, "that runtime is not Kata")
}
