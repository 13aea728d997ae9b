package podimage

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/image/imagetest"
	"cohort/vm/problem"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(problem.Text(err))
	}
}

func expectText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := problem.Text(err); !strings.Contains(text, part) {
			t.Errorf("the error lacks %q: %s", part, text)
		}
	}
}

// makeFolder makes a private folder of files, from pairs of a name and a text.
func makeFolder(t *testing.T, name string, files ...string) string {
	dir := filepath.Join(t.TempDir(), name)
	must(t, os.Mkdir(dir, 0o700))
	for i := 0; i < len(files); i += 2 {
		must(t, os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600))
	}
	return dir
}

func makeGuest(t *testing.T, name, id string) *image.Image {
	manifest := fmt.Sprintf(`{"version": 1, "id": %q, "arch": "amd64", "registries": {"npm": "https://npm.test"},
		"kernel": {"name": "k"}, "modules": {"name": "m"}, "layers": [{"name": "root", "size": %d}]}`, id, len(id))
	guest, err := image.Open(makeFolder(t, name, "image.json", manifest, "k", "", "m", "", "root", id))
	must(t, err)
	return &guest
}

// A fixture has a Store whose suppliers give a few bytes, and a real registry behind a proxy that counts.
type fixture struct {
	*Store
	t          *testing.T
	from       Source
	guest      *image.Image // the default
	registry   *imagetest.Registry
	repository string

	mu       sync.Mutex
	steps    []vm.Step
	requests []string
	builds   int // of the root
}

func newFixture(t *testing.T) *fixture {
	t.Setenv("DOCKER_CONFIG", makeFolder(t, "docker", "config.json", "{}"))
	f := &fixture{t: t, guest: makeGuest(t, "debian-amd64-1", "default"), registry: imagetest.NewRegistry(t, false)}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.registry.Host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		f.requests = append(f.requests, r.Method+" "+r.URL.Path)
		f.mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	f.repository = server.Listener.Addr().String() + "/team/cohort"
	f.from = Source{Binaries: makeFolder(t, "bin", "cohort", "host 1", "cohort-guest", "guest 1"), Arch: "amd64", CacheDir: t.TempDir()}
	f.from.Images = image.NewCache(f.from.CacheDir)
	f.Store = &Store{file: filepath.Join(t.TempDir(), "state", "image.json"), suppliers: suppliers{
		debian: func(_ context.Context, _ Source, read func(io.Reader) error, _ vm.Progress) error {
			f.builds++
			return read(bytes.NewReader(smallDebian(t)))
		},
		firecracker: noFirecracker,
		guest:       func(context.Context, Source, vm.Progress) (image.Image, error) { return *f.guest, nil },
	}}
	return f
}

func noFirecracker(context.Context, string, string) (string, error) {
	return "", errors.New("no network")
}

func smallDebian(t *testing.T) []byte {
	setuid, setgid, capable := imagetest.File("./usr/bin/passwd", "x"), imagetest.File("./usr/bin/chage", "x"), imagetest.File("./usr/bin/ping", "x")
	setuid.Mode, setgid.Mode, capable.PAXRecords = 0o4755, 0o2755, map[string]string{imagetest.Capability: imagetest.CapChown}
	return imagetest.Tar(t, setuid, setgid, capable, imagetest.Link("./usr/bin/chpasswd", "./usr/bin/passwd"),
		imagetest.File("./usr/bin/qemu-system-x86_64", "qemu"), imagetest.File("./usr/bin/qemu-system-i386", "qemu"),
		imagetest.Symlink("./bin", "usr/bin"), imagetest.File("./usr/share/doc/qemu/copyright", "GPL"),
		imagetest.File("./etc/resolv.conf", "of the host"), imagetest.File("./etc/apt/apt.conf.d/99mmdebstrap", "a proxy's login"))
}

func (f *fixture) report(step vm.Step) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.steps = append(f.steps, step)
}

// take returns the requests and the reported texts since it was last called, a line for each.
func (f *fixture) take() (requests, texts string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, step := range f.steps {
		texts += step.Text + "\n"
	}
	requests = strings.Join(f.requests, "\n")
	f.requests, f.steps = nil, nil
	return requests, texts
}

func (f *fixture) install() Installed {
	f.t.Helper()
	must(f.t, f.Install(f.t.Context(), f.repository, f.from, f.report))
	installed, err := f.Installed()
	must(f.t, err)
	return installed
}

func (f *fixture) image(guest *image.Image, folders ...string) string {
	f.t.Helper()
	ref, err := f.Image(f.t.Context(), guest, folders, f.report)
	must(f.t, err)
	return ref
}

func pull(t *testing.T, ref string) v1.Image {
	t.Helper()
	digest, err := name.NewDigest(ref)
	must(t, err)
	img, err := remote.Image(digest)
	must(t, err)
	return img
}

// filesOf returns what a container would see, by absolute path. Long files have no text.
func filesOf(t *testing.T, img v1.Image) map[string]imagetest.Entry {
	t.Helper()
	flat := mutate.Extract(img)
	defer flat.Close()
	files := map[string]imagetest.Entry{}
	for archive := tar.NewReader(flat); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		var text []byte
		if h.Size < 4096 {
			text, err = io.ReadAll(archive)
			must(t, err)
		}
		files[path.Join("/", h.Name)] = imagetest.Entry{Header: *h, Text: string(text)}
	}
}

// expectFiles compares each path's "MODE OWNER TEXT". One that is to be missing has "".
func expectFiles(t *testing.T, ref string, want map[string]string) {
	t.Helper()
	files := filesOf(t, pull(t, ref))
	for name, want := range want {
		got := ""
		if f, found := files[name]; found {
			got = strings.TrimSpace(fmt.Sprintf("%o %d %s", f.Mode, f.Uid, f.Text))
		}
		if got != want {
			t.Errorf("%s is %q, not %q", name, got, want)
		}
	}
}
