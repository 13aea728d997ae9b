//go:build linux

package pack

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

type chunk [256 << 10]byte

var (
	chunks = sync.Pool{New: func() any { return new(chunk) }}
	zeros  chunk
)

// A span starts at an offset of an open file. An os.File would cost more system calls than a small file's content does.
type span struct {
	fd     int
	offset int64
}

// read fills buffer from so far into s. It returns io.ErrUnexpectedEOF if the file ends before.
func (s span) read(buffer []byte, at int64) error { return s.transfer(unix.Pread, buffer, at) }

func (s span) write(data []byte, at int64) error { return s.transfer(unix.Pwrite, data, at) }

func (s span) transfer(call func(int, []byte, int64) (int, error), data []byte, at int64) error {
	for len(data) > 0 {
		n, err := call(s.fd, data, s.offset+at)
		if err != nil {
			return err
		} else if n == 0 {
			return io.ErrUnexpectedEOF
		}
		data, at = data[n:], at+int64(n)
	}
	return nil
}

// skipHole returns the first place from at on that may have data. It never skips the last byte, whose reading shows that the file is long enough.
func (s span) skipHole(at, size int64) int64 {
	if at >= size {
		return at
	}
	data, err := unix.Seek(s.fd, s.offset+at, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size - 1
	} else if err != nil {
		return at
	}
	return min(data-s.offset, size-1)
}

func isZero(part []byte) bool { return bytes.Equal(part, zeros[:len(part)]) }

// copySpan writes where nothing has been written yet, so it can leave holes for zeros. It always writes the end.
func copySpan(to, from span, size int64) error {
	buffer := chunks.Get().(*chunk)
	defer chunks.Put(buffer)
	for at := int64(0); at < size; {
		part := buffer[:min(size-at, int64(len(buffer)))]
		err := from.read(part, at)
		if err == nil && (size-at == int64(len(part)) || !isZero(part)) {
			err = to.write(part, at)
		}
		if err != nil {
			return err
		}
		if at += int64(len(part)); isZero(part) {
			at = from.skipHole(at, size)
		}
	}
	return nil
}

// fillFile gives a new file its content. Most are too small for holes, and take one system call, each of which is dear under gVisor.
func fillFile(fd int, from span, size int64) error {
	if size > int64(len(zeros)) {
		return copySpan(span{fd, 0}, from, size)
	}
	for end := from.offset + size; from.offset < end; {
		if n, err := unix.Sendfile(fd, from.fd, &from.offset, int(end-from.offset)); err != nil {
			return err
		} else if n == 0 {
			return io.ErrUnexpectedEOF
		}
	}
	return nil
}

// sameContent is false if either cannot be read.
func sameContent(a, b span, size int64) bool {
	first, second := chunks.Get().(*chunk), chunks.Get().(*chunk)
	defer chunks.Put(first)
	defer chunks.Put(second)
	for at := int64(0); at < size; {
		n := min(size-at, int64(len(first)))
		if a.read(first[:n], at) != nil || b.read(second[:n], at) != nil || !bytes.Equal(first[:n], second[:n]) {
			return false
		}
		if at += n; isZero(first[:n]) {
			at = min(a.skipHole(at, size), b.skipHole(at, size))
		}
	}
	return true
}

// once does the work for a file with several names at the first of them. The others wait for its result.
func once[T any](done *sync.Map, link uint64, work func() (T, error)) (T, error) {
	first, _ := done.LoadOrStore(link, sync.OnceValues(work))
	return first.(func() (T, error))()
}
