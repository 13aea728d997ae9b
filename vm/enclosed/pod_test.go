//go:build linux

package enclosed

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"cohort/vm"
	"cohort/vm/vmtest"
)

const (
	// stepEnv tells this program that it is in a pod, and which step of its test to take.
	stepEnv  = "COHORT_TEST_STEP"
	imageEnv = "COHORT_TEST_IMAGE"
	// runscEnv names a later runsc to test on, which gets the pod's interface.
	runscEnv   = "COHORT_TEST_RUNSC"
	podUser    = 1000
	podAddress = "192.0.2.1"
)

// A step is one process in a pod, as each `cohort host serve` is.
type step func(*testing.T, backend)

// A pod passes Pod Security's `restricted` level, unless it is root. Its network leads nowhere.
type pod struct {
	// claim names what it has at /disk, and source what it may read at /source.
	claim, source string
	// imageless means that its cache is empty.
	imageless bool
	// fullImage means the default one, in place of a small one.
	fullImage bool
	// runtime is the command that runs it, by default a runsc with mount namespaces.
	runtime []string
	// hostNetwork means that runsc uses the sockets of the pod's network namespace, in place of a stack of its own.
	hostNetwork bool
	// masked hides parts of /proc and /sys as Kubernetes does. Every pod on runsc has that.
	masked bool
	// root gives it the user and the capabilities of a pod on Kata.
	root  bool
	steps []step
	// after looks at its claim from the node, once it has ended.
	after func(t *testing.T, claim string)
}

// inOwnNetwork starts a command with podAddress on an interface, and keeps its mounts from the host.
var inOwnNetwork = []string{"unshare", "--net", "--mount", "sh", "-ec", `PATH=$PATH:/usr/sbin:/sbin; ip link add eth0 type veth peer name other
	ip address add ` + podAddress + `/24 dev eth0; for name in lo eth0 other; do ip link set $name up; done; exec "$@"`, "sh"}

func inPod(t *testing.T, steps ...step) { inPods(t, pod{steps: steps}) }

// inPods runs one pod after another. In each, this test runs again for every step.
func inPods(t *testing.T, pods ...pod) {
	var i, j int
	if _, err := fmt.Sscanf(os.Getenv(stepEnv), "%d.%d", &i, &j); err == nil {
		pods[i].steps[j](t, openBackend())
		return
	}
	t.Parallel()
	dir := t.TempDir()
	t.Cleanup(func() { execute(t, asRoot("rm", "-rf", dir+"/claims")...) })
	for i, p := range pods {
		var script []string
		for j := range p.steps {
			script = append(script, fmt.Sprintf("%s=%d.%d /cohort/test -test.v -test.timeout=20m -test.run='^%s$'", stepEnv, i, j, t.Name()))
		}
		if p.runtime == nil {
			p.runtime, p.masked = p.runsc(t), true
		}
		bundle := t.TempDir()
		// The shell stays, to reap orphans.
		config, err := json.Marshal(p.spec(t, dir, bundle, strings.Join(script, " && ")+" && true"))
		must(t, err)
		must(t, os.WriteFile(bundle+"/config.json", config, 0o644))
		out := execute(t, asRoot(slices.Concat(inOwnNetwork, p.runtime, []string{"--root", bundle + "/state", "run", "--bundle", bundle, "cohort-test-" + string(vm.NewID())})...)...)
		if t.Log(out); strings.Count(out, "--- PASS: "+t.Name()+" ") != len(p.steps) {
			t.Fatal("not every step has passed")
		}
		if p.after != nil {
			p.after(t, filepath.Join(dir, "claims", "claim-"+p.claim))
		}
	}
}

func (p pod) runsc(t *testing.T) []string {
	program, network := os.Getenv(runscEnv), "sandbox"
	if program == "" {
		cache, err := vmtest.CacheDir()
		must(t, err)
		out, err := exec.Command("podtest/runsc.sh", filepath.Join(cache, "runsc")).Output()
		must(t, err)
		// On a recent Linux, Debian's takes every network namespace for the host's, and refuses its interfaces.
		program, network = strings.TrimSpace(string(out)), "none"
	}
	if p.hostNetwork {
		network = "host"
	}
	return []string{program, "--ignore-cgroups", "--network=" + network}
}

// asRoot gives an ordinary user the ids that a container runtime needs.
func asRoot(command ...string) []string {
	if os.Geteuid() == 0 {
		return command
	}
	return append([]string{"unshare", "--map-root-user", "--map-auto", "--"}, command...)
}

func execute(t *testing.T, command ...string) string {
	t.Helper()
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command[0], err, out)
	}
	return string(out)
}

func (p pod) spec(t *testing.T, dir, bundle, script string) specs.Spec {
	files := podFiles(t)
	claim := func(name string) string {
		path := filepath.Join(dir, "claims", "claim-"+name)
		execute(t, asRoot("install", "-d", "-m", "2775", "-o", fmt.Sprint(podUser), "-g", fmt.Sprint(podUser), path)...) // as fsGroup leaves it
		return path
	}
	bind := func(source, at, access string) specs.Mount {
		return specs.Mount{Type: "bind", Source: source, Destination: at, Options: []string{"rbind", access}}
	}
	mounts := []specs.Mount{
		{Type: "proc", Source: "proc", Destination: "/proc"},
		{Type: "sysfs", Source: "sysfs", Destination: "/sys", Options: []string{"ro"}},
		{Type: "tmpfs", Source: "tmpfs", Destination: "/dev", Options: []string{"mode=755"}},
		{Type: "tmpfs", Source: "tmpfs", Destination: "/tmp"},
		bind("/usr", "/usr", "ro"), bind(files.programs, "/cohort", "ro"), bind(claim(p.claim), "/disk", "rw"),
	}
	if p.source != "" {
		mounts = append(mounts, bind(claim(p.source), "/source", "ro"))
	}
	if !p.imageless {
		mounts = append(mounts, bind(files.images, "/cache/images", "ro"))
	}
	root := filepath.Join(bundle, "root")
	must(t, os.MkdirAll(root+"/etc", 0o755))
	must(t, os.WriteFile(root+"/etc/resolv.conf", []byte("# "+podSecret+"\n"), 0o644))
	for _, name := range []string{"bin", "lib", "lib64"} {
		must(t, os.Symlink("usr/"+name, filepath.Join(root, name)))
	}
	ref := files.small
	if p.fullImage {
		ref = files.full
	}
	linux := &specs.Linux{Namespaces: []specs.LinuxNamespace{
		{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
		{Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"},
	}}
	if p.masked {
		linux.MaskedPaths = []string{"/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"}
		linux.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	user, capabilities := specs.User{UID: podUser, GID: podUser}, &specs.LinuxCapabilities{}
	if p.root {
		given := []string{"CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID"}
		user = specs.User{AdditionalGids: []uint32{0, podUser}}
		capabilities = &specs.LinuxCapabilities{Bounding: given, Permitted: given, Effective: given, Inheritable: given}
	}
	return specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: root, Readonly: true}, Mounts: mounts,
		Process: &specs.Process{
			Args: []string{"/bin/sh", "-c", script}, Cwd: "/", Env: []string{"PATH=/usr/bin", imageEnv + "=" + ref},
			User: user, NoNewPrivileges: !p.root, Capabilities: capabilities,
		},
		Linux: linux,
	}
}
