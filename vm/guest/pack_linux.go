package guest

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"cohort/vm/link"
	"cohort/vm/problem"
)

// Pack implements link.Guest. It follows no symbolic link, and leaves out sockets,
// pipes and devices.
func (s *Services) Pack(path string, to io.Writer) error {
	top, err := s.resolve(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(to, link.MaxOutput)
	archive := tar.NewWriter(buffered)
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != "/" {
			err = packEntry(archive, path, strings.TrimLeft(path[len(filepath.Dir(top)):], "/"), entry)
		}
		if path != top && errors.Is(err, fs.ErrNotExist) {
			return nil // a program deleted it just now
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func packEntry(archive *tar.Writer, path, name string, entry fs.DirEntry) error {
	var (
		info   fs.FileInfo
		target string
		file   *os.File
		err    error
	)
	switch entry.Type() {
	case fs.ModeDir:
		name += "/"
		info, err = entry.Info()
	case fs.ModeSymlink:
		if target, err = os.Readlink(path); err == nil {
			info, err = entry.Info()
		}
	case 0:
		if file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0); err == nil {
			defer file.Close()
			info, err = file.Stat()
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name, header.Format = name, tar.FormatPAX // the one with fractions of a second
	header.AccessTime, header.ChangeTime = time.Time{}, time.Time{}
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return problem.New("%s shrank while it was being read", path).Hint("Try again when nothing writes to it")
	}
	return err
}
