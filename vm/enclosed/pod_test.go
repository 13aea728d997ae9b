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
	// runscEnv names another runsc to test on.
	runscEnv = "COHORT_TEST_RUNSC"
	podUser  = 1000
)

// A step is one process in a pod, as each `cohort host serve` is.
type step func(*testing.T, backend)

// A pod passes Pod Security's `restricted` level. It has a network with nothing in it but a loopback.
type pod struct {
	// claim names what it has at /disk, and source what it may read at /source.
	claim, source string
	// imageless means that its cache is empty.
	imageless bool
	// fullImage means the default one, in place of a small one.
	fullImage bool
	// runtime is the command that runs it, by default a runsc with mount namespaces.
	runtime []string
	masked  []string
	steps   []step
}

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
		bundle := t.TempDir()
		// The shell stays, to reap orphans.
		config, err := json.Marshal(p.spec(t, dir, bundle, strings.Join(script, " && ")+" && true"))
		must(t, err)
		must(t, os.WriteFile(bundle+"/config.json", config, 0o644))
		if p.runtime == nil {
			p.runtime = runsc(t, "--network=none")
		}
		out := execute(t, asRoot(slices.Concat(p.runtime, []string{"--root", bundle + "/state", "run", "--bundle", bundle, "cohort-test-" + string(vm.NewID())})...)...)
		if t.Log(out); strings.Count(out, "--- PASS: "+t.Name()+" ") != len(p.steps) {
			t.Fatal("not every step has passed")
		}
	}
}

func runsc(t *testing.T, network string) []string {
	program := os.Getenv(runscEnv)
	if program == "" {
		cache, err := vmtest.CacheDir()
		must(t, err)
		out, err := exec.Command("podtest/runsc.sh", filepath.Join(cache, "runsc")).Output()
		must(t, err)
		program = strings.TrimSpace(string(out))
	}
	return []string{program, "--ignore-cgroups", network}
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
	return specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: root, Readonly: true}, Mounts: mounts,
		Process: &specs.Process{
			Args: []string{"/bin/sh", "-c", script}, Cwd: "/", Env: []string{"PATH=/usr/bin", imageEnv + "=" + ref},
			User: specs.User{UID: podUser, GID: podUser}, NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
		},
		Linux: &specs.Linux{MaskedPaths: p.masked, Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
		}},
	}
}
