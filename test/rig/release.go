package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Make runs make at the top of the checkout, from the folder of a package just under it.
func Make(t testing.TB, args ...string) {
	t.Helper()
	if out, err := exec.Command("make", append([]string{"-C", ".."}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("make %q: %v\n%s", args, err, out)
	}
}

// InstallArchive unpacks this platform's release into ~/.local, as the manual says,
// and from then on runs that cohort and no other. Call it before the first command.
func (u *User) InstallArchive() {
	u.T.Helper()
	downloads := filepath.Join(u.Dir, "Downloads")
	Make(u.T, "dist", "DIST="+downloads, "PLATFORMS=linux-"+runtime.GOARCH, "NO_DEB=1", "NO_POD=1")
	u.Script(downloads, "sha256sum -c SHA256SUMS; mkdir -p ~/.local; tar -xzf cohort-*-linux-*.tar.gz -C ~/.local --strip-components=1")
	u.bin = filepath.Join(u.Dir, ".local", "bin")
	u.Env = append(u.Env, "PATH="+u.bin+":"+os.Getenv("PATH"))
}
