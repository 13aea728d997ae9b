package workspace

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"cohort/session/workspace/ledger"
	"cohort/session/workspace/undolog"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// Options says what Pack leaves out and how much it may send.
//
// A pattern is a doublestar glob from the project's root, and covers all that
// is under a folder which it matches. One without a slash matches a name at
// any depth.
type Options struct {
	// Exclude names what stays out, whatever Include says.
	Exclude []string
	// Include names what goes in although it is secret or git ignores it.
	// ".git/config" brings the repository's credentials.
	Include []string
	// MaxBytes is the size of the sandbox's disk. 0 means no limit.
	MaxBytes int64
	// Private lists Cohort's own folders, which are never packed.
	Private []string
	// TempDir is where git history is gathered. Empty means the system's.
	TempDir string
	// Ledger, if set, is where Pack starts the ledger for a Pair.
	Ledger ledger.Place
	// HeadStart, if set, is where Pack leaves what it has learned. It needs a Ledger.
	HeadStart *HeadStart
	// Undo says how long a Pair keeps what its applies replace.
	Undo undolog.Retention
}

// Pack writes the tar that becomes /workspace: the project's tracked and
// unignored files as they are now, and a .git folder with the history, branches
// and index of each repository. Names are relative, each folder comes before
// what it holds, and the only types are folder, file and symlink. A project
// that Pack refuses is refused before the first byte, unless only the history,
// which is gathered while the files are written, shows it to be too large.
func Pack(ctx context.Context, w io.Writer, project string, opts Options) (Report, error) {
	project, err := checkProject(project, opts.Private)
	if err != nil {
		return Report{}, err
	}
	root, err := os.OpenRoot(project)
	if err != nil {
		return Report{}, err
	}
	defer root.Close()
	temp, err := makeTemp(opts.TempDir)
	if err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(temp)

	p, err := newPlan(root, temp, opts)
	if err != nil {
		return Report{}, err
	}
	start := cmp.Or(opts.HeadStart, NewHeadStart(project, false))
	if start.watcher != nil {
		p.entering = start.watcher.Add
	}
	opened := &repos{project: project, temp: temp, opened: map[string]openedRepo{}}
	if err := p.make(ctx, opened); err != nil {
		return Report{}, err
	}
	buffer := bufio.NewWriterSize(w, packAhead)
	archive := newShipment(buffer, p.repos[0].hash, root)
	defer archive.opener.close()
	archive.host, archive.report = start.host, &p.report
	if err := p.ship(ctx, archive); err != nil {
		return Report{}, err
	}
	if err := archive.Close(); err != nil {
		return Report{}, err
	}
	slices.SortFunc(p.report.Notes, func(a, b Note) int { return strings.Compare(a.Path, b.Path) })
	var flushing errgroup.Group // The guest may not read yet, or have much left to write.
	flushing.Go(buffer.Flush)
	if opts.Ledger.Log != "" {
		maps.DeleteFunc(opened.opened, func(_ string, r openedRepo) bool { return r.gitDir == "" }) // Its stand-in goes with temp.
		start.options, start.repos = opts, opened.opened
		start.ledger, err = p.startLedger(ctx, opts.Ledger, archive)
	}
	return p.report, cmp.Or(flushing.Wait(), err)
}

// packAhead is how many bytes Pack gathers before it waits for a guest that may still be booting.
const packAhead = 1 << 20

// ship writes the files while git gathers the history, and then that.
func (p *plan) ship(ctx context.Context, archive *shipment) error {
	var histories []copiedHistory
	both, gathering := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		histories, err = p.gatherHistories(gathering)
		return err
	})
	both.Go(func() error {
		slices.SortFunc(p.entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
		return archive.writeAll(gathering, p.entries)
	})
	if err := both.Wait(); err != nil {
		return err
	}
	written := len(p.entries)
	for _, h := range histories {
		if err := p.addHistory(h); err != nil {
			return err
		}
	}
	return archive.writeAll(ctx, p.entries[written:])
}

// CheckFolder quickly refuses a folder that is no project: /, or one that holds
// the user's home.
func CheckFolder(dir string) error {
	const wayOut = "Run Cohort in one project's folder, or name it: cohort ~/code/api"
	dir, err := realPath(dir)
	if err != nil {
		return problem.New("cannot open the project: %w", err).Hint(wayOut)
	}
	if dir == "/" {
		return problem.New("/ is the whole file system, not a project").Hint(wayOut)
	}
	if home, err := realPath(os.Getenv("HOME")); err == nil && os.Getenv("HOME") != "" && hostfs.Within(dir, home) {
		return problem.New("%q holds all of your home folder, keys and logins included", dir).Hint(wayOut)
	}
	return nil
}

// checkProject returns the real path of a folder that is fit to be a project.
func checkProject(project string, private []string) (string, error) {
	if err := CheckFolder(project); err != nil {
		return "", err
	}
	project, err := realPath(project)
	if err != nil {
		return "", err
	}
	for _, dir := range private {
		if dir, err := realPath(dir); err == nil && hostfs.Within(dir, project) {
			return "", problem.New("%q is in Cohort's own folder %q", project, dir).Hint("Move the project out of it, or set COHORT_HOME and COHORT_CACHE to folders of their own")
		}
	}
	return project, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func makeTemp(parent string) (string, error) {
	dir, err := os.MkdirTemp(parent, "cohort-pack-")
	if err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}
