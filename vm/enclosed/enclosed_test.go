//go:build linux

package enclosed

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/statedir"
	"cohort/vm/vmtest"
)

var (
	small = vm.Spec{Resources: vmtest.Small}
	runc  = []string{"runc", "--rootless=true"}
)

func TestSuite(t *testing.T) {
	inPod(t, func(t *testing.T, _ backend) { vmtest.RunInPod(t, func() vm.Backend { return openBackend() }) })
}

// Kata cannot be run here. Its guest is Linux, and its /proc is masked, as in this pod of runc's.
func TestSuiteOnLinux(t *testing.T) {
	inPods(t, pod{runtime: runc, masked: true, root: true, steps: []step{
		asOnKata(true, func(t *testing.T, _ backend) {
			vmtest.RunInPod(t, func() vm.Backend { return openBackend().onLinux() })
		}),
		asOnKata(false, testWalls),
	}})
}

func TestAMachineOutlivesItsServerAndItsFilesThePod(t *testing.T) {
	inPods(t, pod{steps: []step{
		func(t *testing.T, b backend) {
			must(t, b.Create(t.Context(), "one", small, ignore))
			s, _ := vmtest.Adopt(t, b, "one")
			s.Expect("ls -A /workspace; stat -c '%h %a' /data/two; mkdir new; stat -c %a new", "2 755\n755")
			s.Shell("echo kept >/bin/installed; echo running >/run/state; touch /tmp/passing")
			if len(s.Warnings()) > 0 {
				t.Errorf("it warns %q", s.Warnings())
			}
		},
		func(t *testing.T, b backend) {
			s, _ := vmtest.Adopt(t, b, "one")
			s.Expect("cat /run/state", "running")
		},
	}}, pod{imageless: true, steps: []step{func(t *testing.T, b backend) {
		s, ran := vmtest.Adopt(t, b, "one")
		if ran {
			t.Error("a machine of the last pod was taken to run")
		}
		s.Expect("cat /bin/installed; ls -A /tmp; test ! -e /run/state", "kept")
		s.Remove()
		if left := append(hostfs.Children("/disk/state/machines"), hostfs.Children(os.TempDir())...); len(left) > 0 {
			t.Errorf("it has left %q", left)
		}
	}}})
}

func TestAPlainKernelIsRefused(t *testing.T) {
	inPods(t, pod{runtime: runc, steps: []step{func(t *testing.T, b backend) {
		must(t, openBackend().onLinux().Create(t.Context(), "one", small, ignore))
		for _, open := range []func(statedir.Options) *Backend{NewGVisor, NewKata} {
			b := open(b.options)
			_, probeErr := b.Probe(t.Context())
			_, startErr := b.Start(t.Context(), "one", small, ignore)
			for _, err := range []error{probeErr, startErr, b.Create(t.Context(), "two", small, ignore)} {
				expectError(t, err, "the pod does not run on "+b.runtime.title)
			}
			if _, err := b.Adopt(t.Context(), "one"); !errors.Is(err, vm.ErrStopped) {
				t.Errorf("Adopt: %v", err)
			}
		}
	}}})
}

func TestAPodThatCannotHoldASandboxSaysWhy(t *testing.T) {
	refusal := func(why string) []step {
		return []step{func(t *testing.T, b backend) {
			_, err := b.Probe(t.Context())
			expectError(t, err, why)
		}}
	}
	// There a new network has no stack at all.
	pods := []pod{{hostNetwork: true, steps: refusal("--network=host")}}
	if version, _ := exec.Command("runsc", "--version").Output(); os.Getenv(stepEnv) != "" || strings.Contains(string(version), "~2022") {
		pods = append(pods, pod{runtime: []string{"runsc", "--ignore-cgroups", "--network=none"}, steps: refusal("gVisor of July 2024 or later")})
	}
	inPods(t, pods...)
}

func TestKataSigns(t *testing.T) {
	const kata, node = "quiet systemd.unit=kata-containers.target panic=1", "BOOT_IMAGE=/vmlinuz ro"
	for _, c := range []struct {
		name, commandLine, mounts string
		want                      bool
	}{
		{"shared", node, "75 60 0:30 /id-hosts /etc/hosts rw,relatime - virtiofs kataShared rw", true},
		{"a submount", kata, "75 60 0:41 /hosts /etc/hosts rw,relatime - virtiofs none rw", true},
		{"copied", node, "75 60 0:22 /kata-containers/shared/containers/id-hosts /etc/hosts rw - tmpfs tmpfs rw", true},
		{"a plain pod", node, "75 60 8:1 /var/lib/kubelet/pods/id/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw", false},
		{"a node on virtiofs", node, "75 60 0:30 /var/lib/kubelet/pods/id/etc-hosts /etc/hosts rw - virtiofs root rw", false},
		{"a node in Kata", kata, "74 60 0:30 /data /disk rw - virtiofs kataShared rw\n75 60 8:1 /pods/id/etc-hosts /etc/hosts rw - ext4 /dev/vdb rw", false},
		{"nothing", kata, "", false},
	} {
		if got := hasKataSigns(c.commandLine, c.mounts); got != c.want {
			t.Errorf("%s: %v", c.name, got)
		}
	}
}
