// Package imagetest builds OCI images for tests, and serves them from a real registry.
// The registry is a child process that ends with its test.
package imagetest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"
)

// Capability is the PAX record, and the value of it, that `setcap cap_chown+ep` makes.
const (
	Capability = "SCHILY.xattr.security.capability"
	CapChown   = "\x01\x00\x00\x02\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Entry is one member of a layer.
type Entry struct {
	tar.Header
	Text string
}

// File is a file of root's that all may read and run.
func File(name, text string) Entry {
	return Entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o755, Size: int64(len(text))}, text}
}

// Dir is a folder of root's.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: target}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}}
}

// Tar returns a layer.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, entry := range entries {
		must(t, archive.WriteHeader(&entry.Header))
		_, err := io.WriteString(archive, entry.Text)
		must(t, err)
	}
	must(t, archive.Close())
	return layer.Bytes()
}

// Busybox returns the entries of a system like Alpine: /bin/busybox with a link
// for each of its tools, and no bash.
func Busybox(t testing.TB) []Entry {
	t.Helper()
	program, err := os.ReadFile("/bin/busybox")
	must(t, err)
	tools, err := exec.Command("/bin/busybox", "--list").Output()
	must(t, err)
	entries := []Entry{File("bin/busybox", string(program))}
	for tool := range strings.FieldsSeq(string(tools)) {
		if tool != "busybox" {
			entries = append(entries, Symlink("bin/"+tool, "/bin/busybox"))
		}
	}
	return entries
}

// Image returns an image for this machine.
func Image(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config})
	must(t, err)
	for _, content := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil })
		must(t, err)
		img, err = mutate.AppendLayers(img, layer)
		must(t, err)
	}
	return img
}

// Save writes a file as `docker save` does.
func Save(t testing.TB, path string, img v1.Image) {
	t.Helper()
	must(t, tarball.WriteToFile(path, name.MustParseReference("saved:latest"), img))
}

// Registry is Debian's docker-registry on the loopback.
type Registry struct {
	t    testing.TB
	Host string
	// Dir holds its blobs, and a config.json with its login, as DOCKER_CONFIG does.
	Dir     string
	process *exec.Cmd
}

var login = authn.Basic{Username: "me", Password: "made-up"}

// NewRegistry starts a registry. A private one wants the login in Dir.
func NewRegistry(t testing.TB, private bool) *Registry {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &Registry{t: t, Host: free.Addr().String(), Dir: t.TempDir()}
	hash, err := bcrypt.GenerateFromPassword([]byte(login.Password), bcrypt.MinCost)
	must(t, err)
	settings := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: .}}\nhttp: {addr: %q}\n", r.Host)
	if private {
		settings += "auth: {htpasswd: {realm: test, path: htpasswd}}\n"
	}
	for file, text := range map[string]string{
		"registry.yml": settings,
		"htpasswd":     login.Username + ":" + string(hash),
		"config.json":  fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, r.Host, login.Username, login.Password),
	} {
		must(t, os.WriteFile(filepath.Join(r.Dir, file), []byte(text), 0o600))
	}
	r.process = exec.Command("docker-registry", "serve", "registry.yml")
	r.process.Dir = r.Dir
	must(t, free.Close())
	must(t, r.process.Start())
	t.Cleanup(r.Stop)
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", r.Host)
		if err == nil {
			must(t, conn.Close())
			return r
		} else if time.Since(start) > time.Minute {
			t.Fatal(err)
		}
	}
}

// Stop ends the registry, and with it this process's idle connections to it.
func (r *Registry) Stop() {
	_ = r.process.Process.Kill() // it may have been stopped before
	_ = r.process.Wait()
	remote.DefaultTransport.(*http.Transport).CloseIdleConnections()
}

// Push stores an image or an index, and returns its whole reference.
func (r *Registry) Push(tag string, what remote.Taggable) string {
	r.t.Helper()
	ref, err := name.ParseReference(r.Host + "/" + tag)
	must(r.t, err)
	must(r.t, remote.Push(ref, what, remote.WithAuth(&login)))
	return ref.String()
}
