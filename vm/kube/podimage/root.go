package podimage

import (
	"archive/tar"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
)

//go:embed root.sh
var rootScript string

// rootVersion goes up with each change to what trimRoot makes.
const rootVersion = 1

// qemus has Debian's package and its program for each architecture.
var qemus = map[string]struct{ pkg, program string }{
	"amd64": {"qemu-system-x86", "qemu-system-x86_64"},
	"arm64": {"qemu-system-arm", "qemu-system-aarch64"},
}

func scriptFor(arch string) string {
	return fmt.Sprintf("ARCH=%s QEMU=%s\n%s", arch, qemus[arch].pkg, rootScript)
}

// keptOutsideUsr is a list, because mmdebstrap leaves the host's name, resolver and proxy in /etc.
var keptOutsideUsr = []string{"bin", "sbin", "lib", "lib64", "etc/debian_version", "etc/mke2fs.conf", "etc/os-release"}

var unusedFolders = []string{"usr/share/info/", "usr/share/locale/", "usr/share/man/"}

// isKept says whether the pod gets an entry of Debian's, whose name is clean.
func isKept(h *tar.Header, arch string) bool {
	switch {
	case h.Mode&0o6000 != 0 && h.Typeflag != tar.TypeDir: // setuid or setgid
		return false
	case slices.ContainsFunc(unusedFolders, func(dir string) bool { return strings.HasPrefix(h.Name, dir) }):
		return false
	case strings.HasPrefix(h.Name, "usr/share/doc/"):
		return h.Typeflag != tar.TypeReg || path.Base(h.Name) == "copyright"
	case strings.HasPrefix(h.Name, "usr/bin/qemu-"):
		return path.Base(h.Name) == qemus[arch].program
	}
	return strings.HasPrefix(h.Name, "usr/") || slices.Contains(keptOutsideUsr, h.Name)
}

// trimRoot copies what the pod needs of mmdebstrap's tar, and adds the pod's user and folders.
func trimRoot(archive *tar.Writer, debian io.Reader, arch string) error {
	err := errors.Join(
		addFolders(archive, "/dev", "/etc", "/proc", "/run", "/sys", "/tmp", "/usr", "/var/tmp", home, guestImages, Volumes),
		addFile(archive, "etc/passwd", 0o644, fmt.Appendf(nil, "root:x:0:0::/:/bin/sh\ncohort:x:%d:%[1]d::%s:/bin/sh\n", UserID, home)),
		addFile(archive, "etc/group", 0o644, fmt.Appendf(nil, "root:x:0:\ncohort:x:%d:\n", UserID)),
	)
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for entries := tar.NewReader(debian); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		h.Name = path.Clean(h.Name)
		if h.Typeflag == tar.TypeLink {
			h.Linkname = path.Clean(h.Linkname)
		}
		if !isKept(h, arch) || h.Typeflag == tar.TypeLink && !kept[h.Linkname] {
			continue
		}
		kept[h.Name] = true
		// A new header has no extended attributes, and so no file capabilities.
		err = archive.WriteHeader(&tar.Header{Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Size: h.Size, Mode: h.Mode & 0o755, ModTime: h.ModTime})
		if err == nil {
			_, err = io.Copy(archive, entries)
		}
		if err != nil {
			return err
		}
	}
}
