//go:build linux

package tree

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Verify names an entry of the manifest that dir lacks, or has with another length.
func Verify(dir *os.File, manifest *Entry) error { return NewWalkers().verify(dir, manifest) }

func (w Walkers) verify(dir *os.File, manifest *Entry) (err error) {
	inner := w.Group()
	var stat unix.Stat_t
	for i := 0; i < len(manifest.Entries) && err == nil; i++ {
		switch e := &manifest.Entries[i]; {
		case e.IsFolder():
			inner.Run(func() error {
				folder, err := OpenAt(dir, e.Name, folderFlags)
				if err != nil {
					return err
				}
				defer folder.Close()
				return w.verify(folder, e)
			})
		case e.Kind != Whiteout:
			if err = unix.Fstatat(fd(dir), e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil && stat.Size != e.Length {
				err = fmt.Errorf("it has %d of its %d bytes", stat.Size, e.Length)
			}
			err = failed(e.Name, err)
		}
	}
	return errors.Join(err, inner.Wait())
}
