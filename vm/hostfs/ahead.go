package hostfs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// CloneAhead is CloneFile for a file that is still being written, though not made longer.
// Once that has stopped, catchUp completes the copy. It writes only what differs.
func CloneAhead(ctx context.Context, from, to string) (catchUp func(context.Context) error, err error) {
	src, err := os.Open(from)
	if err != nil {
		return nil, err
	}
	defer src.Close()
	if canReflink(src, to) {
		return func(ctx context.Context) error { return CloneFile(ctx, from, to) }, nil
	}
	return func(ctx context.Context) error { return update(ctx, from, to) }, CloneFile(ctx, from, to)
}

// canReflink tries it, and leaves nothing at to.
func canReflink(src *os.File, to string) bool {
	defer os.Remove(to)
	if cloneByName(src.Name(), to) == nil {
		return true
	}
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return false
	}
	defer dst.Close()
	return cloneOpen(dst, src) == nil
}

// A piece is what one goroutine compares, in blocks that stay in its CPU's cache.
const pieceBytes, blockBytes = 16 << 20, 128 << 10

func update(ctx context.Context, from, to string) (err error) {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dst.Close()) }()
	size, err := src.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	group, work := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for at := int64(0); at < size && work.Err() == nil; at += pieceBytes {
		group.Go(func() error { return updatePiece(src, dst, at, min(at+pieceBytes, size)) })
	}
	return errors.Join(group.Wait(), ctx.Err())
}

func updatePiece(src, dst *os.File, at, end int64) error {
	var theirs, ours []byte
	for ; ; at += blockBytes {
		if at = min(nextData(src, at, end), nextData(dst, at, end)); at >= end {
			return nil
		}
		if theirs == nil {
			theirs, ours = make([]byte, blockBytes), make([]byte, blockBytes)
		}
		n := min(blockBytes, end-at)
		_, srcErr := src.ReadAt(theirs[:n], at)
		_, err := dst.ReadAt(ours[:n], at)
		if err = errors.Join(srcErr, err); err == nil && !bytes.Equal(theirs[:n], ours[:n]) {
			_, err = dst.WriteAt(theirs[:n], at)
		}
		if err != nil {
			return err
		}
	}
}

// nextData skips a hole, as far as end.
func nextData(f *os.File, at, end int64) int64 {
	data, err := unix.Seek(int(f.Fd()), at, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return end
	} else if err != nil {
		return at // The read says what is wrong.
	}
	return data
}
