package ocishim

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/trust"
)

// Some clients read only the image's own bundle. A mount on that would break the package
// that replaces it, so the CA is written into it, between these lines, while the container runs.
const (
	caStart = "\n# Cohort's CA, until this container ends\n"
	caEnd   = "# End of Cohort's CA\n"
)

// addCA adds the CA to a container's bundles. One that is read-only is left to the variables.
func addCA(root string, ca []byte) {
	_ = editBundles(root, func(roots []byte) []byte {
		if bytes.Contains(roots, ca) {
			return roots
		}
		return slices.Concat(withoutCA(roots), []byte(caStart), ca, []byte(caEnd))
	})
}

// CleanUp takes the CA out of an ended container's files, before they become a layer.
func CleanUp(root string) error { return editBundles(root, withoutCA) }

func withoutCA(roots []byte) []byte {
	before, from, _ := bytes.Cut(roots, []byte(caStart))
	if _, after, found := bytes.Cut(from, []byte(caEnd)); found {
		return slices.Concat(before, after)
	}
	return roots
}

func editBundles(root string, change func([]byte) []byte) error {
	dir, err := os.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, path := range trust.Bundles {
		err = errors.Join(err, editInRoot(dir, path, change))
	}
	return err
}

// editInRoot keeps the file's time, by which a builder sees that it is unchanged.
func editInRoot(root *os.File, path string, change func([]byte) []byte) error {
	const maxBundle = 16 << 20
	// An image's links must mean what they do in the container, and never lead out of it.
	fd, err := unix.Openat2(int(root.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_XDEV})
	if err != nil {
		return nil // an image has few of these paths
	}
	defer unix.Close(fd)
	self := "/proc/self/fd/" + strconv.Itoa(fd)
	info, err := os.Stat(self)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxBundle {
		return err
	}
	old, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if content := change(old); !bytes.Equal(content, old) {
		return errors.Join(os.WriteFile(self, content, 0), os.Chtimes(self, time.Time{}, info.ModTime()))
	}
	return nil
}
