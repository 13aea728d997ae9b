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
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const (
	pinnedVersion = "1.15.1"
	archiveBytes  = 64 << 20 // several times a release's size
	downloadWait  = 5 * time.Minute
)

// release is an archive as Firecracker's makers publish it.
type release struct {
	url    string
	sha256 string
	suffix string // of each program's name in it
}

var pinned = release{
	url:    "https://github.com/firecracker-microvm/firecracker/releases/download/v" + pinnedVersion + "/firecracker-v" + pinnedVersion + "-x86_64.tgz",
	sha256: "d4a32ab2322d887ca1bc4a4e7afa9cc35393e6362dfc2b3becb389d362e4275a",
	suffix: "-v" + pinnedVersion + "-x86_64",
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
