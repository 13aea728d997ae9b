package watch

import (
	"os"
	"path/filepath"

	"cohort/vm/hostfs"
)

// maxLinks ends a loop of symlinks.
const maxLinks = 8

// aliases returns path and each name that its symlinks lead to, as dotfile
// managers make them, even while the last one is missing. The folders are
// resolved, because the kernel keeps one watch for all the names of a folder.
func aliases(path string) []string {
	var names []string
	for range maxLinks {
		path = filepath.Join(hostfs.FollowLinks(filepath.Dir(path)), filepath.Base(path))
		names = append(names, path)
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = target
	}
	return names
}
