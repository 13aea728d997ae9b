package workspace

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/workspace/ledger"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// blockSize is the least that anything takes on the sandbox's disk.
const blockSize = 4096

// A plan decides what goes into the tar, before any of it is written.
type plan struct {
	root             *os.Root
	opener           entryOpener
	temp             string
	exclude, include patterns
	private          []fs.FileInfo
	maxBytes         int64

	// These let a Pair plan a part of the project, again and again.
	only     *scope // nil for all of it
	entering func(dir string)
	openRepo func(ctx context.Context, dir, at string) (*repo, error)

	head    ledger.Head
	repos   []*repo // found so far; the project's own comes first
	entries []entry
	used    map[string]int64 // disk space by top-level name
	total   int64
	report  Report
}

func newPlan(root *os.Root, temp string, opts Options) (*plan, error) {
	p := &plan{root: root, opener: entryOpener{root: root}, temp: temp, maxBytes: opts.MaxBytes, used: map[string]int64{}, entering: func(string) {}}
	p.private = statAll(append([]string{temp}, opts.Private...))
	var err error
	if p.exclude, err = opts.excluded(); err != nil {
		return nil, err
	}
	p.include, err = parsePatterns(opts.Include)
	return p, err
}

// make plans all of the project's files, and refuses a history that is plainly too large.
func (p *plan) make(ctx context.Context, opened *repos) error {
	top, err := opened.top(ctx)
	if err != nil {
		return err
	}
	if p.head, err = top.position(ctx); err != nil {
		return err
	}
	p.openRepo = opened.open
	if err := p.gather(ctx, top); err != nil {
		return err
	}
	for _, r := range p.repos {
		if r.prefix != "" {
			p.report.note(filepath.Base(p.root.Name()), Subfolder)
		} else if r.gitDir != "" {
			if err := p.fits(path.Join(r.at, ".git"), r.storedBytes(ctx)); err != nil {
				return err
			}
		}
	}
	return nil
}

// gather plans the files, but no history.
func (p *plan) gather(ctx context.Context, top *repo) error {
	defer p.opener.close()
	p.repos = []*repo{top}
	for i := 0; i < len(p.repos); i++ { // a walk may find more
		if err := p.walk(ctx, p.repos[i]); err != nil {
			return err
		}
	}
	return nil
}

// walk plans the files of one repository. It goes a level at a time, so that
// git is asked once for each level and an ignored folder is never read.
func (p *plan) walk(ctx context.Context, r *repo) error {
	for dirs := []string{r.at}; len(dirs) > 0; {
		level, err := p.list(r, dirs)
		if err != nil {
			return err
		}
		ignored, err := r.ignored(ctx, level)
		if err != nil {
			return err
		}
		hidden, err := r.hidden(ctx, level)
		if err != nil {
			return err
		}
		dirs = nil
		for _, e := range level {
			e.hidden = hidden[e.name] && !p.include.cover(e.name)
			enter, err := p.visit(ctx, r, e, ignored[e.name])
			if err != nil {
				return err
			}
			if enter {
				dirs = append(dirs, e.name)
			}
		}
	}
	return nil
}

// list returns what dirs hold, less what is excluded.
func (p *plan) list(r *repo, dirs []string) ([]entry, error) {
	var level []entry
	for _, dir := range dirs {
		infos, err := p.readDir(dir)
		if err != nil && dir == "." {
			return nil, err
		}
		if err != nil {
			p.unreadable(r, dir, err)
		}
		prefix := strings.TrimPrefix(dir+"/", "./")
		for _, info := range infos {
			name := prefix + info.Name()
			switch {
			case info.Name() == ".git", files.IsTemp(name):
			case p.exclude.cover(name), slices.ContainsFunc(p.private, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) }):
				r.withheld[name] = true
			default:
				level = append(level, entry{name: name, info: info})
			}
		}
	}
	return level, nil
}

func (p *plan) readDir(dir string) ([]fs.FileInfo, error) {
	if p.only != nil && !files.Covered(p.only.tops, dir) {
		return p.only.listAbove(p.root, dir), nil
	}
	p.entering(dir)
	f, err := p.root.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdir(0)
}

func (p *plan) unreadable(r *repo, name string, err error) {
	if !errors.Is(err, fs.ErrNotExist) {
		p.report.note(name, Unreadable)
		r.withheld[name] = true
	}
}

// visit plans one name, and says whether it is a folder for this walk to enter.
func (p *plan) visit(ctx context.Context, r *repo, e entry, ignored bool) (enter bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	mode := e.info.Mode()
	if ignored && !p.include.cover(e.name) && (!mode.IsDir() || !p.include.reachInto(e.name)) {
		// Most secrets are ignored, and the user will still wonder where they are.
		if mode.IsRegular() && secretName(e.name) {
			p.report.note(e.name, Secret)
		}
		return false, nil
	}
	switch {
	case mode.IsDir():
		return p.visitDir(ctx, r, e)
	case mode.IsRegular():
		return false, p.visitFile(ctx, r, e)
	case mode&fs.ModeSymlink != 0:
		if e.link, err = p.root.Readlink(e.name); err != nil {
			p.unreadable(r, e.name, err)
			return false, nil
		}
		return false, p.add(e)
	}
	p.report.note(e.name, Special)
	return false, nil
}

func (p *plan) visitDir(ctx context.Context, r *repo, e entry) (enter bool, err error) {
	if err := p.add(e); err != nil {
		return false, err
	}
	dotGit := path.Join(e.name, ".git")
	if _, err := p.root.Lstat(dotGit); err != nil || r.trackedDirs[e.name] {
		return true, nil
	}
	inner, err := p.openRepo(ctx, filepath.Join(p.root.Name(), e.name), e.name)
	if err != nil || inner.prefix != "" {
		p.report.note(dotGit, Unreadable) // its files still go in
		return true, nil
	}
	p.repos = append(p.repos, inner)
	return false, nil
}

func (p *plan) visitFile(ctx context.Context, r *repo, e entry) error {
	_, isTracked := r.tracked[e.name]
	if !isTracked && scratchNames().MatchString(e.name) && !p.include.cover(e.name) {
		return nil
	}
	if e.hidden && !isTracked {
		p.report.note(e.name, Secret)
		return nil
	} else if e.hidden {
		p.report.note(e.name, Filtered)
		return p.addFromIndex(ctx, r, e)
	}
	// Only a telling name makes a tracked file worth a look.
	screen := !p.include.cover(e.name) && (!isTracked || mayHoldSecret(e.name))
	if !screen && (p.only != nil || e.ownerMayRead()) {
		return p.add(e) // It is opened only when it is sent.
	}
	head, err := p.readHead(e, screen)
	if err != nil {
		p.unreadable(r, e.name, err)
		return nil
	}
	if !screen {
		return p.add(e)
	}
	redacted, secret := checkForSecret(e.name, head)
	switch {
	case !secret:
	case isTracked:
		// The history has it anyway, but not what the user has typed in since.
		if err := p.addFromIndex(ctx, r, e); err != nil {
			return err
		}
		if staged := p.entries[len(p.entries)-1].content; int64(len(staged)) != e.info.Size() || !bytes.HasPrefix(staged, head) {
			p.report.note(e.name, SecretEdit)
		} else {
			p.report.note(e.name, TrackedSecret)
		}
		return nil
	case redacted != nil && int64(len(head)) == e.info.Size():
		e.content = redacted
		p.report.note(e.name, Redacted)
	default:
		p.report.note(e.name, Secret)
		return nil
	}
	return p.add(e)
}

// addFromIndex plans a file with the content that git has for it.
func (p *plan) addFromIndex(ctx context.Context, r *repo, e entry) (err error) {
	if e.content, err = r.git.Run(ctx, nil, "cat-file", "blob", r.tracked[e.name].object); err != nil {
		return err
	}
	e.fromIndex, r.fromIndex[e.name] = true, true
	return p.add(e)
}

// readHead checks that a file opens and, if asked, returns its start.
func (p *plan) readHead(e entry, read bool) ([]byte, error) {
	f, err := p.opener.open(e)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if !read {
		return nil, nil
	}
	return io.ReadAll(io.LimitReader(f, screenedBytes))
}

func (p *plan) add(e entry) error {
	var bytes int64
	if e.info.Mode().IsRegular() {
		bytes = e.info.Size()
	}
	onDisk := max(1, (bytes+blockSize-1)/blockSize) * blockSize
	if err := p.fits(e.name, onDisk); err != nil {
		return err
	}
	p.used[topLevel(e.name)] += onDisk
	p.total += onDisk
	p.entries = append(p.entries, e)
	if !e.info.IsDir() {
		p.report.Files++
		p.report.Bytes += bytes
	}
	return nil
}

// fits refuses the project if so many more bytes under name would pass the limit.
func (p *plan) fits(name string, bytes int64) error {
	if p.maxBytes == 0 || p.total+bytes <= p.maxBytes {
		return nil
	}
	largest := topLevel(name)
	most := p.used[largest] + bytes
	for top, used := range p.used {
		if used > most {
			largest, most = top, used
		}
	}
	return problem.New("the project does not fit the sandbox's disk of %s: %q alone takes at least %s", size(p.maxBytes), largest, size(most)).
		Hint("In cohort.toml, add what the sandbox can do without to exclude under [workspace], or raise disk under [sandbox]")
}

func topLevel(name string) string {
	top, _, _ := strings.Cut(name, "/")
	return top
}
