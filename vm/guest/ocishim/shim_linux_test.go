package ocishim

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm/guest/trust"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folderWith(t testing.TB, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(files[i+1]), 0o755))
	}
	return dir
}

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func newSystem(t testing.TB) system {
	return system(folderWith(t, trust.CAFile, "CA\n", trust.Bundle, "PUBLIC\nCA\n", trust.JavaStore, "JKS"))
}

const config = `{"root": {"path": "rootfs"}, "mounts": [{"destination": "/dev", "type": "tmpfs"}],
	"process": {"env": ["JAVA_TOOL_OPTIONS=-Xmx1g", "PIP_CERT=/own"], "rlimits": [{"hard": 18446744073709551615}]}}`

func TestAContainerBorrowsTheCA(t *testing.T) {
	s, dir := newSystem(t), folderWith(t, "config.json", config, "rootfs"+trust.Bundle, "ITS OWN")
	roots := dir + "/rootfs" + trust.Bundle
	before, err := os.Stat(roots)
	must(t, err)
	for _, args := range [][]string{{"--root", "/run/x", "create", "--bundle", dir, "id"}, {"run", "-b=" + dir, "id"}} {
		must(t, s.prepare("", args))
		edited := read(t, dir+"/config.json")
		for want, count := range map[string]int{
			`"SSL_CERT_FILE=` + inside + trust.Bundle + `"`: 1, `"destination":"` + inside + trust.Bundle + `"`: 1,
			inside + trust.JavaStore + ` -Xmx1g"`: 1, "trustStore": 1, `"PIP_CERT=/own"`: 1, "PIP_CERT": 1, "18446744073709551615": 1, CleanUpCommand: 1,
			"PYTHONPATH": 0, // its folder is missing
		} {
			if strings.Count(edited, want) != count {
				t.Errorf("%s is not %d times in %s", want, count, edited)
			}
		}
		if got := read(t, roots); got != "ITS OWN"+caStart+"CA\n"+caEnd {
			t.Errorf("the running container's bundle holds %q", got)
		}
	}
	must(t, CleanUp(dir+"/rootfs"))
	if after, _ := os.Stat(roots); read(t, roots) != "ITS OWN" || !after.ModTime().Equal(before.ModTime()) {
		t.Errorf("the bundle is left as %q, of %v", read(t, roots), after.ModTime())
	}
}

func TestTheSandboxsDevGetsNoMounts(t *testing.T) {
	dir := folderWith(t, "config.json", strings.Replace(config, "tmpfs", "bind", 1))
	must(t, newSystem(t).prepare("", []string{"create", "-b", dir, "id"}))
	if edited := read(t, dir+"/config.json"); strings.Contains(edited, inside) {
		t.Error(edited)
	}
}

func TestAnImagesLinkStaysInTheImage(t *testing.T) {
	outside := folderWith(t, "file", "OUTSIDE") + "/file"
	root := folderWith(t, outside, "INSIDE", "/etc/ssl/certs/other", "")
	must(t, os.Symlink(outside, root+trust.Bundle))
	addCA(root, []byte("CA\n"))
	if read(t, outside) != "OUTSIDE" || !strings.Contains(read(t, root+outside), "CA\n") {
		t.Errorf("outside is %q, and inside %q", read(t, outside), read(t, root+outside))
	}
}

func TestFindSkipsTheStandIn(t *testing.T) {
	installed := folderWith(t, "runc", "#!/bin/sh\n")
	t.Setenv("PATH", folderWith(t, "runc", script)+":"+installed)
	if got := find("runc"); got != installed+"/runc" {
		t.Errorf("found %s", got)
	}
}
