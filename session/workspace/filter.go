package workspace

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"cohort/session/workspace/git"
	"cohort/vm/lazy"
)

var (
	// tidyFilters are known to hide nothing. Any other that has a program may.
	tidyFilters = lazy.Compile(`(?i)^(lfs|nb-?(stripout|clean|dev.*)|(strip-?)?(jupyter|ipynb|notebook).*|black|ruff|prettier|gofmt|clang-?format|indent|tabspace)$`)
	// encryptingFilters are known to, even in a checkout that is locked and has no program for them.
	encryptingFilters = lazy.Compile(`(?i)crypt|secret|sops|strongbox|vault|^(git-?)?age`)
)

// hides reports whether a filter may be what keeps a file's content out of git.
func (r *repo) hides(filter string) bool {
	return encryptingFilters().MatchString(filter) || r.filters[filter] && !tidyFilters().MatchString(filter)
}

// hidingFilter returns the file's filter that does, if it has one. A filter that only an index
// names counts too, so that an edit of .gitattributes or a look at another branch cannot lift it.
func (r *repo) hidingFilter(a git.Attributes) string {
	filters := append([]string{a.Filter}, a.Lifted...)
	if i := slices.IndexFunc(filters, r.hides); i >= 0 {
		return filters[i]
	}
	return ""
}

// runs reports whether git in the user's checkout puts the file through the filter.
func (r *repo) runs(a git.Attributes, filter string) bool {
	return a.Filter == filter && r.filters[filter]
}

// hidden says which of the files have such a filter. Where no program has decrypted any, it asks nothing.
func (r *repo) hidden(ctx context.Context, entries []entry) (map[string]bool, error) {
	hidden := map[string]bool{}
	for filter := range r.filters {
		if !r.hides(filter) {
			continue
		}
		var paths []string
		for _, e := range entries {
			if e.info.Mode().IsRegular() {
				paths = append(paths, r.ownPath(e.name))
			}
		}
		attributes, err := r.git.Attributes(ctx, paths)
		for _, e := range entries {
			hidden[e.name] = r.hidingFilter(attributes[r.ownPath(e.name)]) != ""
		}
		return hidden, err
	}
	return hidden, nil
}

// lfsFolder is where the repository keeps the files of Git LFS.
func (r *repo) lfsFolder() string {
	dir := cmp.Or(r.settings.get("lfs.storage"), "lfs")
	if filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(r.commonDir, dir)
}

func (r *repo) lfsFile(p git.Pointer) string { return filepath.Join(r.lfsFolder(), p.Path()) }

func (r *repo) hasLFSFile(p git.Pointer) bool {
	if r.gitDir == "" {
		return false
	}
	info, err := os.Stat(r.lfsFile(p))
	return err == nil && info.Size() == p.Size
}

// copyLFS gives the copy the files that the index points to, so that a checkout there needs no server.
func (c *gitCopy) copyLFS(ctx context.Context) error {
	r := c.from
	if _, err := os.Stat(filepath.Join(r.lfsFolder(), "objects")); err != nil {
		return nil
	}
	var paths []string
	for _, e := range r.index {
		paths = append(paths, e.path)
	}
	attributes, err := r.git.Attributes(ctx, paths)
	if err != nil {
		return err
	}
	objects, withheld := r.git.Objects(), setOf(r.withheldFiles())
	defer objects.Close()
	for _, e := range r.index {
		if attributes[e.path].Filter != git.LFS || withheld[e.path] {
			continue
		}
		blob, _ := objects.Small(ctx, e.object, git.MaxPointer)
		if pointer, ok := git.ParsePointer(blob); ok && r.hasLFSFile(pointer) {
			// The plan follows these links.
			link := filepath.Join(c.dir, "lfs", pointer.Path())
			if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.RemoveAll(link), os.Symlink(r.lfsFile(pointer), link)); err != nil {
				return err
			}
		}
	}
	return nil
}
