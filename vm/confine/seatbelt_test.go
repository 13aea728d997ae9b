package confine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// No Seatbelt is here to read the profile. On a Mac, QEMU's probe tries it.
func TestSeatbeltGetsPathsOnlyAsParameters(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	hostile := top + `/a")) (allow default) ;`
	if err != nil || os.Mkdir(hostile, 0o700) != nil || os.Symlink(hostile, top+"/link") != nil {
		t.Fatal("cannot make the folders", err)
	}
	args := seatbeltArgs(Command{Args: []string{"/qemu", "-S"}, Dir: top + "/link", Write: []string{top + "/link/disk"}})
	profile := args[len(args)-3]
	want := []string{"/usr/bin/sandbox-exec", "-D", "PATH0=/qemu", "-D", "PATH1=" + hostile, "-D", "PATH2=" + hostile + "/disk", "-p", profile, "/qemu", "-S"}
	if !slices.Equal(args, want) {
		t.Errorf("got %q", args)
	}
	if strings.Count(profile, "(") != strings.Count(profile, ")") || !strings.HasSuffix(profile, `(allow file-read* file-write-data (subpath (param "PATH2")))`+"\n") {
		t.Errorf("the profile is malformed:\n%s", profile)
	}
	for _, danger := range []string{"allow default", "network-outbound", "network*", "mach-lookup", "process-fork", "file-write*", "file-write-create"} {
		if strings.Contains(profile, danger) {
			t.Errorf("the profile has %s", danger)
		}
	}
}
