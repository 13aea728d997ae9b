package rootfs_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm/image/ext4"
	it "cohort/vm/image/imagetest"
	"cohort/vm/image/rootfs"
)

type layer = []it.Entry

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFile(t testing.TB) *os.File {
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// throughDisk writes the tree as a disk, and describes what it reads back.
func throughDisk(t *testing.T, tree *rootfs.Tree) string {
	t.Helper()
	disk := newFile(t)
	must(t, ext4.Write(disk, "", func(archive *tar.Writer) error { return tree.Pack(t.Context(), archive) }))
	var all []string
	must(t, ext4.Walk(disk, func(h *tar.Header, content io.Reader) error {
		text, err := io.ReadAll(content)
		entry := h.Name + map[byte]string{tar.TypeDir: "/", tar.TypeReg: "=" + string(text), tar.TypeSymlink: "->", tar.TypeLink: "=>", tar.TypeFifo: "|"}[h.Typeflag] + h.Linkname
		if h.Uid != 0 || h.PAXRecords != nil {
			entry += fmt.Sprintf("(%d:%d %o %q)", h.Uid, h.Gid, h.Mode, h.PAXRecords)
		}
		all = append(all, entry)
		return err
	}))
	return strings.Join(all, " ")
}

func TestLayersStackAsInAContainerEngine(t *testing.T) {
	owned := it.File("ping", "x")
	owned.Uid, owned.Gid, owned.Mode = 70000, 7, 0o4750
	big := strings.Repeat("v", 200) // too much for the inode
	owned.PAXRecords = map[string]string{
		it.Capability: it.CapChown, "SCHILY.xattr.user.note": big,
		"SCHILY.xattr.trusted.overlay.redirect": "/etc", "SCHILY.xattr.user.overlay.opaque": "y", "SCHILY.xattr.security.selinux": "x",
	}
	kept := fmt.Sprintf("%q", map[string]string{it.Capability: it.CapChown, "SCHILY.xattr.user.note": big})
	far := strings.Repeat("far/", 30)
	for name, c := range map[string]struct {
		layers []layer
		want   string
	}{
		"a whiteout deletes a file or a tree": {
			[]layer{{it.File("a", "1"), it.File("d/e/f", "2"), it.File("k", "3")}, {it.File(".wh.a", ""), it.File("./.wh.d", ""), it.File("x/.wh.y", "")}}, "k=3",
		},
		"a whiteout spares its own layer": {[]layer{{it.File("a", "1")}, {it.File("a", "2"), it.File(".wh.a", "")}}, "a=2"},
		"an opaque folder, wherever its mark stands": {
			[]layer{{it.File("d/old", "1"), it.File("d/sub/old", "2"), it.File("k", "3")}, {it.File("d/sub/new", "4"), it.File("d/.wh..wh..opq", ""), it.File("d/z", "5")}},
			"d/ d/sub/ d/sub/new=4 d/z=5 k=3",
		},
		"a deleted folder comes back empty": {[]layer{{it.File("d/a", "1")}, {it.File(".wh.d", "")}, {it.Dir("d/")}}, "d/"},
		"folders merge, and kinds replace each other": {
			[]layer{{it.File("d/a", "1"), it.File("e/a", "2"), it.File("f", "3")}, {it.Dir("d"), it.File("e", "4"), it.Dir("f")}}, "d/ d/a=1 e=4 f/",
		},
		"hard links cross layers":            {[]layer{{it.File("z", "1")}, {it.Link("a", "/z")}}, "a=1 z=>a"},
		"a hard link outlives its target":    {[]layer{{it.File("a", "1"), it.Link("b", "a")}, {it.File(".wh.a", "")}}, "b=1"},
		"a replaced target leaves its links": {[]layer{{it.File("a", "1"), it.Link("b", "a")}, {it.File("a", "2")}}, "a=2 b=1"},
		"a write goes through a linked folder": {
			[]layer{{it.Dir("usr/bin"), it.Symlink("bin", "usr/bin")}, {it.File("bin/sh", "1")}}, "bin->usr/bin usr/ usr/bin/ usr/bin/sh=1",
		},
		"a write replaces a linked file": {[]layer{{it.File("a", "1"), it.Symlink("b", "a")}, {it.File("b", "2")}}, "a=1 b=2"},
		"no name leads out": {
			[]layer{{it.File("../../a", "1"), it.Symlink("up", "../../.."), it.File("up/b", "2"), it.Symlink("abs", "/tmp"), it.File("abs/c", "3"), it.File(".wh...", "")}},
			"a=1 abs->/tmp b=2 tmp/ tmp/c=3 up->../../..",
		},
		"devices stay out": {
			[]layer{{{Header: tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 8}}, {Header: tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}}}}, "pipe|",
		},
		"a long symlink":                 {[]layer{{it.Symlink("a", far)}}, "a->" + far},
		"owners, modes and capabilities": {[]layer{{owned}}, "ping=x(70000:7 4750 " + kept + ")"},
	} {
		t.Run(name, func(t *testing.T) {
			tree := rootfs.New(newFile(t), 1<<20)
			for _, entries := range c.layers {
				must(t, tree.Apply(bytes.NewReader(it.Tar(t, entries...))))
			}
			if got := throughDisk(t, tree); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestHostileLayersAreRefusedWithinTheLimit(t *testing.T) {
	const limit = 4 << 20
	of := func(entries ...it.Entry) io.Reader { return bytes.NewReader(it.Tar(t, entries...)) }
	var huge bytes.Buffer
	must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 60}))
	var many, same layer
	for i := range 2000 {
		many, same = append(many, it.File(fmt.Sprint(i), "")), append(same, it.File("same", strings.Repeat("x", 4096)))
	}
	for name, c := range map[string]struct {
		layer io.Reader
		want  string
	}{
		"a huge file":              {io.MultiReader(&huge, zeros{}), "more than 4MiB"},
		"endless padding":          {zeros{}, "more than 4MiB"},
		"many empty files":         {of(many...), "more than 4MiB"},
		"one file again and again": {of(same...), "more than 4MiB"},
		"a link to a host file":    {of(it.Link("a", "../../etc/passwd")), "no file of the image"},
		"a link to a folder":       {of(it.Dir("d"), it.Link("d/a", "d")), "no file of the image"},
		"a loop of symlinks":       {of(it.Symlink("a", "b"), it.Symlink("b", "a"), it.File("a/x", "")), "too many levels"},
		"a file under a file":      {of(it.File("a", ""), it.File("a/b", "")), "not a folder"},
		"a long name":              {of(it.File(strings.Repeat("n", 256), "")), "too long"},
		"a deep path":              {of(it.File(strings.Repeat("folder-/", 600)+"a", "")), "too long"},
		"a negative owner":         {of(it.Entry{Header: tar.Header{Name: "a", Uid: -1}}), "not a valid id"},
		"a layer that is cut":      {io.LimitReader(of(same...), 1000), "EOF"},
	} {
		spool := newFile(t)
		err := rootfs.New(spool, limit).Apply(c.layer)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, rootfs.ErrTooLarge) != strings.Contains(c.want, "MiB") {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if size, _ := spool.Seek(0, io.SeekEnd); size > limit {
			t.Errorf("%s took %d bytes", name, size)
		}
	}
}

// Whatever a tree accepts must make a disk that reads back.
func FuzzApply(f *testing.F) {
	f.Add(it.Tar(f, it.File("d/a", "1"), it.Link("b", "d/a"), it.Symlink("s", "d"), it.File("s/.wh.a", "")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if tree := rootfs.New(newFile(t), 1<<20); tree.Apply(bytes.NewReader(data)) == nil {
			tree.Remove("lost+found")
			throughDisk(t, tree)
		}
	})
}
