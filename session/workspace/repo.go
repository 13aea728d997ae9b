package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cohort/session/workspace/git"
	"cohort/session/workspace/ledger"
	"cohort/vm/problem"
)

// A repo is a work tree in the project: its own, a submodule's, or one that was
// cloned inside it. Names are relative to the project.
type repo struct {
	git git.Runner
	at  string // its folder; "." for the project's own

	gitDir    string // with HEAD and the index; empty for a folder without git
	commonDir string // with the objects; differs from gitDir in a linked worktree
	prefix    string // the project's path in a larger work tree, with a final slash
	hash      string // sha1 or sha256

	settings settings
	filters  map[string]bool // the drivers that have a program

	index       []indexEntry
	tracked     map[string]indexEntry
	trackedDirs map[string]bool
	withheld    map[string]bool // files and folders that are on the host and stay there
	fromIndex   map[string]bool // files that go in as the index has them
	// ignoredFiles saves asking git again at each write to a log.
	ignoredFiles map[string]bool
}

type indexEntry struct {
	path                string // relative to the repo's folder
	mode, object, stage string
	skipWorktree        bool
}

// String spells e as update-index reads it.
func (e indexEntry) String() string {
	return fmt.Sprintf("%s %s %s\t%s", e.mode, e.object, e.stage, e.path)
}

var errNoRepo = errors.New("not in a git repository")

// openRepo reads the index of the work tree that holds dir.
func openRepo(ctx context.Context, dir, at string) (*repo, error) {
	r := &repo{git: git.Runner{Dir: dir}, at: at, tracked: map[string]indexEntry{}, trackedDirs: map[string]bool{}, withheld: map[string]bool{}, fromIndex: map[string]bool{}}
	out, err := r.git.Line(ctx, "rev-parse", "--is-inside-work-tree", "--show-object-format",
		"--absolute-git-dir", "--path-format=absolute", "--git-common-dir", "--show-prefix")
	if err != nil && strings.Contains(err.Error(), "not a git repository (or any") {
		return nil, errNoRepo
	}
	if err != nil {
		return nil, err
	}
	answers := strings.Split(out, "\n")
	if answers[0] != "true" {
		return nil, problem.New("%q is a git repository without a work tree", dir).Hint("Run Cohort in a checkout of it")
	}
	if len(answers) != 5 {
		return nil, problem.New("cannot understand git's answer about %q", dir).Hint("Cohort needs git 2.31 or later, and a path without line breaks")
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
	return r, r.readSettings(ctx)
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
	r := &repo{git: git.Runner{Dir: dir, Env: []string{"GIT_DIR=" + gitDir, "GIT_WORK_TREE=" + dir}}, at: ".", withheld: map[string]bool{}}
	_, err := git.Runner{Dir: temp}.Run(ctx, nil, "init", "--quiet", "--bare", "--template=", gitDir)
	return r, err
}

func (r *repo) readIndex(ctx context.Context) error {
	records, err := r.git.Records(ctx, nil, "ls-files", "-z", "-t", "--stage")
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
	sources, err := r.checkIgnore(ctx, untracked)
	ignored := setOf(slices.AppendSeq(known, maps.Keys(sources)))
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

// checkIgnore returns, for each of the names that git ignores, the file with the rule.
func (r *repo) checkIgnore(ctx context.Context, asked []string) (map[string]string, error) {
	ignored := map[string]string{}
	if len(asked) == 0 {
		return ignored, nil
	}
	var paths []string
	for _, name := range asked {
		// "./" keeps a leading colon from being read as pathspec magic.
		paths = append(paths, "./"+r.ownPath(name))
	}
	records, err := r.git.Records(ctx, paths, "check-ignore", "-z", "--verbose", "--stdin", "--no-index")
	for match := range slices.Chunk(records, 4) {
		if source, rule, name := match[0], match[2], match[3]; !strings.HasPrefix(rule, "!") {
			ignored[path.Join(r.at, name)] = source
		}
	}
	return ignored, err
}

// ownPath spells a name from the repository's folder.
func (r *repo) ownPath(name string) string { return strings.TrimPrefix(name, r.at+"/") }

// blobName is what git calls a file as a commit has it.
func (r *repo) blobName(commit, name string) string { return commit + ":" + r.prefix + r.ownPath(name) }

// position returns where the repository stands.
func (r *repo) position(ctx context.Context) (at ledger.Head, err error) {
	if r.gitDir != "" {
		at.Branch, at.Commit, err = r.head(ctx)
	}
	return at, err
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
	out, _ := r.git.Run(ctx, nil, "count-objects", "--verbose")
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
