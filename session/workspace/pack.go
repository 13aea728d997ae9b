package workspace

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"cohort/session/workspace/ledger"
	"cohort/session/workspace/undolog"
	"cohort/vm/hostfs"
	"cohort/vm/link/files"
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
	// Undo says how long a Pair keeps what its applies replace.
	Undo undolog.Retention
}

// Pack writes the tar that becomes /workspace: the project's tracked and
// unignored files as they are now, and a .git folder with the history, branches
// and index of each repository. Names are relative, each folder comes before
// what it holds, and the only types are folder, file and symlink. A project
// that Pack refuses is refused before the first byte.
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
	if err := p.make(ctx); err != nil {
		return Report{}, err
	}
	slices.SortFunc(p.entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	slices.SortFunc(p.report.Notes, func(a, b Note) int { return strings.Compare(a.Path, b.Path) })

	archive := newShipment(w, p.repos[0].hash)
	for _, e := range p.entries {
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		if err := e.write(archive, root); err != nil {
			return Report{}, fmt.Errorf("cannot copy %q: %w", e.name, err)
		}
	}
	if opts.Ledger.Log != "" {
		if err := p.startLedger(ctx, opts.Ledger, archive); err != nil {
			return Report{}, err
		}
	}
	return p.report, archive.Close()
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

// An entry is one member of the tar.
type entry struct {
	name string
	info fs.FileInfo
	link string // a symlink's target

	// A file's content is the project's file of that name, unless one of these is set.
	content []byte
	source  string // a file in the temporary folder

	hidden    bool // git stores it through a filter that may encrypt it
	fromIndex bool // content is what git has for it
}

func (e entry) write(archive *shipment, root *os.Root) error {
	header := &tar.Header{
		Name:    e.name,
		Mode:    int64(e.info.Mode().Perm()),
		ModTime: e.info.ModTime(),
		Format:  tar.FormatPAX, // keeps fractions of a second, by which make orders files
	}
	switch {
	case e.info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, e.name+"/"
		header.Mode |= 0o700 // so that the agent can work in it
		return archive.WriteHeader(header)
	case e.link != "":
		header.Typeflag, header.Linkname = tar.TypeSymlink, e.link
		return errors.Join(archive.WriteHeader(header), archive.note(e.name, files.Symlink, int64(len(e.link)), strings.NewReader(e.link)))
	case e.content != nil:
		header.Size = int64(len(e.content))
		return writeFile(archive, header, bytes.NewReader(e.content))
	}

	f, err := e.open(root)
	if errors.Is(err, fs.ErrNotExist) && e.source == "" {
		return nil // deleted since the walk
	}
	if err != nil {
		return err
	}
	defer f.Close()
	now, err := f.Stat()
	if err != nil {
		return err
	}
	header.Size, header.ModTime = now.Size(), now.ModTime()
	if files.IsUnsized(now) {
		content, err := files.ReadUnsized(f)
		if header.Size = int64(len(content)); err != nil {
			return err
		}
		return writeFile(archive, header, bytes.NewReader(content))
	}
	return writeFile(archive, header, f)
}

func (e entry) open(root *os.Root) (*os.File, error) {
	if e.source != "" {
		return os.OpenFile(e.source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	// The file may have become a pipe since the walk.
	return root.OpenFile(e.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func writeFile(archive *shipment, header *tar.Header, content io.Reader) error {
	header.Typeflag = tar.TypeReg
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	return archive.note(header.Name, files.KindOf(fs.FileMode(header.Mode)), header.Size, io.TeeReader(io.LimitReader(content, header.Size), archive))
}
