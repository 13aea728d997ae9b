package workspace

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"cohort/vm/link/files"
)

// A scope is some names of the project with all that is under them.
type scope struct {
	tops map[string]bool
	ways map[string]map[string]bool // for each folder above a top, its children that lead there
}

func newScope(tops []string) *scope {
	s := &scope{tops: map[string]bool{}, ways: map[string]map[string]bool{}}
	for _, name := range tops {
		s.tops[name] = true
		for ; name != "."; name = path.Dir(name) {
			if s.ways[path.Dir(name)] == nil {
				s.ways[path.Dir(name)] = map[string]bool{}
			}
			s.ways[path.Dir(name)][name] = true
		}
	}
	return s
}

// lookInto lists a folder above the tops, without reading it.
func (s *scope) lookInto(root *os.Root, dir string) (infos []fs.FileInfo) {
	for name := range s.ways[dir] {
		if info, err := root.Lstat(name); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}

// An offer is what Pack would send of a part of the project, as it is now.
type offer struct {
	versions map[string]files.Version
	contents map[string][]byte // of the files that go in without their secrets
	host     *files.Folder
	exclude  patterns
	report   Report
}

func (o offer) open(name string) (io.ReadCloser, error) {
	if content, ok := o.contents[name]; ok {
		return io.NopCloser(bytes.NewReader(content)), nil
	}
	return o.host.Open(name)
}

// offer looks at the names and what is under them, and watches the folders there.
func (p *Pair) offer(ctx context.Context, tops []string) (offer, error) {
	root, err := os.OpenRoot(p.Project)
	if err != nil {
		return offer{}, err
	}
	defer root.Close()
	options := p.Options()
	options.MaxBytes = 0 // A file that does not fit fails by itself.
	plan, err := newPlan(root, p.temp, options)
	if err != nil {
		return offer{}, err
	}
	plan.only, plan.openRepo = newScope(tops), p.repo
	if p.watcher != nil {
		plan.entering = p.watcher.Add
	}
	top, err := p.repo(ctx, p.Project, ".")
	if err != nil {
		return offer{}, err
	}
	if err := plan.gather(ctx, top); err != nil {
		return offer{}, err
	}
	o := offer{map[string]files.Version{}, map[string][]byte{}, p.host, plan.exclude, plan.report}
	for _, e := range plan.entries {
		switch {
		case ctx.Err() != nil:
			return offer{}, ctx.Err()
		case e.content != nil:
			o.versions[e.name], o.contents[e.name] = versionOf(files.KindOf(e.info.Mode()), e.content), e.content
		case !e.info.IsDir():
			// This fails for a file that has changed since it was screened for secrets.
			o.versions[e.name] = p.host.Identify(e.name, e.info)
		}
	}
	return o, nil
}

// An openedRepo is good for as long as its index keeps the stamp.
type openedRepo struct {
	*repo
	index files.Stamp
}

func (r *repo) indexStamp() (stamp files.Stamp) {
	if info, err := os.Stat(filepath.Join(r.gitDir, "index")); err == nil && r.gitDir != "" {
		stamp = files.StampOf(info)
	}
	return stamp
}

// repo is openRepo without reading a large index at every edit.
func (p *Pair) repo(ctx context.Context, dir, at string) (r *repo, err error) {
	if known, ok := p.repos[at]; ok && known.indexStamp() == known.index {
		return known.repo, nil
	}
	if at == "." {
		r, err = openProject(ctx, dir, p.temp)
	} else {
		r, err = openRepo(ctx, dir, at)
	}
	if err != nil {
		return nil, err
	}
	p.repos[at] = openedRepo{r, r.indexStamp()}
	return r, nil
}

// forgetRules has git asked afresh, if one of the names may have changed what it ignores.
func (p *Pair) forgetRules(changed []string) {
	if slices.ContainsFunc(changed, func(name string) bool {
		return name == "." || path.Base(name) == ".gitignore" || path.Base(name) == ".git"
	}) {
		clear(p.repos)
	}
}
