package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

const maxUnsized = 16 << 20

// IsUnsized reports whether a plain file may hold more or less than its size says, as those in /proc and /sys do.
func IsUnsized(info fs.FileInfo) bool {
	const largestPage = 64 << 10
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.Mode().IsRegular() && stat.Blocks == 0 && info.Size() <= largestPage
}

// ReadUnsized reads such a file, unless it has no end.
func ReadUnsized(file *os.File) ([]byte, error) {
	_ = file.SetReadDeadline(time.Now().Add(5 * time.Second)) // A file that takes none never waits.
	content, err := io.ReadAll(io.LimitReader(file, maxUnsized+1))
	if len(content) > maxUnsized || errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("%s is a stream, and not a plain file", file.Name())
	}
	return content, err
}
