package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"cohort/vm/fault"
	"cohort/vm/link/files"
)

// CopyOut unpacks a guest's tar of something called packed as the host's path
// to, or inside it if that is a folder. It is as wary as Extract.
func CopyOut(to, packed string, archive io.Reader, limit Limit) (Report, error) {
	if info, err := os.Stat(to); err == nil && info.IsDir() {
		to = filepath.Join(to, packed)
	}
	return extractAs(filepath.Dir(to), filepath.Base(to), packed, archive, limit)
}

// CopyIn writes a tar of the host's file or folder from, under the name as.
func CopyIn(ctx context.Context, w io.Writer, from, as string, private []string) error {
	entries, err := listAll(ctx, from, private)
	if err != nil {
		return err
	}
	archive := newShipment(w, "")
	for _, e := range entries {
		e.name = path.Join(as, e.name)
		if err := e.write(archive, nil); err != nil {
			return fmt.Errorf("cannot copy %q: %w", e.source, err)
		}
	}
	return archive.Close()
}

// listAll returns top, as ".", and the files, folders and symlinks under it,
// ignored or not. Only Cohort's own stay out.
func listAll(ctx context.Context, top string, private []string) (entries []entry, err error) {
	if top, err = checkProject(top, private); err != nil {
		return nil, err
	}
	own := statAll(private)
	err = filepath.Walk(top, func(source string, info fs.FileInfo, err error) error {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		isOwn := slices.ContainsFunc(own, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) })
		e := entry{name: path.Join(".", source[len(top):]), info: info, source: source}
		switch kind := files.KindOf(info.Mode()); {
		case isOwn && info.IsDir():
			return fs.SkipDir
		case isOwn, kind == files.Absent && !info.IsDir():
			return nil
		case kind == files.Symlink:
			e.link, err = os.Readlink(source)
		}
		entries = append(entries, e)
		return err
	})
	return entries, err
}

// Freeze returns a copy of a folder as it is now, which every user may read. The
// copy is in store, under a name that is its content's alone, and is made only
// if it is not there yet. A folder of more than maxBytes is refused.
func Freeze(ctx context.Context, dir, store string, private []string, maxBytes int64) (string, error) {
	entries, err := listAll(ctx, dir, private)
	if err != nil {
		return "", err
	} else if !entries[0].info.IsDir() {
		return "", fmt.Errorf("%q is not a folder\nMount the folder that holds it", dir)
	}
	digest, total := sha256.New(), int64(0)
	for _, e := range entries {
		fmt.Fprintf(digest, "%q %v\n", e.source, files.StampOf(e.info))
		total += e.info.Size()
	}
	if total > maxBytes {
		return "", fmt.Errorf("%q holds %s, which is more than the sandbox's disk of %s\nMount a smaller folder, or raise disk under [sandbox]", dir, size(total), size(maxBytes))
	}
	frozen := filepath.Join(store, fmt.Sprintf("mount-%.12x", digest.Sum(nil)))
	if _, err := os.Stat(frozen); err == nil {
		return frozen, nil
	}
	temp := frozen + ".new"
	defer os.RemoveAll(temp)
	if err := errors.Join(os.MkdirAll(store, 0o700), os.RemoveAll(temp)); err != nil {
		return "", err
	}
	var names []string
	for _, e := range entries {
		if err := errors.Join(ctx.Err(), e.copyTo(filepath.Join(temp, e.name))); err != nil {
			return "", err
		}
		names = append(names, e.name)
	}
	if err := files.NewFolder(temp, -1, -1).Flush(names); err != nil {
		return "", err
	}
	return frozen, os.Rename(temp, frozen)
}

func (e entry) copyTo(to string) error {
	mode := fs.FileMode(0o755)
	switch {
	case e.link != "":
		return os.Symlink(e.link, to)
	case e.info.IsDir():
		return errors.Join(os.Mkdir(to, mode), os.Chmod(to, mode))
	case files.KindOf(e.info.Mode()) == files.Plain:
		mode = 0o644
	}
	if fault.Weak("read-only") {
		mode = 0o666
	}
	from, err := os.Open(e.source)
	if err != nil {
		return err
	}
	defer from.Close()
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Chmod(mode), file.Close(), os.Chtimes(to, e.info.ModTime(), e.info.ModTime()))
}

func statAll(paths []string) (infos []fs.FileInfo) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}
