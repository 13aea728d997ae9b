package guest

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"cohort/vm/link"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// Pack implements link.Guest. It follows no symbolic link, and lists sockets
// and devices as pipes, so that the host can say what it leaves out.
func (s *Services) Pack(path string, to io.Writer) error {
	top, err := s.resolve(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(to, link.MaxOutput)
	archive := tar.NewWriter(buffered)
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if path == top && err == nil {
			if target, err := os.Stat(top); err == nil && !target.IsDir() && !target.Mode().IsRegular() {
				entry = fs.FileInfoToDirEntry(target) // A link such as /dev/stdin stands for its device.
			}
		}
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
		return archive.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeFifo, Format: tar.FormatPAX})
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
	var content io.Reader = file
	if files.IsUnsized(info) {
		all, err := files.ReadUnsized(file)
		if err != nil {
			return err
		}
		content, header.Size = bytes.NewReader(all), int64(len(all))
	}
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	if _, err = io.CopyN(archive, content, header.Size); errors.Is(err, io.EOF) {
		return problem.New("%s shrank while it was being read", path).Hint("Try again when nothing writes to it")
	}
	return err
}
