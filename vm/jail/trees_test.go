//go:build linux

package jail

import (
	"archive/tar"
	"bytes"
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unpackEntries returns the folder of a new tree called name, in places.
func unpackEntries(t *testing.T, places []string, name string, entries ...tar.Header) (string, userns.IDs) {
	ids, err := userns.System()
	check(t, err)
	all, err := openTrees(places)
	check(t, err)
	dir := filepath.Join(string(all), name)
	check(t, untrusted.MakeFolder(dir))
	t.Cleanup(func() { check(t, Prune(context.Background(), places, func(string) bool { return false })) })
	check(t, os.WriteFile(dir+".lock", nil, 0o600))
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range entries {
		check(t, w.WriteHeader(&h))
	}
	check(t, w.Close())
	_, err = unpackTask.Run(t.Context(), userns.Command{IDs: ids, Stdin: &archive}, dir)
	check(t, err)
	return dir, ids
}

func TestAHostileArchiveStaysInItsTree(t *testing.T) {
	outside := t.TempDir()
	check(t, os.Chmod(outside, 0o777))
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	dir, ids := unpackEntries(t, []string{t.TempDir()}, "id-1",
		tar.Header{Name: outside + "/", Typeflag: tar.TypeDir, Mode: 0o755},
		tar.Header{Name: "trap", Typeflag: tar.TypeSymlink, Linkname: outside},
		tar.Header{Name: "trap/through", Mode: 0o644},
		tar.Header{Name: "../../../above", Mode: 0o644, Uid: 1 << 20},
		tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 8},
		tar.Header{Name: "ping", Mode: 0o4755, PAXRecords: map[string]string{
			"SCHILY.xattr.security.capability": netRaw, "SCHILY.xattr.user.overlay.redirect": "/etc",
		}},
	)
	if made, _ := filepath.Glob(outside + "/*"); len(made) > 0 {
		t.Errorf("it made %q", made)
	}
	root := filepath.Join(dir, rootName)
	for name, owner := range map[string]int{outside + "/through": 0, "above": 65534, "ping": 0} {
		var stat syscall.Stat_t
		if err := syscall.Lstat(filepath.Join(root, name), &stat); err != nil || int(stat.Uid) != ids.UID+owner {
			t.Errorf("%s: owner %d, %v", name, stat.Uid, err)
		}
	}
	if _, err := os.Lstat(root + "/disk"); err == nil {
		t.Error("it made a device")
	}
	names := make([]byte, 256)
	n, err := unix.Listxattr(root+"/ping", names)
	if check(t, err); !bytes.Contains(names[:n], []byte("security.capability")) || bytes.Contains(names[:n], []byte("overlay")) {
		t.Errorf("ping's attributes are %q", names[:n])
	}
}

func TestPruneKeepsWhatIsWantedOrInUse(t *testing.T) {
	// The first place is no folder, like a cache that cannot be written.
	places := []string{os.DevNull, t.TempDir()}
	trees := map[string]string{}
	for _, id := range []string{"wanted", "used", "stale"} {
		trees[id], _ = unpackEntries(t, places, id+"-1", tar.Header{Name: "etc/file", Mode: 0o600})
	}
	lock, err := os.Open(trees["used"] + ".lock")
	check(t, err)
	defer lock.Close()
	check(t, unix.Flock(int(lock.Fd()), unix.LOCK_SH))
	check(t, Prune(t.Context(), places, func(id string) bool { return id == "wanted" }))
	for id, dir := range trees {
		if _, err := os.Stat(dir); (err != nil) != (id == "stale") {
			t.Errorf("%s: %v", id, err)
		}
	}
}
