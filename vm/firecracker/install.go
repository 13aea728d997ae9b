//go:build linux

package firecracker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const (
	pinnedVersion = "1.17.0"
	archiveBytes  = 64 << 20 // several times a release's size
	downloadWait  = 5 * time.Minute
)

// release is an archive as Firecracker's makers publish it.
type release struct {
	url    string
	sha256 string
	suffix string // of each program's name in it
}

// pinned has the release for each GOARCH.
var pinned = map[string]release{
	"amd64": published("x86_64", "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"),
	"arm64": published("aarch64", "e351ebe4f7a16b5873bbd51005d2e6767103cff4d5ebc829df2d3f95a93e2256"),
}

func published(arch, sha256 string) release {
	suffix := "-v" + pinnedVersion + "-" + arch
	return release{"https://github.com/firecracker-microvm/firecracker/releases/download/v" + pinnedVersion + "/firecracker" + suffix + ".tgz", sha256, suffix}
}

// Download returns the path in dir of the pinned firecracker for a GOARCH, and
// downloads it if it is not there. The file's name holds its version.
func Download(ctx context.Context, arch, dir string) (string, error) {
	r, known := pinned[arch]
	if !known {
		return "", fmt.Errorf("there is no Firecracker for %s", arch)
	}
	return (&installer{release: r, dir: dir}).install(ctx)
}

// installer keeps a release's firecracker and jailer in dir.
type installer struct {
	release release
	dir     string
	mu      sync.Mutex
}

// install returns the path of firecracker, and downloads it if it is not there.
func (i *installer) install(ctx context.Context) (string, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	dir, err := filepath.Abs(i.dir)
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, "firecracker"+i.release.suffix)
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	archive, err := i.release.download(ctx)
	if err == nil {
		// firecracker comes last, so that finding it means that both are whole.
		err = errors.Join(os.MkdirAll(dir, 0o700), extract(archive, filepath.Join(dir, "jailer"+i.release.suffix)))
	}
	if err == nil {
		err = extract(archive, program)
	}
	if err != nil {
		return "", problem.New("the download of Firecracker failed: %w", err).Hint("Put firecracker %s on PATH, or check that this host reaches %s", pinnedVersion, i.release.url)
	}
	return program, nil
}

// downloaded lists the path of each firecracker in dir, the latest first. Those that an
// earlier Cohort pinned stay, since only they can continue the memory that they saved.
func (i *installer) downloaded() (programs []string) {
	dir, _ := filepath.Abs(i.dir) // install reports it if this fails
	for _, path := range slices.Backward(hostfs.Children(dir)) {
		if name := filepath.Base(path); strings.HasPrefix(name, "firecracker-v") && strings.HasSuffix(name, i.release.arch()) {
			programs = append(programs, path)
		}
	}
	return programs
}

func (r release) arch() string { return r.suffix[strings.LastIndex(r.suffix, "-"):] }

// download returns the archive only if it has the right checksum.
func (r release) download(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadWait)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	meter := &vm.Meter{Report: vm.ProgressOf(ctx), Text: "Downloading Firecracker " + pinnedVersion}
	meter.Add(0) // Behind a firewall, the wait is for the connection.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %q", response.Status)
	}
	meter.Total = response.ContentLength
	archive, err := io.ReadAll(io.TeeReader(http.MaxBytesReader(nil, response.Body, archiveBytes), meter))
	if err != nil {
		return nil, err
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(archive)); sum != r.sha256 {
		return nil, fmt.Errorf("the archive's SHA-256 is %s instead of %s", sum, r.sha256)
	}
	return archive, nil
}

// extract writes the program that has the same name as target.
func extract(archive []byte, target string) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if err != nil {
			return fmt.Errorf("cannot find %s in the archive: %w", filepath.Base(target), err)
		}
		if path.Base(header.Name) == filepath.Base(target) {
			return hostfs.Replace(target, 0o755, func(program *os.File) error {
				_, err := io.Copy(program, files)
				return err
			})
		}
	}
}
