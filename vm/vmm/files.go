//go:build linux

package vmm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/problem"
)

// formatVersion is the newest layout of a machine's folder that this code reads.
const formatVersion = 1

// Versioned starts every stored record.
type Versioned struct {
	Version int `json:"version"`
}

// Current starts the records that this code writes.
var Current = Versioned{formatVersion}

var errNewer = problem.New("a newer Cohort wrote it").Hint("Upgrade Cohort to use it")

// ErrDamaged marks a file that can be read and makes no sense.
var ErrDamaged = vm.ErrDamaged

// ReadRecord refuses a record that a newer Cohort wrote.
func ReadRecord(path string, record any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var v Versioned
	if json.Unmarshal(data, &v) == nil && v.Version > formatVersion {
		return fmt.Errorf("cannot read %s: %w", path, errNewer)
	}
	if err := json.Unmarshal(data, record); err != nil {
		return fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return nil
}

// WriteRecord replaces path in one step. It does not sync.
func WriteRecord(path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".tmp", data, 0o600); err != nil {
		os.Remove(path + ".tmp")
		return err
	}
	return os.Rename(path+".tmp", path)
}

// SyncPaths makes files, or folders' entries, survive a power cut.
func SyncPaths(paths ...string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Exists reports whether path is there, or may be.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// children returns the paths in dir, in order. A folder that cannot be read has none.
func children(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		paths = append(paths, filepath.Join(dir, e.Name()))
	}
	return paths
}

// LinkAll hard-links the files of one folder into another, which it creates if
// it must. Given prefixes, it takes only the names that start with one.
func LinkAll(from, to string, prefixes ...string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, e := range entries {
		if len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(e.Name(), p) }) {
			continue
		}
		if err := os.Link(filepath.Join(from, e.Name()), filepath.Join(to, e.Name())); err != nil {
			return err
		}
	}
	return nil
}

// spaceUsed is what the files at paths take on the host. Missing ones take none.
func spaceUsed(paths ...string) (total int64) {
	for _, path := range paths {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil {
			total += stat.Blocks * 512
		}
	}
	return total
}

// formatDisk makes a sparse file that holds an empty ext4.
func formatDisk(ctx context.Context, path string, size int64) error {
	var mke2fs string
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if found, err := exec.LookPath(name); err == nil {
			mke2fs = found
			break
		}
	}
	if mke2fs == "" {
		return problem.New("mke2fs is not installed").Hint("Install the package e2fsprogs")
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(path, size); err != nil {
		return err
	}
	// The file reads as zeros already, so the journal need not be written. With meta_bg
	// the disk can grow without the thousand blocks that resize_inode would write for that.
	cmd := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0",
		"-E", "lazy_journal_init=1", "-O", "^resize_inode,meta_bg", path)
	if out, err := cmd.CombinedOutput(); err != nil {
		return problem.New("cannot format the disk: %w", err).Detail("%s", bytes.TrimSpace(out))
	}
	return nil
}

// CloneFile copies by reflink where the file system has that, and otherwise
// copies only the parts that are not holes. It does not sync.
func CloneFile(ctx context.Context, from, to string) (err error) {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dst.Close()) }()
	return CloneContent(ctx, dst, src)
}

// CloneContent is CloneFile into an open, empty file.
func CloneContent(ctx context.Context, dst, src *os.File) error {
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return nil
	}
	size, err := src.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := dst.Truncate(size); err != nil {
		return err
	}
	for offset := int64(0); ctx.Err() == nil; {
		if offset, err = copyExtent(dst, src, offset); errors.Is(err, unix.ENXIO) {
			return nil // only a hole is left
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// copyExtent copies some of the next data at or after offset, and returns where
// it stopped.
func copyExtent(dst, src *os.File, offset int64) (int64, error) {
	const most = 32 << 20 // between looks at the context
	start, err := src.Seek(offset, unix.SEEK_DATA)
	if err != nil {
		return 0, err
	}
	end, err := src.Seek(start, unix.SEEK_HOLE)
	if err != nil {
		return 0, err
	}
	for _, f := range []*os.File{src, dst} {
		if _, err := f.Seek(start, io.SeekStart); err != nil {
			return 0, err
		}
	}
	n, err := io.CopyN(dst, src, min(end-start, most))
	return start + n, err
}

// digHoles gives back the space that runs of zeros take in a file.
func digHoles(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	const blockSize = 256 << 10
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	var hole int64 // where the present run of zeros began
	for offset := int64(0); ; offset += blockSize {
		n, err := f.ReadAt(block, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if bytes.Equal(block[:n], zeros) {
			continue
		}
		if hole < offset {
			// Where this fails the file is only larger.
			_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole, offset-hole)
		}
		if n < blockSize {
			return nil
		}
		hole = offset + blockSize
	}
}
