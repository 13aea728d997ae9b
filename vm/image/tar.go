package image

import (
	"archive/tar"
	"bufio"
	"context"
	"fmt"
	"io"
	"os"

	"cohort/vm/image/ext4"
)

// WriteTar writes the image's root as one tar stream, with numeric owners, hard
// links, and extended attributes as PAX records. Each name is clean, relative and
// unique, comes after its folder and leads through no symlink. "/" has no entry.
func (i Image) WriteTar(ctx context.Context, w io.Writer) error {
	disk, err := os.Open(i.Layers[0])
	if err != nil {
		return err
	}
	defer disk.Close()
	buffer := bufio.NewWriterSize(w, 256<<10)
	archive := tar.NewWriter(buffer)
	err = ext4.Walk(disk, func(h *tar.Header, content io.Reader) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return addEntry(archive, h, content)
	})
	if err != nil {
		return fmt.Errorf("cannot unpack the image in %s: %w", i.Dir, err)
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}
