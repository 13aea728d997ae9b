package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

// onlyTools returns a folder for PATH that has the named programs of the host, and no other.
func onlyTools(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		path, err := exec.LookPath(name)
		rig.Must(t, err)
		rig.Must(t, os.Symlink(path, filepath.Join(dir, name)))
	}
	return dir
}

func TestMakeRunOnAMacSaysWhatToInstall(t *testing.T) {
	t.Parallel()
	for machine, want := range map[string]string{"arm64": "brew install go git qemu e2fsprogs\n", "x86_64": "brew install go git\n"} {
		tools := onlyTools(t, "find")
		uname := "#!/bin/sh\n[ $1 = -s ] && echo Darwin || echo " + machine
		// Another process writes it, or a test that forks meanwhile would hold it open.
		rig.Must(t, exec.Command("sh", "-c", `printf %s "$1" >"$0"; chmod +x "$0"`, tools+"/uname", uname).Run())
		cmd := exec.Command("make", "-C", "..", "run")
		cmd.Env = []string{"PATH=" + tools}
		out, err := cmd.CombinedOutput()
		if rig.Contains(t, string(out), "Install Homebrew first", want); err == nil {
			t.Error("make went on")
		}
	}
}
