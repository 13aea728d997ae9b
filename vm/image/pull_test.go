package image

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"cohort/vm"
	it "cohort/vm/image/imagetest"
)

// kernelOnly is a default image with just enough to lend its kernel.
type kernelOnly struct{ tiny }

func (*kernelOnly) build(_ context.Context, _, out string, _ vm.Progress) error {
	var modules bytes.Buffer
	archive := zip.NewWriter(&modules)
	err := errors.Join(storeInZip(archive, "kernel/a.ko", fakeModule("vermagic=6.1-test SMP")), archive.Close())
	for file, content := range map[string][]byte{kernelFile: []byte("kernel"), rootFile: nil, modulesFile: modules.Bytes()} {
		err = errors.Join(err, os.WriteFile(filepath.Join(out, file), content, 0o444))
	}
	return errors.Join(err, seal(out, manifest{}, rootFile))
}

// contents describes each entry of an image's root.
func contents(t *testing.T, img Image) map[string]it.Entry {
	t.Helper()
	var stream bytes.Buffer
	must(t, img.WriteTar(t.Context(), &stream))
	all := map[string]it.Entry{}
	for archive := tar.NewReader(&stream); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		text, err := io.ReadAll(archive)
		must(t, err)
		all[h.Name] = it.Entry{Header: *h, Text: string(text)}
	}
}

func versioned(t *testing.T, version string) v1.Image {
	return it.Image(t, v1.Config{}, it.Tar(t, it.File("gone", "")), it.Tar(t, it.File("version", version), it.File(".wh.gone", "")))
}

func wantVersion(t *testing.T, get func(context.Context, string, vm.Progress) (Image, error), ref, want string) Image {
	t.Helper()
	img, err := get(t.Context(), ref, quiet)
	must(t, err)
	files := contents(t, img)
	if _, stayed := files["gone"]; stayed || files["version"].Text != want {
		t.Errorf("%s has version %q, want %q; the deleted file stayed: %v", ref, files["version"].Text, want, stayed)
	}
	return img
}

func forOtherCPU(t *testing.T, img v1.Image) v1.Image {
	config, err := img.ConfigFile()
	must(t, err)
	config.Architecture = "s390x"
	img, err = mutate.ConfigFile(img, config)
	must(t, err)
	return img
}

func forBothCPUs(t *testing.T, version string) v1.ImageIndex {
	return mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: forOtherCPU(t, versioned(t, "other")), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: versioned(t, version), Descriptor: v1.Descriptor{Platform: &platform}})
}

func TestATagIsPulledOnceAndAgainOnlyWhenAsked(t *testing.T) {
	registry, cache := it.NewRegistry(t, true), newCache(t.TempDir(), &kernelOnly{})
	ref := registry.Push("app:stable", forBothCPUs(t, "1"))
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	_, err := cache.Get(t.Context(), ref, quiet)
	wantError(t, err, ref, "docker login "+registry.Host)

	t.Setenv("DOCKER_CONFIG", registry.Dir)
	first := wantVersion(t, cache.Get, ref, "1")
	if same := wantVersion(t, cache.Pull, ref, "1"); same.Dir != first.Dir {
		t.Error("an unchanged image was made again")
	}
	if info, err := os.Stat(first.Dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("others can read a private image: %v, %v", info, err)
	}
	kept, err := first.Link(t.TempDir())
	must(t, err)

	registry.Push("app:stable", versioned(t, "2"))
	wantVersion(t, cache.Get, ref, "1")
	var fractions []float64
	second, err := cache.Pull(t.Context(), ref, func(step vm.Step) { fractions = append(fractions, step.Fraction) })
	must(t, err)
	if len(fractions) < 5 || !slices.IsSorted(fractions) || fractions[len(fractions)-1] != 1 {
		t.Errorf("progress: %v", fractions)
	}
	a, errA := os.Stat(first.Layers[1])
	b, errB := os.Stat(second.Layers[1])
	if must(t, errors.Join(errA, errB)); !os.SameFile(a, b) {
		t.Error("each image has its own copy of the modules")
	}
	registry.Stop()
	wantVersion(t, cache.Get, ref, "2")

	must(t, os.Mkdir(filepath.Join(cache.images(), "broken"), 0o755))
	removed, err := cache.Prune(t.Context(), func(e Entry) bool { return !e.Current }, quiet)
	must(t, err)
	if len(removed) != 2 || removed[0].ID != first.ID || removed[1].Name != "broken" {
		t.Errorf("removed %+v", removed)
	}
	if left := cache.List(); len(left) != 2 || left[0].ID != second.ID || left[1].Name != DefaultName {
		t.Errorf("left %+v", left)
	}
	if contents(t, kept)["version"].Text != "1" {
		t.Error("a linked image changed")
	}
	wantOnly(t, cache.dir, "images", "lock")
}

func TestAFailedPullSaysWhyAndLeavesNothing(t *testing.T) {
	registry, cache := it.NewRegistry(t, false), newCache(t.TempDir(), &kernelOnly{})
	spoiled := it.Image(t, v1.Config{}, it.Tar(t, it.File("a", "spoiled")))
	config, err := spoiled.ConfigFile()
	must(t, err)
	config.RootFS.DiffIDs[0].Hex = strings.Repeat("0", 64)
	lying := filepath.Join(t.TempDir(), "lying.tar")
	layers, err := spoiled.Layers()
	must(t, err)
	plain, err := layers[0].Uncompressed()
	must(t, err)
	layer, err := io.ReadAll(plain)
	must(t, err)
	must(t, os.WriteFile(lying, it.Tar(t, it.File("layer.tar", string(layer)),
		it.File("config.json", fmt.Sprintf(`{"rootfs": {"type": "layers", "diff_ids": ["%s"]}}`, config.RootFS.DiffIDs[0])),
		it.File("manifest.json", `[{"Config": "config.json", "Layers": ["layer.tar"]}]`)), 0o644))
	several, text := filepath.Join(t.TempDir(), "two.tar"), filepath.Join(t.TempDir(), "text.tar")
	must(t, tarball.MultiRefWriteToFile(several, map[name.Reference]v1.Image{name.MustParseReference("one"): versioned(t, "1"), name.MustParseReference("two"): versioned(t, "2")}))
	must(t, os.WriteFile(text, []byte("no image"), 0o644))

	for ref, want := range map[string]string{
		"Not A Name":               "not an image's name",
		registry.Host + "/missing": "does not have it",
		registry.Push("cpu", forOtherCPU(t, versioned(t, "1"))):                       "it is for linux/s390x",
		registry.Push("user", it.Image(t, v1.Config{User: "app"}, it.Tar(t))):         `user "app" is not in its /etc/passwd`,
		registry.Push("link", it.Image(t, v1.Config{}, it.Tar(t, it.Link("a", "b")))): `layer 1: "a": it is a hard link`,
		lying:          "does not match its digest",
		several:        "several images",
		text:           "docker save",
		t.TempDir():    "docker save",
		text + ".gone": "no such file",
	} {
		_, err := cache.Get(t.Context(), ref, quiet)
		wantError(t, err, ref, want)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = cache.Get(ctx, registry.Push("slow", versioned(t, "1")), func(step vm.Step) {
		if strings.HasPrefix(step.Text, "Unpacking") {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled pull: %v", err)
	}
	wantOnly(t, cache.dir, "images", "lock")
	wantOnly(t, cache.images(), "tiny")
}

func TestSavedImagesOpenInEveryForm(t *testing.T) {
	cache, dir := newCache(t.TempDir(), &kernelOnly{}), t.TempDir()
	in := func(file string) string { return filepath.Join(dir, file) }
	it.Save(t, in("docker.tar"), versioned(t, "1"))
	saved, err := os.ReadFile(in("docker.tar"))
	must(t, err)
	must(t, os.WriteFile(in("docker.tar.zst"), zstd.EncodeTo(nil, saved), 0o644))
	_, err = layout.Write(in("layout"), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: forBothCPUs(t, "1")}))
	must(t, err)
	pack := exec.Command("sh", "-ec", "gzip -k docker.tar; tar -C layout -cf layout.tar .; tar -C layout -czf layout.tgz .")
	pack.Dir = dir
	must(t, pack.Run())
	for _, file := range []string{"docker.tar", "docker.tar.gz", "docker.tar.zst", "layout", "layout.tar", "layout.tgz"} {
		wantVersion(t, cache.Get, in(file), "1")
	}

	it.Save(t, in("docker.tar"), versioned(t, "2"))
	must(t, os.Chtimes(in("docker.tar"), time.Time{}, time.Now().Add(time.Hour)))
	wantVersion(t, cache.Get, in("docker.tar"), "2")

	_, err = openSaved(t.Context(), in("docker.tar.gz"), t.TempDir(), 100)
	wantError(t, err, "too large")
	_, err = openSaved(t.Context(), in("layout.tar"), t.TempDir(), 100)
	wantError(t, err, "too large")
}

func TestTheImagesUserGetsAnAccountThatWorks(t *testing.T) {
	system := it.Tar(t, it.File("bin/sh", ""), it.File("bin/zsh", ""), it.File("sbin/nologin", ""),
		it.File("etc/passwd", "root:x:0:0::/root:/bin/zsh\r\nnonsense\nweb:x:33:34::/var/www:/sbin/nologin"), it.File("etc/group", "staff:x:50:"))
	cache, saved := newCache(t.TempDir(), &kernelOnly{}), t.TempDir()
	for user, want := range map[string]string{
		"":          "root:x:0:0::/root:/bin/zsh",
		"web":       "web:x:33:34::/var/www:/bin/sh",
		"33:staff":  "web:x:33:50::/var/www:/bin/sh",
		"1001":      "user1001:x:1001:0::/home/user1001:/bin/sh",
		"1001:1002": "user1001:x:1001:1002::/home/user1001:/bin/sh",
	} {
		path := filepath.Join(saved, user+".tar")
		it.Save(t, path, it.Image(t, v1.Config{User: user}, system))
		img, err := cache.Get(t.Context(), path, quiet)
		must(t, err)
		files, fields := contents(t, img), strings.Split(want, ":")
		home := files[fields[fieldHome][1:]]
		if passwd := files["etc/passwd"].Text; !strings.Contains(passwd, want+"\n") || fmt.Sprint(img.Settings.UID, home.Uid, home.Mode) != fields[fieldID]+" "+fields[fieldID]+" 493" {
			t.Errorf("USER %q: uid %d, the home %+v, and:\n%s", user, img.Settings.UID, home, passwd)
		}
	}
}

func TestARootIsMadeFitToBoot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd.tar")
	it.Save(t, path, it.Image(t, v1.Config{Env: []string{"PATH=/it's", "broken", "=x", "A=b=c"}}, it.Tar(t,
		it.Symlink("proc", "/etc"), it.File("workspace", ""), it.File("lost+found", ""), it.File("etc/pki/tls/certs/ca-bundle.crt", "roots"))))
	img, err := newCache(t.TempDir(), &kernelOnly{}).Get(t.Context(), path, quiet)
	must(t, err)
	files := contents(t, img)
	for _, c := range [][2]any{
		{files["proc"].Typeflag, byte(tar.TypeDir)},
		{files["workspace"].Typeflag, byte(tar.TypeDir)},
		{files["tmp"].Mode, int64(0o1777)},
		{files["etc/hosts"].Text, "127.0.0.1\tlocalhost\n::1\tlocalhost\n"},
		{files["etc/ssl/certs/ca-certificates.crt"].Linkname, "/etc/pki/tls/certs/ca-bundle.crt"},
		{files["etc/profile.d/00-cohort-image.sh"].Text, `export PATH='/it'\''s'` + "\n"},
		{files["etc/cohort/image.json"].Text, `{"version":1,"env":["PATH=/it's","A=b=c"],"uid":0}`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestAVolumeIsReadableByAllAndFollowsNoLink(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(os.Mkdir(dir+"/private", 0o700), os.WriteFile(dir+"/private/notes", []byte("text"), 0o600),
		os.WriteFile(dir+"/tool", nil, 0o700), os.Chmod(dir+"/tool", 0o700|os.ModeSetuid), os.Symlink("/etc", dir+"/out")))
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	defer disk.Close()
	must(t, WriteVolume(disk, dir, "/mnt/my notes/"))
	var got []string
	for file, entry := range contents(t, Image{Layers: []string{disk.Name()}}) {
		got = append(got, fmt.Sprintf("%s %o %s", file, entry.Mode, entry.Text+entry.Linkname))
	}
	slices.Sort(got)
	want := []string{"at 644 /mnt/my notes", "files 755 ", "files/out 777 /etc", "files/private 755 ", "files/private/notes 644 text", "files/tool 755 "}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	wantError(t, WriteVolume(disk, dir, "/"), "cannot be mounted")
	wantError(t, WriteVolume(disk, dir+"/gone", "/mnt"), "/mnt", "no such file")
}
