package workspace

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
)

// repos has the project's repositories, so that no large index is read at every edit.
type repos struct {
	project, temp string
	opened        map[string]openedRepo // by folder
	// These two last for one piece of work.
	objects map[*repo]*git.Objects
	owners  map[string]*repo // by folder
}

// An openedRepo is good for as long as its index and its config keep their stamps.
type openedRepo struct {
	*repo
	stamps [2]files.Stamp
}

func (r *repo) currentStamps() (stamps [2]files.Stamp) {
	for i, file := range []string{filepath.Join(r.gitDir, "index"), filepath.Join(r.commonDir, "config")} {
		if info, err := os.Stat(file); err == nil && r.gitDir != "" {
			stamps[i] = files.StampOf(info)
		}
	}
	return stamps
}

// top returns the project's own.
func (rs *repos) top(ctx context.Context) (*repo, error) { return rs.open(ctx, rs.project, ".") }

func (rs *repos) open(ctx context.Context, dir, at string) (r *repo, err error) {
	if known, ok := rs.opened[at]; ok && known.currentStamps() == known.stamps {
		return known.repo, nil
	}
	if at == "." {
		r, err = openProject(ctx, dir, rs.temp)
	} else {
		r, err = openRepo(ctx, dir, at)
	}
	if err != nil {
		return nil, err
	}
	rs.opened[at] = openedRepo{r, r.currentStamps()}
	return r, nil
}

// owner returns the innermost repository that has the folder.
func (rs *repos) owner(ctx context.Context, dir string) (r *repo, err error) {
	if r, known := rs.owners[dir]; known {
		return r, nil
	}
	if dir == "." {
		r, err = rs.top(ctx)
	} else if r, err = rs.owner(ctx, path.Dir(dir)); err == nil && !r.trackedDirs[dir] {
		if _, err := files.NewFolder(rs.project, -1, -1).Lstat(path.Join(dir, ".git")); err == nil {
			if inner, err := rs.open(ctx, filepath.Join(rs.project, dir), dir); err == nil && inner.prefix == "" {
				r = inner
			}
		}
	}
	if err != nil {
		return nil, err
	}
	if rs.owners == nil {
		rs.owners = map[string]*repo{}
	}
	rs.owners[dir] = r
	return r, nil
}

// objectsOf returns the reader of a repository's blobs.
func (rs *repos) objectsOf(r *repo) *git.Objects {
	if rs.objects == nil {
		rs.objects = map[*repo]*git.Objects{}
	}
	if rs.objects[r] == nil {
		rs.objects[r] = r.git.Objects()
	}
	return rs.objects[r]
}

func (rs *repos) closeObjects() {
	for _, objects := range rs.objects {
		objects.Close()
	}
	rs.objects, rs.owners = nil, nil
}

// forget has git asked afresh, if one of the names may have changed its rules.
func (rs *repos) forget(changed ...string) {
	if slices.ContainsFunc(changed, func(name string) bool {
		return name == "." || path.Base(name) == ".gitignore" || path.Base(name) == ".git"
	}) {
		clear(rs.opened)
	}
}

// InRepository reports whether a project is under git.
func InRepository(ctx context.Context, project string) bool {
	_, err := openRepo(ctx, project, ".")
	return !errors.Is(err, errNoRepo)
}
