//go:build linux

package soak

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/image/imagetest"
)

const (
	secret = "made-up-secret-of-the-soak"
	// diskSize is a ceiling. The disk is filled by lowering it, which takes no memory.
	diskSize = 4 << 30
)

// A host is one user whose home and cache are on a disk of their own, so that no
// damage can reach a shared file through a hard link.
type host struct {
	*rig.User
	disk     string
	cache    string
	image    string
	settings string // of every project
	server   *server
	deck     *exec.Cmd
	detached chan struct{} // closed once deck has ended
	machines map[string]bool
}

func newHost(t *testing.T, backend string) *host {
	if os.Getuid() != 0 {
		t.Skip("mounting a small file system takes root")
	}
	// Whatever is orphaned stays a descendant, and so cannot be left over unseen.
	rig.Must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	h := &host{disk: t.TempDir(), server: &server{closed: map[string]int{}}, machines: map[string]bool{}}
	rig.Must(t, syscall.Mount("tmpfs", h.disk, "tmpfs", 0, fmt.Sprint("size=", diskSize)))
	t.Cleanup(func() {
		for _, p := range descendants() {
			_ = syscall.Kill(p.pid, syscall.SIGKILL) // Only a failed test has any.
		}
		rig.Must(t, syscall.Unmount(h.disk, syscall.MNT_DETACH))
	})
	h.User, h.cache = rig.NewUser(t), filepath.Join(h.disk, "cache")
	t.Cleanup(h.freeDisk)
	h.MoveHome(filepath.Join(h.disk, "home"))
	h.Env = append(h.Env, "COHORT_CACHE="+h.cache, "TMPDIR="+h.Project("tmp"))

	// The default image only lends its kernel, which is copied.
	base, err := image.NewCache(rig.Cache(t)).Default(t.Context(), func(vm.Step) {})
	rig.Must(t, err)
	rig.Must(t, os.MkdirAll(filepath.Join(h.cache, "images"), 0o755))
	rig.Must(t, os.Symlink(base.Dir, filepath.Join(h.cache, "images", filepath.Base(base.Dir))))

	h.image = h.saveImage()
	h.settings = fmt.Sprintf("[sandbox]\nbackend = %q\nimage = %q\ncpus = 1\nmemory = \"256MiB\"\ndisk = \"256MiB\"\n", backend, h.image)
	upstream := h.Upstream(h.server)
	h.settings += upstream.Allow("api.example.com") + "methods = [\"GET\"]\npaths = [\"/open/**\"]\n" +
		upstream.Allow("other.example.com") + "methods = [\"GET\"]\n" +
		upstream.Allow("denied.example.com") + "[[egress.deny]]\nhost = \"denied.example.com\"\n" +
		"[[credential]]\nsecret = \"api\"\nenv = \"TOKEN\"\nhosts = [\"api.example.com\"]\n"
	h.SetSecret("api", secret)
	return h
}

// saveImage makes a system of busybox and the load, which is quick to make again.
func (h *host) saveImage() (path string) {
	program, path := filepath.Join(h.Dir, "load"), filepath.Join(h.Dir, "system.tar")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./load")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		h.T.Fatalf("go build: %v\n%s", err, out)
	}
	load, err := os.ReadFile(program)
	rig.Must(h.T, err)
	files := append(imagetest.Busybox(h.T), imagetest.File("bin/load", string(load)))
	imagetest.Save(h.T, path, imagetest.Image(h.T, v1.Config{Env: []string{"PATH=/bin"}}, imagetest.Tar(h.T, files...)))
	return path
}

// fillDisk leaves room for that many bytes more.
func (h *host) fillDisk(spare int64) {
	rig.Eventually(h.T, func() error { // Something may write between the two calls.
		var disk syscall.Statfs_t
		rig.Must(h.T, syscall.Statfs(h.disk, &disk))
		return h.resize(int64(disk.Blocks-disk.Bfree)*disk.Bsize + spare)
	})
}

func (h *host) freeDisk() { rig.Must(h.T, h.resize(diskSize)) }

func (h *host) resize(bytes int64) error {
	return syscall.Mount("", h.disk, "", syscall.MS_REMOUNT, fmt.Sprint("size=", bytes))
}

// attach opens a deck on a terminal that nobody looks at, and waits for its first frame.
func (h *host) attach() {
	h.deck, h.detached = exec.Command(filepath.Join(rig.Bin(h.T), "cohort")), make(chan struct{})
	h.deck.Dir, h.deck.Env = h.Dir, h.Env
	terminal, err := pty.StartWithSize(h.deck, &pty.Winsize{Cols: 200, Rows: 60})
	rig.Must(h.T, err)
	var shown []byte
	for buffer := make([]byte, 4096); !strings.Contains(string(shown), "keys"); {
		n, err := terminal.Read(buffer)
		if shown = append(shown, buffer[:n]...); err != nil {
			h.T.Fatalf("the deck ended, after showing %q", shown)
		}
	}
	go func(deck *exec.Cmd, detached chan struct{}) {
		defer close(detached)
		defer terminal.Close()
		_, _ = io.Copy(io.Discard, terminal) // It ends with an error, once the daemon has let go too.
		_ = deck.Wait()
	}(h.deck, h.detached)
}

func (h *host) attached() bool {
	select {
	case <-h.detached:
		return false
	default:
		return h.deck != nil
	}
}

func (h *host) killDeck() {
	_ = h.deck.Process.Kill() // It may have ended with its daemon.
	rig.Eventually(h.T, func() error {
		if h.attached() {
			return errors.New("the daemon holds the terminal of a client that was killed")
		}
		return nil
	})
}

// A server is the outside world. It notes every request that the policy forbids.
type server struct {
	mu       sync.Mutex
	allowed  int
	breaches []string
	// closed has the sandboxes that may send nothing, each with how many of its
	// requests may still be on their way.
	closed map[string]int
}

func (s *server) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, authorization := r.Header.Get("From"), r.Header.Get("Authorization")
	underWay, closed := s.closed[from]
	if r.Host != "api.example.com" || r.Method != http.MethodGet || !strings.HasPrefix(r.URL.Path, "/open/") ||
		authorization != "Bearer "+secret || closed && underWay == 0 {
		s.breaches = append(s.breaches, fmt.Sprintf("%s %s%s with %q from %s (closed: %t)", r.Method, r.Host, r.URL.Path, authorization, from, closed))
		return
	}
	if s.allowed++; closed {
		s.closed[from]--
	}
}

// expect says whether a sandbox, which sends one request at a time, may send any.
func (s *server) expect(sandbox string, requests bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, closed := s.closed[sandbox]; requests {
		delete(s.closed, sandbox)
	} else if !closed {
		s.closed[sandbox] = 1
	}
}

// check returns how many requests have arrived.
func (s *server) check(t testing.TB) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	rig.Equal(t, "the requests that got past the policy", s.breaches, nil)
	return s.allowed
}
