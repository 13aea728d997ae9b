package image

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// defaultImage is the real image, from COHORT_CACHE or the user's own cache.
func defaultImage(t testing.TB) Image {
	t.Helper()
	dir := os.Getenv("COHORT_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		must(t, err)
		dir = filepath.Join(base, "cohort")
	}
	img, err := NewCache(dir).Default(t.Context(), quiet)
	must(t, err)
	return img
}

func TestDefaultImage(t *testing.T) { checkDebian(t, defaultImage(t)) }

// checkDebian looks into the image with debugfs, which needs no right to mount.
func checkDebian(t *testing.T, img Image) {
	debugfs := func(request string) string {
		out, err := exec.Command("/sbin/debugfs", "-R", request, img.Layers[0]).CombinedOutput()
		must(t, err)
		_, answer, _ := strings.Cut(string(out), "\n") // after the version
		return answer
	}
	want := map[string]string{
		"stat /usr/bin/sudo":                 `Mode: +04755(?s:.*)User: +0 `,
		"stat /workspace":                    `directory(?s:.*)User: +1000 +Group: +1000 `,
		"stat /etc/sudoers.d/dev":            `Mode: +0440`,
		"stat /usr/bin/perl":                 `Links: 2`,
		"stat /etc":                          `Mode: +0755`,
		"cat /etc/passwd":                    `dev:x:1000:1000::/home/dev:/bin/bash`,
		"cat /etc/gitconfig":                 `directory = \*(?s:.*)process = git-lfs filter-process`,
		"cat /etc/debian_version":            `^13\.`,
		"cat /home/dev/.bashrc":              `history -a`,
		"ls /usr/lib/modules":                `-cloud-`,
		"cat /etc/resolv.conf":               `^$`,
		"stat /etc/hostname":                 `not found`,
		"stat /etc/machine-id":               `not found|Size: 0\n`,
		"stat /usr/share/man/man1/git.1.gz":  `not found`,
		"stat /var/cache/apt/pkgcache.bin":   `regular`,
		"stat /usr/share/terminfo/f/foot":    `regular`,
		"stat /etc/ssh/ssh_host_ed25519_key": `not found`,
	}
	for _, program := range strings.Fields("git git-lfs curl vim less top python3 pip node npm ssh kmod ip gcc g++ make rg fd jq unzip wget gh rsync zsh fish") {
		want["stat /usr/bin/"+program] = `Inode: `
	}
	for request, pattern := range want {
		if got := debugfs(request); !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("%s: want %s in\n%s", request, pattern, got)
		}
	}
	if got := debugfs("ls /etc/apt/apt.conf.d") + debugfs("ls /etc/dpkg/dpkg.cfg.d"); strings.Contains(got, "mmdebstrap") {
		t.Errorf("the build's settings are still there:\n%s", got)
	}

	for _, registry := range append([]string{img.Registries.NPM, img.Registries.Pip}, img.Registries.Apt...) {
		if u, err := url.Parse(registry); err != nil || u.Host == "" {
			t.Errorf("the registry %q is no URL", registry)
		}
	}
	if mirror := strings.TrimSuffix(img.Registries.Apt[0], "/"); !strings.Contains(debugfs("cat /etc/apt/sources.list")+debugfs("cat /etc/apt/sources.list.d/0000main.sources"), mirror) {
		t.Errorf("the sources do not name %s", mirror)
	}

	kernel, err := elf.Open(img.Kernel)
	must(t, err)
	defer kernel.Close()
	if kernel.Type != elf.ET_EXEC || kernel.Section(".notes") == nil {
		t.Errorf("the kernel is %v, or lacks the notes that give its PVH entry", kernel.Type)
	}
	modules, err := zip.OpenReader(img.Modules)
	must(t, err)
	defer modules.Close()
	_, err = loadOrder(modules, []string{"kvm_amd", "kvm_intel"})
	must(t, err)
	_, err = loadOrder(modules, []string{"no_such"})
	wantError(t, err, "no module no_such")
}

// The only mirror that this build can reach is a proxy that refuses everything.
func TestAFailedDownloadShowsAptsWordsAndTheWayOut(t *testing.T) {
	if out, _ := exec.Command("apt-config", "dump", "--no-empty", "Acquire::http::Proxy").Output(); len(out) > 0 {
		t.Skip("apt's own proxy setting would win over this test's")
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer proxy.Close()
	t.Setenv("http_proxy", proxy.URL)
	t.Setenv("no_proxy", "")
	dir := t.TempDir()
	_, err := NewCache(dir).Default(t.Context(), quiet)
	wantError(t, err, "cannot build the image: a download failed\n", "403", "\nCheck the network")
	wantOnly(t, dir, "images", "lock")
}

func TestExtractKernelRefusesOtherFiles(t *testing.T) {
	header := make([]byte, 1024)
	wantError(t, extractKernel(io.Discard, header), "not a bzImage")
	copy(header[bzMagic:], "HdrS")
	header[bzPayloadLength+2] = 1
	wantError(t, extractKernel(io.Discard, header), "cut short")
}

type cpioMember struct {
	name               string
	mode, major, minor int
	data               []byte
}

func readCpio(t *testing.T, archive []byte) []cpioMember {
	var members []cpioMember
	for at := 0; ; {
		field := func(n int) int {
			value, err := strconv.ParseUint(string(archive[at+6+8*n:][:8]), 16, 32)
			must(t, err)
			return int(value)
		}
		name := string(archive[at+110:][:field(11)-1])
		if name == "TRAILER!!!" {
			return members
		}
		start := (at + 110 + field(11) + 3) &^ 3
		members = append(members, cpioMember{name, field(1), field(9), field(10), archive[start:][:field(6)]})
		at = (start + field(6) + 3) &^ 3
	}
}

func TestInitramfs(t *testing.T) {
	img := defaultImage(t)
	guest := filepath.Join(t.TempDir(), "guest")
	wantError(t, img.WriteInitramfs(io.Discard, guest), "cohort-guest")
	must(t, os.WriteFile(guest, []byte("guest"), fs.ModePerm))
	var archive, again bytes.Buffer
	must(t, img.WriteInitramfs(&archive, guest))
	must(t, img.WriteInitramfs(&again, guest))
	if !bytes.Equal(archive.Bytes(), again.Bytes()) {
		t.Error("the same inputs gave other bytes")
	}

	members := readCpio(t, archive.Bytes())
	if console := members[1]; console.name != "dev/console" || console.mode != 0o20600 || console.major != 5 || console.minor != 1 {
		t.Errorf("the console is %+v", console)
	}
	if program := members[2]; program.name != "init" || program.mode != 0o100755 || string(program.data) != "guest" {
		t.Errorf("init is %+v", program)
	}
	// Each module's own word on what it needs checks the order.
	var loaded []string
	for _, m := range members[4:] {
		module, err := elf.NewFile(bytes.NewReader(m.data))
		must(t, err)
		if bytes.Contains(m.data, []byte("signature appended")) {
			t.Errorf("%s is still signed", m.name)
		}
		info, err := module.Section(".modinfo").Data()
		must(t, err)
		depends := regexp.MustCompile(`\x00depends=([^\x00]*)`).FindSubmatch(info)[1]
		for need := range strings.FieldsSeq(strings.ReplaceAll(string(depends), ",", " ")) {
			if !slices.Contains(loaded, moduleName(need)) {
				t.Errorf("%s comes before %s", m.name, need)
			}
		}
		_, name, _ := strings.Cut(strings.TrimSuffix(m.name, ".ko"), "-")
		loaded = append(loaded, name)
	}
	if !slices.Contains(loaded, "virtio_blk") || !slices.Contains(loaded, "overlay") {
		t.Errorf("the modules are %q", loaded)
	}
}

func BenchmarkWriteInitramfs(b *testing.B) {
	img := defaultImage(b)
	for b.Loop() {
		must(b, img.WriteInitramfs(io.Discard, os.DevNull))
	}
}
