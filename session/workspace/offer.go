package workspace

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path"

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

// listAbove lists a folder above the tops, without reading it.
func (s *scope) listAbove(root *os.Root, dir string) (infos []fs.FileInfo) {
	folder := files.NewFolder(root.Name(), -1, -1)
	for name := range s.ways[dir] {
		if info, err := root.Lstat(name); err == nil && folder.OtherSpelling(name) == "" {
			infos = append(infos, info)
		}
	}
	return infos
}

// An offer is what Pack would send of a part of the project, as it is now.
type offer struct {
	versions  map[string]files.Version
	contents  map[string][]byte // of the files that go in without their secrets
	fromIndex map[string]bool   // those of them that go in as git has them
	host      *files.Folder
	exclude   patterns
	report    Report
}

func (o offer) open(name string) (io.ReadCloser, error) {
	if content, ok := o.contents[name]; ok {
		return io.NopCloser(bytes.NewReader(content)), nil
	}
	return o.host.Open(name)
}

// offer looks at the names and what is under them, and watches the folders there.
func (f *follower) offer(ctx context.Context, tops []string) (offer, error) {
	root, err := os.OpenRoot(f.Project)
	if err != nil {
		return offer{}, err
	}
	defer root.Close()
	options := f.Options()
	options.MaxBytes = 0 // A file that does not fit fails by itself.
	plan, err := newPlan(root, f.sides.temp, options)
	if err != nil {
		return offer{}, err
	}
	plan.only, plan.openRepo = newScope(tops), f.sides.repos.open
	if f.watcher != nil {
		plan.entering = f.watcher.Add
	}
	top, err := f.sides.repos.top(ctx)
	if err != nil {
		return offer{}, err
	}
	if err := plan.gather(ctx, top); err != nil {
		return offer{}, err
	}
	o := offer{map[string]files.Version{}, map[string][]byte{}, map[string]bool{}, f.sides.host, plan.exclude, plan.report}
	for _, e := range plan.entries {
		switch {
		case ctx.Err() != nil:
			return offer{}, ctx.Err()
		case e.content != nil:
			o.versions[e.name], o.contents[e.name] = files.VersionOf(files.KindOf(e.info.Mode()), e.content), e.content
			o.fromIndex[e.name] = e.fromIndex
		case !e.info.IsDir():
			// This fails for a file that has changed since it was screened for secrets.
			o.versions[e.name] = f.sides.host.Identify(e.name, e.info)
		}
	}
	return o, nil
}
