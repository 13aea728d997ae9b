package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

// A repo is a work tree in the project: its own, a submodule's, or one that was
// cloned inside it. Names are relative to the project.
type repo struct {
	git git
	at  string // its folder; "." for the project's own

	gitDir    string // with HEAD and the index; empty for a folder without git
	commonDir string // with the objects; differs from gitDir in a linked worktree
	prefix    string // the project's path in a larger work tree, with a final slash
	hash      string // sha1 or sha256

	index       []indexEntry
	tracked     map[string]indexEntry
	trackedDirs map[string]bool
	withheld    map[string]bool // files and folders that are on the host and stay there
	// ignoredFiles saves asking git again at each write to a log.
	ignoredFiles map[string]bool
}

type indexEntry struct {
	path                string // relative to the repo's folder
	mode, object, stage string
	skipWorktree        bool
}

var errNoRepo = errors.New("not in a git repository")

// openRepo reads the index of the work tree that holds dir.
func openRepo(ctx context.Context, dir, at string) (*repo, error) {
	r := &repo{git: git{dir: dir}, at: at, tracked: map[string]indexEntry{}, trackedDirs: map[string]bool{}, withheld: map[string]bool{}}
	out, err := r.git.line(ctx, "rev-parse", "--is-inside-work-tree", "--show-object-format",
		"--absolute-git-dir", "--path-format=absolute", "--git-common-dir", "--show-prefix")
	if err != nil && strings.Contains(err.Error(), "not a git repository (or any") {
		return nil, errNoRepo
	}
	if err != nil {
		return nil, err
	}
	answers := strings.Split(out, "\n")
	if answers[0] != "true" {
		return nil, fmt.Errorf("%q is a git repository without a work tree\nRun Cohort in a checkout of it", dir)
	}
	if len(answers) != 5 {
		return nil, fmt.Errorf("cannot understand git's answer about %q\nCohort needs git 2.31 or later, and a path without line breaks", dir)
	}
	r.hash, r.gitDir, r.commonDir, r.prefix = answers[1], answers[2], answers[3], answers[4]
	if err := r.readIndex(ctx); err != nil {
		return nil, err
	}
	// A repository further up that tracks nothing here, such as one for
	// dotfiles, has no say in this project.
	if r.prefix != "" && len(r.index) == 0 {
		return nil, errNoRepo
	}
	return r, nil
}

// openProject returns the repository whose ignore rules count for a project.
func openProject(ctx context.Context, dir, temp string) (*repo, error) {
	r, err := openRepo(ctx, dir, ".")
	if errors.Is(err, errNoRepo) {
		return plainFolder(ctx, dir, temp)
	}
	return r, err
}

// plainFolder stands an empty repository beside a folder that has none, so
// that its .gitignore files count.
func plainFolder(ctx context.Context, dir, temp string) (*repo, error) {
	gitDir := filepath.Join(temp, "empty")
	r := &repo{git: git{dir: dir, env: []string{"GIT_DIR=" + gitDir, "GIT_WORK_TREE=" + dir}}, at: ".", withheld: map[string]bool{}}
	_, err := git{dir: temp}.run(ctx, nil, "init", "--quiet", "--bare", "--template=", gitDir)
	return r, err
}

func (r *repo) readIndex(ctx context.Context) error {
	records, err := r.git.records(ctx, nil, "ls-files", "-z", "-t", "--stage")
	if err != nil {
		return err
	}
	for _, record := range records {
		details, file, _ := strings.Cut(record, "\t")
		fields := strings.Fields(details)
		if len(fields) != 4 {
			return fmt.Errorf("cannot understand git's index entry %q", record)
		}
		e := indexEntry{path: file, skipWorktree: fields[0] == "S", mode: fields[1], object: fields[2], stage: fields[3]}
		r.index = append(r.index, e)
		name := path.Join(r.at, file)
		r.tracked[name] = e
		for dir := path.Dir(name); dir != r.at && !r.trackedDirs[dir]; dir = path.Dir(dir) {
			r.trackedDirs[dir] = true
		}
	}
	return nil
}

// ignored says which of the entries git ignores.
func (r *repo) ignored(ctx context.Context, entries []entry) (map[string]bool, error) {
	var untracked, known []string
	for _, e := range entries {
		switch _, tracked := r.tracked[e.name]; {
		case tracked, e.info.IsDir() && r.trackedDirs[e.name]:
		case r.ignoredFiles[e.name] && !e.info.IsDir():
			known = append(known, e.name)
		default:
			untracked = append(untracked, e.name)
		}
	}
	ignored, err := r.checkIgnore(ctx, untracked)
	for _, name := range known {
		ignored[name] = true
	}
	if r.ignoredFiles == nil {
		r.ignoredFiles = map[string]bool{}
	}
	for _, e := range entries {
		if ignored[e.name] && !e.info.IsDir() {
			r.ignoredFiles[e.name] = true
		}
	}
	return ignored, err
}

// checkIgnore says which of the names an ignore rule matches.
func (r *repo) checkIgnore(ctx context.Context, asked []string) (map[string]bool, error) {
	ignored := map[string]bool{}
	if len(asked) == 0 {
		return ignored, nil
	}
	var paths []string
	for _, name := range asked {
		// "./" keeps a leading colon from being read as pathspec magic.
		paths = append(paths, "./"+strings.TrimPrefix(name, r.at+"/"))
	}
	names, err := r.git.records(ctx, paths, "check-ignore", "-z", "--stdin", "--no-index")
	for _, name := range names {
		ignored[path.Join(r.at, name)] = true
	}
	return ignored, err
}

// withheldFiles lists the tracked paths that the copy lacks through no wish of the user's to delete them.
func (r *repo) withheldFiles() []string {
	var paths []string
	for _, e := range r.index {
		withheld := e.skipWorktree && r.prefix != "" // a subfolder's index is made anew
		for name := path.Join(r.at, e.path); name != r.at && !withheld; name = path.Dir(name) {
			withheld = r.withheld[name]
		}
		if withheld && e.stage == "0" {
			paths = append(paths, e.path)
		}
	}
	return paths
}

// storedBytes is a quick estimate of the history's size, or 0.
func (r *repo) storedBytes(ctx context.Context) int64 {
	out, _ := r.git.run(ctx, nil, "count-objects", "--verbose")
	for line := range strings.Lines(string(out)) {
		if text, ok := strings.CutPrefix(line, "size-pack: "); ok {
			kib, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			return kib << 10
		}
	}
	return 0
}

// readState returns a file of a git folder. Anything but a regular file counts as absent.
func readState(dir, name string) ([]byte, bool) {
	file := filepath.Join(dir, name)
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	data, err := os.ReadFile(file)
	return data, err == nil
}
