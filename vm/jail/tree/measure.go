//go:build linux

package tree

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// measureDepth is how many folders Measure holds open.
const measureDepth = 10_000

// Measure returns the space that all in dir takes, where no entry takes less than
// least. The tree may change meanwhile.
func Measure(ctx context.Context, dir *os.File, least int64) (int64, error) {
	return measure(ctx, dir, least, 0)
}

func measure(ctx context.Context, dir *os.File, least int64, depth int) (space int64, err error) {
	if depth > measureDepth {
		return 0, ErrTooDeep
	}
	err = eachName(dir, func(name string) error {
		var stat unix.Stat_t
		err := unix.Fstatat(fd(dir), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			space += max(stat.Blocks*512, least) / int64(max(stat.Nlink, 1)) // Each name has its share.
		} else if err == nil {
			var inner *os.File
			if inner, err = OpenAt(dir, name, folderFlags); err == nil {
				defer inner.Close()
				var within int64
				within, err = measure(ctx, inner, least, depth+1)
				space += max(stat.Blocks*512, least) + within
			}
		}
		if IsGone(err) {
			err = nil
		}
		if err == nil {
			err = ctx.Err()
		}
		return err
	})
	return space, err
}
