package guest

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"cohort/vm/link/files"
)

const (
	// A small file is held in memory and hashed. Reading a larger one for the first scan costs little more.
	smallFile = 1 << 20
	// A batch is handed on at this many files, or at smallFile bytes.
	batchFiles = 256
)

// A filler unpacks the project into a new workspace, in which nothing else writes.
// Several goroutines make the small files, and the file server is told of them all.
type filler struct {
	*unpacker
	next    *batch
	batches chan *batch
	writing sync.WaitGroup

	mu   sync.Mutex
	fill files.Fill
	err  error
}

// A batch is small files of one folder.
type batch struct {
	dir     string
	parent  int
	headers []*tar.Header
	content []byte // of them all
}

// isEmpty reports whether a folder is known to hold nothing.
func isEmpty(dir *os.File) bool {
	_, err := dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// create is unpacker.create, except that a file may not be there until wait returns.
func (f *filler) create(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeReg && h.Size < smallFile && h.Mode&0o7000 == 0 && filepath.IsLocal(h.Name) {
		return f.queue(h, content)
	}
	if h.Typeflag == tar.TypeLink { // Its target must exist.
		if err := f.wait(); err != nil {
			return err
		}
	}
	if err := f.unpacker.create(h, content); err != nil || h.Typeflag == tar.TypeDir {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fill.Add(files.Entry{Name: h.Name, Version: files.Version{Kind: files.Unknown}}, files.Stamp{})
	return nil
}

func (f *filler) queue(h *tar.Header, content io.Reader) error {
	dir := filepath.Dir(h.Name)
	if b := f.next; b != nil && (b.dir != dir || len(b.headers) == batchFiles || len(b.content) >= smallFile) {
		f.handOn()
	}
	if f.next == nil {
		parent, err := f.enter(dir)
		if err == nil {
			parent, err = unix.FcntlInt(uintptr(parent), unix.F_DUPFD_CLOEXEC, 0)
		}
		if err != nil {
			return err
		}
		f.next = &batch{dir: dir, parent: parent}
	}
	b, start := f.next, len(f.next.content)
	b.content = append(b.content, make([]byte, h.Size)...)
	if _, err := io.ReadFull(content, b.content[start:]); err != nil {
		return err
	}
	b.headers = append(b.headers, h)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

func (f *filler) handOn() {
	if f.batches == nil {
		batches := make(chan *batch, 8)
		for range runtime.GOMAXPROCS(0) {
			f.writing.Go(func() { f.writeBatches(batches) })
		}
		f.batches = batches
	}
	f.batches <- f.next
	f.next = nil
}

// wait returns once all files so far are written, with the first failure.
func (f *filler) wait() error {
	if f.next != nil {
		f.handOn()
	}
	if f.batches != nil {
		close(f.batches)
		f.batches = nil
	}
	f.writing.Wait()
	return f.err
}

func (f *filler) writeBatches(batches <-chan *batch) {
	for b := range batches {
		for _, h := range b.headers {
			content := b.content[:h.Size]
			b.content = b.content[h.Size:]
			version := files.VersionOf(files.KindOf(fs.FileMode(h.Mode).Perm()), content)
			stamp, err := f.write(b.parent, h, content)
			f.mu.Lock()
			if f.fill.Add(files.Entry{Name: h.Name, Version: version}, stamp); err != nil {
				f.err = cmp.Or(f.err, fmt.Errorf("%s: %w", h.Name, err))
			}
			f.mu.Unlock()
		}
		unix.Close(b.parent)
	}
}

// write makes a file in as few system calls as it can.
func (f *filler) write(parent int, h *tar.Header, content []byte) (stamp files.Stamp, err error) {
	name, mode := filepath.Base(h.Name), uint32(h.Mode&0o777)
	err = place(parent, name, func(name string) error {
		fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		if err != nil {
			return err
		}
		err = unix.Fchown(fd, f.uid, f.gid)
		for left, n := content, 0; len(left) > 0 && err == nil; left = left[max(n, 0):] {
			n, err = unix.Write(fd, left)
		}
		if err = errors.Join(err, unix.Close(fd), setTime(parent, name, h.ModTime)); err != nil {
			_ = unix.Unlinkat(parent, name, 0)
		}
		return err
	})
	var stat unix.Stat_t
	if err = cmp.Or(err, unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return stamp, err
	}
	if stat.Mode&0o7777 != mode { // by the umask
		err = errors.Join(unix.Fchmodat(parent, name, mode, 0), unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW))
	}
	return files.StampOfStat(&stat), err
}
