package test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/vmm"
)

// Without KVM there is nothing to mend, and the label says the rest. test/nested runs this with KVM.
func TestAutoSaysWhyItSettles(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	flawed := u.Project("bin", "firecracker", "#!/bin/sh\necho Firecracker v1.16.0\n", "jailer", "")
	for _, name := range []string{"firecracker", "jailer"} {
		rig.Must(t, os.Chmod(filepath.Join(flawed, name), 0o755))
	}
	u.Env = append(u.Env, "PATH="+flawed+":"+os.Getenv("PATH"))
	result := u.Try("up", u.Project("app", "cohort.toml", "[sandbox]\nmemory = \"256MiB\"\n"), "--yes")
	rig.Equal(t, "status", result.Status, 0)
	rig.Equal(t, "back end", u.Sandboxes()["app"].Backend, "qemu")
	if vmm.CheckKVM() == nil {
		rig.Contains(t, result.Stderr, "New sandboxes get qemu (T4)", "version 1.16.0", "Install Firecracker")
	} else if !errors.Is(vmm.CheckKVM(), vm.ErrNotReady) && strings.Contains(result.Stderr, "firecracker") {
		t.Errorf("warned of what cannot be mended:\n%s", result.Stderr)
	}
}
