//go:build linux

package enclosed

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/problem"
)

// A runtime is what a pod's RuntimeClass must turn out to be.
type runtime struct {
	name, title string
	tier        vm.Tier
	gVisor      bool
	encloses    func() bool
}

var (
	gVisor = runtime{name: "gvisor", title: "gVisor", tier: vm.TierUserspace, gVisor: true, encloses: onGVisor}
	kata   = runtime{name: "kata", title: "Kata", tier: vm.TierVM, encloses: inKata}
)

// check refuses a pod in which a sandbox would have less of a wall than its tier says.
func (r runtime) check() error {
	if !r.encloses() {
		return problem.New("the pod does not run on %s, whatever its RuntimeClass is called, so it may share its node's kernel", r.title).
			Hint("Ask the cluster's administrator for a RuntimeClass whose handler is %s, or choose another back end", r.title)
	}
	if os.Geteuid() == 0 {
		return problem.New("the pod runs as root, so the sandbox's root would own its kernel's settings").Hint("Give the pod a `runAsUser` other than 0")
	}
	return nil
}

// onGVisor asks the kernel for its log. Unlike a file in /proc, no mount can stand in for that.
func onGVisor() bool {
	const readAll = 3
	log := make([]byte, 4096)
	n, err := unix.Klogctl(readAll, log)
	first, _, _ := bytes.Cut(log[:max(n, 0)], []byte("\n"))
	return err == nil && bytes.HasSuffix(first, []byte("] Starting gVisor..."))
}

func inKata() bool {
	// What cannot be read has no sign.
	commandLine, _ := os.ReadFile("/proc/cmdline")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return hasKataSigns(string(commandLine), string(mounts))
}

// hasKataSigns looks at how the pod got its /etc/hosts. Kata shares that file with its VM, or has its agent
// copy it there. The kernel's command line alone would also pass a plain pod on a node that is itself in Kata.
func hasKataSigns(commandLine, mounts string) bool {
	bootedByKata := slices.Contains(strings.Fields(commandLine), "systemd.unit=kata-containers.target")
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 2 || mount[4] != "/etc/hosts" {
			continue
		}
		from, kind, source := mount[3], system[0], system[1]
		// A submount of the shared folder does not show its tag.
		return source == "kataShared" || kind == "virtiofs" && bootedByKata || strings.HasPrefix(from, "/kata-containers/shared/containers/")
	}
	return false
}
