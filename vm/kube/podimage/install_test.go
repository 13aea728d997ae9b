package podimage

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/image/imagetest"
	"cohort/vm/remote"
)

func TestInstall(t *testing.T) {
	f := newFixture(t)
	if _, err := f.Installed(); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("before: %v", err)
	}
	want := Installed{Repository: f.repository, Arch: "amd64", Build: remote.Digest(f.from.Binaries), HasDefault: true, Registries: f.guest.Registries}
	if got := f.install(); !reflect.DeepEqual(got, want) {
		t.Errorf("installed %+v", got)
	}
	if _, texts := f.take(); !strings.Contains(texts, "lacks Firecracker") {
		t.Errorf("no warning in:\n%s", texts)
	}
	ref := f.image(nil)
	expectFiles(t, ref, map[string]string{
		Program: "755 0 host 1", Program + "-guest": "755 0 guest 1", "/usr/bin/qemu-system-x86_64": "755 0 qemu",
		"/tmp": "1777 0", home: "755 1000", Cache: "755 1000", guestImages: "755 1000", Volumes: "755 0",
		guestImages + "/debian-amd64-1/root": "644 0 default", "/usr/share/doc/qemu/copyright": "755 0 GPL",
		"/etc/resolv.conf": "", "/etc/apt/apt.conf.d/99mmdebstrap": "", "/usr/bin/qemu-system-i386": "",
		"/usr/bin/passwd": "", "/usr/bin/chpasswd": "", "/usr/bin/chage": "", "/usr/bin/ping": "755 0 x",
	})
	if records := filesOf(t, pull(t, ref))["/usr/bin/ping"].PAXRecords; len(records) > 0 {
		t.Errorf("a program keeps %q", records)
	}
	config, err := pull(t, ref).ConfigFile()
	must(t, err)
	if config.Config.User != "1000:1000" || !slices.Contains(config.Config.Env, "COHORT_CACHE="+Cache) {
		t.Errorf("the configuration is %+v", config.Config)
	}
	info, err := os.Stat(f.file)
	must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the record's mode is %v", info.Mode())
	}
}

func TestANewBuildMakesAndPushesOneLayer(t *testing.T) {
	f := newFixture(t)
	f.install()
	f.take()
	must(t, os.WriteFile(filepath.Join(f.from.Binaries, "cohort"), []byte("host 2"), 0o600))
	must(t, f.Install(t.Context(), "", f.from, f.report))
	if _, texts := f.take(); f.builds != 1 || strings.Contains(texts, "Compressing") || strings.Count(texts, "Pushing") != 1 {
		t.Errorf("the root was built %d times, and the second install said:\n%s", f.builds, texts)
	}
	expectFiles(t, f.image(nil), map[string]string{Program: "755 0 host 2"})

	must(t, os.Truncate(filepath.Join(f.from.CacheDir, "pod", "amd64", "root"), headerSize+1))
	if f.install(); f.builds != 2 {
		t.Error("a root that was cut short was not built again")
	}
}

func TestTheOptionalParts(t *testing.T) {
	f := newFixture(t)
	f.suppliers.firecracker = func(context.Context, string, string) (string, error) {
		return makeFolder(t, "downloads", "firecracker-v1", "vmm") + "/firecracker-v1", nil
	}
	f.suppliers.guest = func(context.Context, Source, vm.Progress) (image.Image, error) {
		return image.Image{}, errors.New("no mirror")
	}
	installed := f.install()
	if _, texts := f.take(); !installed.Firecracker || installed.HasDefault || !strings.Contains(texts, "lacks the default guest image: no mirror") {
		t.Errorf("installed %+v, and said:\n%s", installed, texts)
	}
	expectFiles(t, f.image(f.guest), map[string]string{"/usr/local/bin/firecracker": "755 0 vmm", guestImages + "/debian-amd64-1/root": "644 0 default"})
}

func TestAFileDescribesItself(t *testing.T) {
	f := newFixture(t)
	file := filepath.Join(t.TempDir(), "pod.tar")
	must(t, f.suppliers.writeFile(t.Context(), file, f.from, f.report))
	built, builtRef := f.install(), f.image(nil)

	f.from, f.repository = Source{File: file}, f.repository+"-2"
	built.Repository = f.repository
	if got := f.install(); !reflect.DeepEqual(got, built) {
		t.Errorf("the file gave %+v, and the build %+v", got, built)
	}
	ref := f.image(f.guest)
	if _, digest, _ := strings.Cut(builtRef, "@"); ref != f.repository+"@"+digest {
		t.Errorf("the file gave %s, and the build %s", ref, builtRef)
	}
	expectFiles(t, ref, map[string]string{Program: "755 0 host 1"})
}

func TestBadFiles(t *testing.T) {
	f := newFixture(t)
	file := filepath.Join(t.TempDir(), "pod.tar")
	install := func() error { return f.Install(t.Context(), f.repository, Source{File: file}, f.report) }
	expectText(t, install(), "no such file", "pod-linux-ARCH.tar")
	imagetest.Save(t, file, imagetest.Image(t, v1.Config{}, smallDebian(t)))
	expectText(t, install(), "is not a pod's image: it lacks index.json")

	must(t, f.suppliers.writeFile(t.Context(), file, f.from, f.report))
	good, err := os.ReadFile(file)
	must(t, err)
	for want, content := range map[string][]byte{
		"is not a pod's image":       []byte("hello"),
		"unexpected EOF":             good[:bytes.LastIndex(good, []byte("\x28\xb5\x2f\xfd"))+8],
		"it lacks the label":         bytes.Replace(good, []byte(factsLabel), []byte("others.pod"), 1),
		"was made by a newer Cohort": bytes.Replace(good, []byte(`\"version\":1`), []byte(`\"version\":2`), 1),
		"does not match its digest":  bytes.Replace(good, []byte("\x28\xb5\x2f\xfd"), []byte("oops"), 1),
	} {
		must(t, os.WriteFile(file, content, 0o600))
		expectText(t, install(), want)
	}
	if _, err := f.Installed(); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("after the failures: %v", err)
	}
}

func TestBadSources(t *testing.T) {
	f := newFixture(t)
	install := func() error { return f.Install(t.Context(), f.repository, f.from, f.report) }
	f.suppliers.debian = bootstrap
	t.Setenv("PATH", t.TempDir())
	expectText(t, install(), "mmdebstrap", "--image cohort-VERSION-pod-linux-amd64.tar")
	f.from.Binaries = t.TempDir()
	expectText(t, install(), "lacks cohort or cohort-guest for linux-amd64")
	f.from.Arch = "s390x"
	expectText(t, install(), `"s390x"`, "amd64 or arm64")
}

func TestBadRepositories(t *testing.T) {
	f := newFixture(t)
	install := func(repository string) error { return f.Install(t.Context(), repository, f.from, f.report) }
	expectText(t, install(""), "needs a repository", exampleRepository)
	for _, name := range []string{"cohort", "team/cohort", f.repository + ":v1", f.repository + "/Team", "http://" + f.repository} {
		_, err := newRegistry(name, f.report)
		expectText(t, err, "is not the name of a repository", exampleRepository)
	}
	private := imagetest.NewRegistry(t, true)
	expectText(t, install(private.Host+"/cohort"), "refuses a push", "docker login "+private.Host)
	if f.builds > 0 {
		t.Error("the refusal came after the build")
	}
	t.Setenv("DOCKER_CONFIG", private.Dir)
	must(t, install(private.Host+"/cohort"))
	private.Stop()
	expectText(t, install(""), "connection refused", "Check the name and the network")
}

// answering is a transport that reaches nothing.
type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) {
	return httptest.NewRecorder().Result(), nil
}

func TestPlainHTTPIsOnlyForTheLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{"http://127.0.0.1:5000": true, "http://[::1]": true, "http://localhost:1": true, "https://192.0.2.1": true, "http://192.0.2.1": false} {
		response, err := encrypted{answering{}}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		if err == nil {
			response.Body.Close()
		}
		if allowed != (err == nil) {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestADamagedRecordIsMendedAndANewerOneKept(t *testing.T) {
	f := newFixture(t)
	f.install()
	must(t, os.Truncate(f.file, 20))
	if _, err := f.Installed(); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("a damaged record: %v", err)
	}
	f.install()
	must(t, os.WriteFile(f.file, []byte(`{"version": 2}`), 0o600))
	expectText(t, f.Install(t.Context(), f.repository, f.from, f.report), "newer Cohort")
}
