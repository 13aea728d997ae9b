package vmm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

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

// findMke2fs looks at Homebrew's first, which is not on PATH, where Android's tools put one of theirs.
func findMke2fs() (string, error) {
	for _, name := range []string{"/opt/homebrew/opt/e2fsprogs/sbin/mke2fs", "mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if found, err := exec.LookPath(name); err == nil {
			return found, nil
		}
	}
	return "", problem.New("mke2fs is not installed").Hint("Install the package e2fsprogs")
}

// formatDisk makes a sparse file that holds an empty ext4.
func formatDisk(ctx context.Context, path string, size int64) error {
	mke2fs, err := findMke2fs()
	if err != nil {
		return err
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
		if data, err := f.Seek(offset, unix.SEEK_DATA); err == nil {
			offset = data &^ (blockSize - 1) // Reading a hole would fill the host's cache with zeros.
		} else if errors.Is(err, unix.ENXIO) {
			offset, _ = f.Seek(0, io.SeekEnd) // The read fails too.
		}
		n, err := f.ReadAt(block, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if bytes.Equal(block[:n], zeros) {
			continue
		}
		if hole < offset {
			// Where this fails the file is only larger.
			_ = hostfs.PunchHole(f, hole, offset-hole)
		}
		if n < blockSize {
			return nil
		}
		hole = offset + blockSize
	}
}
