package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// CopyOut unpacks a guest's tar of something called packed as the host's path
// to, or inside it if that is a folder. It is as wary as Extract.
func CopyOut(to, packed string, archive io.Reader, limit Limit) (Report, error) {
	if info, err := os.Stat(to); err == nil && info.IsDir() {
		to = filepath.Join(to, packed)
	}
	if err := checkPlain(to); err != nil {
		return Report{}, err
	}
	return extractAs(filepath.Dir(to), filepath.Base(to), packed, archive, limit)
}

// checkPlain refuses a path of the host's that is no file or folder. /dev/stdin and
// its kind may lead to one, but to the daemon's and not to the user's.
func checkPlain(path string) error {
	info, err := os.Stat(path)
	isDevice := filepath.Dir(path) == "/dev" && err == nil && !info.IsDir() || filepath.Dir(path) == "/dev/fd"
	if isDevice || err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return problem.New("%s is a socket, a pipe or a device", path).Hint(StreamHint)
	}
	return nil
}

// StreamHint is the way to copy what is no file.
const StreamHint = "Only files and folders can be copied. Pass a stream through `cohort exec NAME -- cat`"

// CopyIn writes a tar of the host's file or folder from, under the name as.
func CopyIn(ctx context.Context, w io.Writer, from, as string, private []string) (report Report, err error) {
	if err := checkPlain(from); err != nil {
		return report, err
	}
	entries, err := listAll(ctx, from, private, &report)
	if err != nil {
		return report, err
	}
	archive := newShipment(w, "", nil)
	for _, e := range entries {
		e.name = path.Join(as, e.name)
		if err := archive.write(e); err != nil {
			return report, fmt.Errorf("cannot copy %q: %w", e.source, err)
		}
	}
	return report, archive.Close()
}

// listAll returns top, as ".", and the files, folders and symlinks under it,
// ignored or not. Only Cohort's own stay out.
func listAll(ctx context.Context, top string, private []string, report *Report) (entries []entry, err error) {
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
		case isOwn:
			return nil
		case kind == files.Absent && !info.IsDir():
			report.note(e.name, Special)
			return nil
		case kind == files.Symlink:
			e.link, err = os.Readlink(source)
		}
		entries = append(entries, e)
		return err
	})
	return entries, err
}

func statAll(paths []string) (infos []fs.FileInfo) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}
