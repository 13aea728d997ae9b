// Package ext4 turns tar streams into read-only ext4 disks and back, with no
// root and no mount. It reads only disks that it wrote, never one that a guest
// could change.
//
// It holds no state. Write's one goroutine ends before Write returns.
package ext4

import (
	"archive/tar"
	"io"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"cohort/vm/pipe"
)

// maxSize is the size of the largest disk.
const maxSize = 128 << 30

// XattrPrefix starts the PAX records that hold a file's extended attributes.
const XattrPrefix = "SCHILY.xattr."

// Write makes a disk of the entries that fill adds. A folder must come before
// what it holds, and a hard link after its target. label may be empty.
func Write(disk io.ReadWriteSeeker, label string, fill func(*tar.Writer) error) error {
	err := pipe.Run(func(w io.Writer) error {
		archive := tar.NewWriter(w)
		if err := fill(archive); err != nil {
			return err
		}
		return archive.Close()
	}, func(r io.Reader) error { return tar2ext4.Convert(r, disk, tar2ext4.MaximumDiskSize(maxSize)) })
	if err != nil || label == "" {
		return err
	}
	const labelAt = superblockAt + 0x78
	if _, err := disk.Seek(labelAt, io.SeekStart); err != nil {
		return err
	}
	_, err = io.WriteString(disk, label)
	return err
}
