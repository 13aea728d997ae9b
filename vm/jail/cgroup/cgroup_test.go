//go:build linux

package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestPlaceUnderVersion2(t *testing.T) {
	const own = "0::/user.slice/app.slice/term.scope\n"
	for _, c := range []struct {
		name, user, app string // what each slice hands down
		parent          string
		unenforced      []string
	}{
		{"the nearest", "cpu memory pids", "cpu memory pids", "user.slice/app.slice", nil},
		{"the one with most", "cpu io memory pids", "memory pids", "user.slice", nil},
		{"some", "memory pids", "memory pids", "user.slice/app.slice", []string{"CPU"}},
		{"none", "", "", "", []string{"CPU", "memory", "processes"}},
	} {
		mount := t.TempDir()
		for dir, enabled := range map[string]string{"user.slice": c.user, "user.slice/app.slice": c.app, "user.slice/app.slice/term.scope": ""} {
			dir = filepath.Join(mount, dir)
			for _, err := range []error{
				os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/cgroup.procs", nil, 0o644), os.WriteFile(dir+"/cgroup.subtree_control", []byte(enabled+"\n"), 0o644),
			} {
				if err != nil {
					t.Fatal(err)
				}
			}
		}
		g, want := place(mount, own, "box"), ""
		if c.parent != "" {
			want = filepath.Join(mount, c.parent, "box")
		}
		if g.Folders["memory"] != want || !slices.Equal(g.Unenforced(), c.unenforced) {
			t.Errorf("%s: %+v", c.name, g)
		}
	}
}
