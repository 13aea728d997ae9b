package remote

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/klauspost/compress/zstd"

	"cohort/vm"
	"cohort/vm/pipe"
)

// sendFolder makes a call that is followed by dir, as a compressed tar.
func (h *Host) sendFolder(ctx context.Context, call, name, dir, text string, report vm.Progress) (result reply, err error) {
	err = pipe.Run(func(w io.Writer) error {
		if err := pack(w, os.DirFS(dir), &vm.Meter{Report: report, Text: text}); err != nil {
			return fmt.Errorf("cannot send %s: %w", dir, err)
		}
		return nil
	}, func(packed io.Reader) (err error) {
		result, err = h.callWith(ctx, call, request{Name: name}, packed, report)
		return err
	})
	return result, err
}

func pack(w io.Writer, files fs.FS, m *vm.Meter) error {
	if err := fs.WalkDir(files, ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			m.Total += info.Size()
		}
		return err
	}); err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(io.MultiWriter(compressed, m))
	if err := archive.AddFS(files); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressed.Close()
}

// unpack durably fills the empty folder dir. It fails on a stream that was cut anywhere.
func unpack(packed io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	plain, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer plain.Close()
	stream := bufio.NewReader(plain)
	if _, err := stream.Peek(1); err != nil { // No bytes at all would pass for an empty folder.
		return err
	}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err := io.Copy(io.Discard, stream) // The checksum is at the end.
			return err
		} else if err != nil {
			return err
		}
		if err := unpackEntry(root, header, archive); err != nil {
			return err
		}
	}
}

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	name, mode := path.Clean(header.Name), header.FileInfo().Mode().Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		return errors.Join(root.Mkdir(name, 0o755), root.Chmod(name, 0o755))
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close(), root.Chtimes(name, time.Time{}, header.ModTime))
}
