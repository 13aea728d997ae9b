package image

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/ulikunitz/xz"

	"cohort/vm"
	it "cohort/vm/image/imagetest"
)

// fakeModule is an ELF file with nothing but a .modinfo section.
func fakeModule(info ...string) []byte {
	const headerSize, sectionSize, sections = 64, 64, 3
	names, text := "\x00.modinfo\x00", strings.Join(info, "\x00")
	const namesAt = headerSize + sections*sectionSize
	header := elf.Header64{Version: 1, Shoff: headerSize, Shentsize: sectionSize, Shnum: sections, Shstrndx: 1}
	copy(header.Ident[:], "\x7fELF\x02\x01\x01")
	module, _ := binary.Append(nil, binary.LittleEndian, header)
	module, _ = binary.Append(module, binary.LittleEndian, [sections]elf.Section64{
		{},
		{Type: uint32(elf.SHT_STRTAB), Off: namesAt, Size: uint64(len(names))},
		{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: namesAt + uint64(len(names)), Size: uint64(len(text))},
	})
	return append(module, names+text...)
}

func xzOf(t *testing.T, data []byte) []byte {
	var packed bytes.Buffer
	w, err := xz.WriterConfig{DictCap: 4096}.NewWriter(&packed)
	must(t, err)
	_, err = w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return packed.Bytes()
}

func newKey(t *testing.T) *openpgp.Entity {
	key, err := openpgp.NewEntity("archive", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	must(t, err)
	return key
}

// mirror is a Debian archive with the suites stable and security.
type mirror struct {
	t     *testing.T
	files fstest.MapFS
	index map[string]string // by suite
}

func (m mirror) add(suite, name, version, fields string, entries ...it.Entry) {
	data := xzOf(m.t, it.Tar(m.t, entries...))
	deb := fmt.Appendf(nil, "!<arch>\n%-48s%-10d`\n2.0\n%-48s%-10d`\n%s", "debian-binary", 3, "data.tar.xz", len(data), data)
	file := "pool/" + name + version
	m.files[file] = &fstest.MapFile{Data: deb}
	m.index[suite] += fmt.Sprintf("Package: %s\nVersion: %s\n%sFilename: %s\nSize: %d\nSHA256: %x\n\n", name, version, fields, file, len(deb), sha256.Sum256(deb))
}

const indexName = "main/binary-" + runtime.GOARCH + "/Packages.xz"

func (m mirror) sign(suite string, key *openpgp.Entity, fields string) {
	index := xzOf(m.t, []byte(m.index[suite]))
	var signed bytes.Buffer
	w, err := clearsign.Encode(&signed, key.PrivateKey, nil)
	must(m.t, err)
	fmt.Fprintf(w, "%s\nSHA256:\n %x %d %s\n", fields, sha256.Sum256(index), len(index), indexName)
	must(m.t, w.Close())
	m.files["dists/"+suite+"/InRelease"] = &fstest.MapFile{Data: signed.Bytes()}
	m.files["dists/"+suite+"/"+indexName] = &fstest.MapFile{Data: index}
}

var fakeKernel = strings.Repeat("\x00", arm64Magic) + "ARM\x64 "

func (m mirror) fill(key *openpgp.Entity) {
	clear(m.index)
	const modules, meta = "./usr/lib/modules/6.2/", "linux-image-cloud-" + runtime.GOARCH
	module := func(file string, info ...string) it.Entry {
		return it.File(modules+file+".ko.xz", string(xzOf(m.t, fakeModule(append(info, "vermagic=6.2 SMP")...))))
	}
	m.add("stable", meta, "6.9-1", "Depends: linux-image-old (= 6.9-1)\n")
	m.add("security", meta, "6.10-1", "Depends: linux-image-6.2 (= 6.10-1)\n")
	m.add("security", "linux-image-6.2", "6.10-1", "", it.File("./boot/vmlinuz-6.2", fakeKernel), it.File(modules+"modules.builtin", "kernel/ext4.ko\n"),
		module("top", "depends=mid-dle", "alias=fs-top"), module("mid-dle", "depends=base"), module("base", "depends="))
	m.add("stable", "sudo", "1", "Depends: git, absent | library:any (>= 1),\n virtual\n", it.File("./usr/bin/sudo", "sudo"))
	m.add("stable", "library", "1", "", it.File("./usr/lib/library", "library"))
	m.add("stable", "provider", "1", "Provides: virtual (= 1)\n", it.File("./usr/lib/provider", "provider"))
	m.add("stable", "git", "1", "", it.File("./usr/bin/git", "the archive's"))
	m.add("stable", "python3-pip", "1", "", it.File(pipIndex, `PyPI = PackageIndex("https://pip.test/", x)`))
	m.sign("stable", key, "Codename: stable")
	m.sign("security", key, "Suite: security\nValid-Until: Sat, 01 Jan 2200 00:00:00 UTC")
}

// unfit is a recipe that this host cannot follow.
type unfit struct{ tiny }

func (*unfit) check(context.Context) error { return errors.New("this host has no apt") }

func TestAHostWithoutMmdebstrapBuildsOnTheOfficialImage(t *testing.T) {
	key, m := newKey(t), mirror{t, fstest.MapFS{}, map[string]string{}}
	server := httptest.NewServer(http.FileServerFS(m.files))
	defer server.Close()
	var keyring bytes.Buffer
	must(t, key.Serialize(&keyring))
	var status string
	for _, tool := range slices.DeleteFunc(tools(), func(name string) bool { return name == "sudo" || name == "python3-pip" }) {
		status += "Package: " + tool + "\nStatus: install ok installed\n\n"
	}
	shadow := it.File("etc/shadow", "root:*:::::::\nnode:!:::::::\n")
	shadow.Mode = 0o640
	base := it.NewRegistry(t, false).Push("node", it.Image(t, v1.Config{}, it.Tar(t,
		it.File("etc/apt/sources.list.d/debian.sources", "Types: deb\n# a comment\nURIs: "+server.URL+"\nSuites: security stable\nComponents: main\nSigned-By: /keys.pgp\n"),
		it.File("keys.pgp", keyring.String()), it.File("var/lib/dpkg/status", status), it.File("usr/bin/git", "the image's"), it.File("bin/bash", ""),
		it.File("etc/passwd", "root:x:0:0::/root:/bin/bash\nnode:x:1000:1000::/home/node:/bin/bash\n"), shadow,
		it.File(npmDefinitions, "registry: new Definition('registry', {\n    default: 'https://npm.test/',"))))
	cache := newCache(t.TempDir(), &unfit{}, official{base})

	for want, spoil := range map[string]func(){
		"unknown entity":   func() { m.sign("stable", newKey(t), "Codename: stable") },
		"it is not signed": func() { m.files["dists/stable/InRelease"].Data = []byte("Codename: stable\n") },
		"InRelease cannot be trusted: openpgp": func() {
			f := m.files["dists/stable/InRelease"]
			f.Data = bytes.Replace(f.Data, []byte("SHA256:"), []byte("A: b\nSHA256:"), 1)
		},
		"another suite":                        func() { m.sign("security", key, "Codename: stable") },
		"valid until":                          func() { m.sign("security", key, "Codename: security\nValid-Until: Sat, 01 Jan 2000 00:00:00 UTC") },
		"Packages.xz does not match":           func() { m.files["dists/stable/"+indexName].Data[20]++ },
		"linux-image-6.26.10-1 does not match": func() { m.files["pool/linux-image-6.26.10-1"].Data[200]++ },
	} {
		m.fill(key)
		spoil()
		_, err := cache.Default(t.Context(), quiet)
		wantError(t, err, base, want)
	}

	m.fill(key)
	var warning string
	img, err := cache.Default(t.Context(), func(step vm.Step) {
		if step.Warning {
			warning = step.Text
		}
	})
	must(t, err)
	modules, err := zip.OpenReader(img.Modules)
	must(t, err)
	defer modules.Close()
	order, err := loadOrder(modules, []string{"top", "ext4"})
	must(t, err)
	aliases, err := fs.ReadFile(modules, "modules.alias")
	must(t, err)
	files := contents(t, img)
	for _, c := range [][2]string{
		{warning, "the default image is made from " + base + ", as the usual way failed: this host has no apt"},
		{fmt.Sprint(img.Registries, img.Settings.UID), "{[" + server.URL + "/] https://npm.test/ https://pip.test/simple} 1000"},
		{fmt.Sprint(order, string(aliases)), "[base.ko mid-dle.ko top.ko]alias fs-top top\n"},
		{contents(t, Image{Layers: img.Layers[1:]})["at"].Text, "/lib/modules/6.2"},
		{files["usr/bin/sudo"].Text + files["usr/lib/library"].Text + files["usr/lib/provider"].Text, "sudolibraryprovider"},
		{fmt.Sprint(strings.Contains(files["etc/gitconfig"].Text, "git-lfs filter-process")), "true"},
		{files["usr/bin/git"].Text, "the image's"},
		{files["etc/passwd"].Text, "root:x:0:0::/root:/bin/bash\ndev:x:1000:1000::/home/dev:/bin/bash\n"},
		{fmt.Sprintf("%o %d", files["etc/shadow"].Mode, files["home/dev/.bashrc"].Uid), "640 1000"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
