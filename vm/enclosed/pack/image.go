//go:build linux

package pack

import (
	"archive/tar"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"cohort/vm/image/ext4"
)

// readImage lists an image's root disk, without its devices. The disk serves as the pack, as each file is one run of its blocks.
func readImage(name, except string) (*entry, error) {
	disk, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	root, links := &entry{}, uint64(0)
	byPath := map[string]*entry{".": root}
	err = ext4.Walk(disk, func(h *tar.Header, content io.Reader) error {
		e := &entry{mode: uint32(h.Mode), modified: h.ModTime.UnixNano()}
		switch h.Typeflag {
		case tar.TypeDir:
			e.mode |= unix.S_IFDIR
		case tar.TypeFifo:
			e.mode |= unix.S_IFIFO
		case tar.TypeSymlink:
			e.mode, e.target = e.mode|unix.S_IFLNK, h.Linkname
		case tar.TypeReg:
			e.mode |= unix.S_IFREG
			_, e.content.offset, e.size = content.(*io.SectionReader).Outer()
			e.content.pack = filepath.Base(name)
		case tar.TypeLink:
			first := byPath[h.Linkname]
			if first == nil { // a device
				return nil
			} else if first.link == 0 {
				links++
				first.link = links
			}
			*e = *first
		default:
			return nil
		}
		parent := byPath[path.Dir(h.Name)]
		e.name, byPath[h.Name], parent.entries = path.Base(h.Name), e, append(parent.entries, e)
		return nil
	})
	root.entries = slices.DeleteFunc(root.entries, func(e *entry) bool { return e.name == except })
	return root, err
}
