package hostfs

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// cloneByName is for a system that cannot clone into an open file.
func cloneByName(string, string) error { return errors.ErrUnsupported }

func cloneOpen(dst, src *os.File) error { return unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) }

// PunchHole frees part of a file, which then reads as zeros.
func PunchHole(f *os.File, offset, length int64) error {
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

// GrowPipe asks for a pipe that holds size bytes. One that stays small is only slower.
func GrowPipe(pipe *os.File, size int) {
	_ = Control(pipe, func(fd int) error { _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size); return err })
}

// Pin opens path without following a symlink at its end. Nothing can redirect the result.
func Pin(path string) (Pinned, error) {
	f, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return Pinned{}, err
	}
	info, err := f.Stat()
	if err != nil {
		return Pinned{}, errors.Join(err, f.Close())
	}
	return Pinned{Path: "/proc/self/fd/" + strconv.Itoa(int(f.Fd())), Type: info.Mode().Type(), release: f.Close}, nil
}
