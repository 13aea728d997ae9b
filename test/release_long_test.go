//go:build long

package test

import (
	"debug/buildinfo"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cohort/test/rig"
)

// inShell runs a script on the host, in the user's home.
func inShell(u *rig.User, script string) string {
	u.T.Helper()
	out, err := u.Command("bash", "-ec", script).CombinedOutput()
	if err != nil {
		u.T.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func expectPlatform(t *testing.T, program, want string) {
	t.Helper()
	info, err := buildinfo.ReadFile(program)
	rig.Must(t, err)
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	rig.Equal(t, program, settings["GOOS"]+"-"+settings["GOARCH"]+", cgo "+settings["CGO_ENABLED"], want+", cgo 0")
}

func TestLongDist(t *testing.T) {
	u := rig.NewUser(t)
	rig.Make(t, "dist", "DIST="+u.Dir, "NO_POD=1")
	rig.Equal(t, "files with a right checksum", strings.Count(inShell(u, "sha256sum -c SHA256SUMS"), ": OK"), 5)
	for _, platform := range []string{"linux-amd64", "linux-arm64", "darwin-arm64"} {
		inShell(u, "mkdir "+platform+"; tar -xzf cohort-*-"+platform+".tar.gz --strip-components=1 -C "+platform)
		expectPlatform(t, filepath.Join(u.Dir, platform, "bin", "cohort"), platform)
		arch, isLinux := strings.CutPrefix(platform, "linux-")
		if !isLinux {
			expectPlatform(t, filepath.Join(u.Dir, platform, "bin", "cohort-guest"), "linux-arm64")
			continue
		}
		rig.Equal(t, "the package's architecture", inShell(u, "dpkg-deb -f cohort_*_"+arch+".deb Architecture"), arch+"\n")
		inShell(u, "dpkg-deb -x cohort_*_"+arch+".deb deb-"+arch+"; tar -xzf cohort-*-darwin-arm64.tar.gz")
		for _, program := range []string{"cohort", "cohort-guest"} {
			expectPlatform(t, filepath.Join(u.Dir, platform, "bin", program), platform)
			inShell(u, "for copy in deb-"+arch+"/usr/bin cohort-*-darwin-arm64/lib/cohort/"+platform+"; do cmp "+platform+"/bin/"+program+" $copy/"+program+"; done")
		}
	}
	usr := "deb-" + runtime.GOARCH + "/usr"
	release := strings.TrimSpace(inShell(u, "dpkg-deb -f cohort_*_amd64.deb Version"))
	rig.Contains(t, inShell(u, usr+"/bin/cohort version"), "cohort version "+release+" linux/"+runtime.GOARCH)
	rig.Contains(t, inShell(u, "zcat "+usr+"/share/man/man1/cohort-egress-allow.1.gz"), "--for")
}

func TestLongDistWritesThePodsImage(t *testing.T) {
	u := rig.NewUser(t)
	// It refuses the download of Firecracker, which the image can do without.
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	rig.Make(t, "dist", "DIST="+u.Dir, "NO_DEB=1", "PLATFORMS=linux-"+runtime.GOARCH, "HTTPS_PROXY="+proxy.URL)
	rig.Contains(t, inShell(u, "sha256sum -c SHA256SUMS"), "-pod-linux-"+runtime.GOARCH+".tar: OK")
	rig.Contains(t, inShell(u, "grep -a -m1 -o 'has_default[^,]*' cohort-*-pod-*.tar"), "true")
}

// A Mac has bsdtar and shasum, and neither dpkg-deb nor GNU's tar and sha256sum.
func TestLongDistWithAMacsTools(t *testing.T) {
	u := rig.NewUser(t)
	tools := onlyTools(t, "go", "git", "bsdtar", "shasum", "mkdir", "dirname", "mktemp", "rm", "install", "find", "date", "touch", "sort", "gzip", "cat", "cp")
	inShell(u, "mv "+tools+"/bsdtar "+tools+"/tar")
	target := []string{"dist", "NO_DEB=1", "NO_POD=1", "PLATFORMS=linux-" + runtime.GOARCH}
	rig.Make(t, append(target, "DIST="+u.Dir+"/mac", "PATH="+tools)...)
	rig.Make(t, append(target, "DIST="+u.Dir+"/gnu")...)
	const list = "; sha256sum -c SHA256SUMS; tar --full-time -tvzf *.tar.gz"
	rig.Equal(t, "the archive", inShell(u, "cd mac"+list), inShell(u, "cd gnu"+list))
}

func TestLongMakeInstall(t *testing.T) {
	u := rig.NewUser(t)
	where := []string{"DESTDIR=" + u.Dir + "/a stage", "PREFIX=/opt/cohort"}
	rig.Make(t, append(where, "install")...)
	const prefix = "'a stage'/opt/cohort"
	rig.Contains(t, inShell(u, prefix+"/bin/cohort doctor"), "works: T4")
	rig.Contains(t, inShell(u, ". "+prefix+"/share/bash-completion/completions/cohort; complete -p cohort"), "__start_cohort")
	rig.Contains(t, inShell(u, "cat "+prefix+"/share/man/man1/cohort-up.1"), "--host")

	rig.Make(t, append(where, "uninstall")...)
	rig.Must(t, filepath.WalkDir(u.Dir+"/a stage", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			t.Errorf("%s is left", path)
		}
		return err
	}))
}
