package hostfs

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// CloneFile copies by reflink where the file system has that, and otherwise
// copies only the parts that are not holes. It does not sync.
func CloneFile(ctx context.Context, from, to string) (err error) {
	if cloneByName(from, to) == nil {
		return nil
	}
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
	if cloneOpen(dst, src) == nil {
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
	start, end, err := findExtent(src, offset)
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

// findExtent returns unix.ENXIO if there is none.
func findExtent(f *os.File, offset int64) (start, end int64, err error) {
	if start, err = f.Seek(offset, unix.SEEK_DATA); err == nil {
		end, err = f.Seek(start, unix.SEEK_HOLE)
	} else if errors.Is(err, unix.EINVAL) { // gVisor's tmpfs does not tell data from holes.
		start = offset
		if end, err = f.Seek(0, io.SeekEnd); err == nil && end <= start {
			err = unix.ENXIO
		}
	}
	return start, end, err
}
