package buildstep

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"cohort/vm/guest/trust"
)

// markList has a name and a version for each file, each ended by a NUL.
const markList = Folder + "/marks"

// systemPaths are what an engine would mount over each step. No copy changes them, and no layer has them.
var systemPaths = []string{"/proc", "/sys", "/dev", "/.cohort", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", trust.CAFile}

// ownPaths would be hidden or replaced in the next sandbox.
var ownPaths = append([]string{Folder, "/workspace", "/tmp"}, systemPaths...)

// walkRoot visits each file of the image, a folder before what it holds.
// version changes whenever the file does, as no program can set its ctime.
func walkRoot(visit func(path, version string, info fs.FileInfo) error) error {
	mounted := mountPoints()
	return filepath.WalkDir("/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "/" {
			return err
		} else if mounted[path] || slices.Contains(ownPaths, path) {
			return skip(entry)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		return visit(path, fmt.Sprint(stat.Ino, stat.Ctim.Nano(), stat.Mtim.Nano(), stat.Size, stat.Mode, stat.Uid, stat.Gid), info)
	})
}

func mark() error {
	var list []byte
	err := walkRoot(func(path, version string, _ fs.FileInfo) error {
		list = fmt.Append(list, path, "\x00", version, "\x00")
		return nil
	})
	return errors.Join(err, os.WriteFile(markList, list, 0o600))
}

func export(w io.Writer) error {
	list, err := os.ReadFile(markList)
	if err != nil {
		return err
	}
	unseen := map[string]string{}
	for pair := range slices.Chunk(strings.Split(string(list), "\x00"), 2) {
		if len(pair) == 2 {
			unseen[pair[0]] = pair[1]
		}
	}
	layer, folders := newArchive(w), map[string]bool{"/": true}
	err = walkRoot(func(path, version string, info fs.FileInfo) error {
		same := unseen[path] == version
		delete(unseen, path)
		switch {
		case info.IsDir(): // always, as the image may lack one that the guest has made
			folders[path] = true
		case same:
			return nil
		case info.Mode().IsRegular() && slices.Contains(trust.Bundles, path):
			if info, err = removeCA(path); err != nil {
				return err
			}
		}
		return layer.add(path[1:], path, info)
	})
	for _, path := range slices.Sorted(maps.Keys(unseen)) {
		if dir := filepath.Dir(path); err == nil && folders[dir] {
			err = layer.WriteHeader(&tar.Header{Name: filepath.Join(dir, ".wh."+filepath.Base(path))[1:], Typeflag: tar.TypeReg})
		}
	}
	return errors.Join(err, layer.Close())
}

// ownCA has the sandbox's CA and the host's own roots. It is empty if the build has deleted it.
func ownCA() []byte {
	text, _ := os.ReadFile(trust.CAFile)
	return text
}

// restoreCA adds this sandbox's CA to each bundle that an earlier step has replaced.
func restoreCA() (err error) {
	ca := ownCA()
	for _, bundle := range trust.Bundles {
		if info, _ := os.Lstat(bundle); info == nil || !info.Mode().IsRegular() {
			continue
		}
		roots, readErr := os.ReadFile(bundle)
		if err = errors.Join(err, readErr); readErr == nil && !bytes.Contains(roots, ca) {
			err = errors.Join(err, os.WriteFile(bundle, slices.Concat(bytes.TrimSuffix(roots, []byte("\n")), []byte("\n"), ca), 0))
		}
	}
	return err
}

// removeCA takes it out of a bundle that the build has written again.
func removeCA(bundle string) (fs.FileInfo, error) {
	roots, err := os.ReadFile(bundle)
	if err != nil {
		return nil, err
	}
	roots = bytes.ReplaceAll(roots, ownCA(), nil)
	if all := trust.Parse(ownCA()); len(all) > 0 { // A tool may have sorted them.
		roots = bytes.ReplaceAll(roots, trust.PEM(all[0]), nil)
	}
	if err := os.WriteFile(bundle, roots, 0); err != nil {
		return nil, err
	}
	return os.Lstat(bundle)
}
