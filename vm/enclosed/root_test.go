//go:build linux

package enclosed

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
)

// asOnKata is a step of a pod that starts as root. It runs as the pod's user, with Linux in Kata's place.
func asOnKata(first bool, then step) step {
	return func(t *testing.T, b backend) {
		b = b.onLinux()
		must(t, b.runtime.leaveRoot(podUser, first))
		expectNoRights(t)
		if _, err := os.Stat(wholeProc); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("the way to the whole /proc: %v", err)
		}
		then(t, b)
	}
}

func expectNoRights(t *testing.T) {
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	const none = "0000000000000000"
	words := strings.Join(strings.Fields(string(status)), " ")
	for _, want := range []string{
		"Uid: 1000 1000 1000 1000 Gid: 1000 1000 1000 1000 ", "Groups: 1000 N", "NoNewPrivs: 1",
		"CapInh: " + none, "CapPrm: " + none, "CapEff: " + none, "CapAmb: " + none,
	} {
		if !strings.Contains(words, want) {
			t.Errorf("want %q in: %s", want, words)
		}
	}
}

func TestRootMountsNothingOutsideKata(t *testing.T) {
	inPods(t, pod{runtime: runc, masked: true, root: true, steps: []step{func(t *testing.T, b backend) {
		must(t, LeaveRoot(podUser, true))
		expectNoRights(t)
		_, err := b.onLinux().Probe(t.Context())
		expectError(t, err, "must start as root")
	}}})
}
