//go:build linux

package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cohort/vm/guest/upper"
	"cohort/vm/jail/tree"
)

// The folders of a machine's disk. Later releases must find them as they are.
const (
	// UpperDir is the writable part of the root, with the workspace and the home folder.
	UpperDir = "upper"
	// Tmp is for use as a Mount's Source. It and workDir are emptied at each start,
	// and never copied.
	Tmp     = "tmp"
	workDir = "work"
	// Release 0.1 has these beside UpperDir. They are copied, until a start moves them in.
	oldWorkspaceDir = "workspace"
	oldHomeDir      = "home"
)

// Kept names the folders of a disk that a copy must have.
var Kept = []string{UpperDir, oldWorkspaceDir, oldHomeDir}

// Where a sandbox's files are in its root. With an image, the image names the home.
const (
	Workspace = "/workspace"
	Home      = "/home/dev"
)

// prepareDisk can trust the disk's own entries: the guest sees only into them.
func (l *Launch) prepareDisk() error {
	for _, name := range []string{UpperDir, Tmp, workDir} {
		path := filepath.Join(l.Disk, name)
		err := os.Mkdir(path, 0o755)
		if errors.Is(err, fs.ErrExist) {
			if err = nil; name != UpperDir {
				err = empty(path)
			}
		}
		if err != nil {
			return err
		}
	}
	if err := os.Chmod(filepath.Join(l.Disk, Tmp), fs.ModeSticky|0o777); err != nil {
		return err
	}
	if len(l.Lower) > 0 {
		return nil // The workspace is in those, and must not be hidden.
	}
	workspace := filepath.Join(l.Disk, UpperDir, Workspace)
	if err := upper.MoveFolder(filepath.Join(l.Disk, oldWorkspaceDir), workspace); err != nil {
		return err
	}
	if l.stageIsRoot() {
		return l.prepareRoot()
	}
	return upper.MakeOpaque(workspace, upper.UserOpaque)
}

// prepareRoot leaves only the workspace and the home folder in UpperDir. The rest is
// the mount points and links of the last plan, and the host may have changed since.
func (l *Launch) prepareRoot() error {
	root := filepath.Join(l.Disk, UpperDir)
	home := filepath.Join(root, Home)
	homes := filepath.Dir(home)
	if err := upper.MakeFolder(homes); err != nil {
		return err
	}
	return errors.Join(upper.MoveFolder(filepath.Join(l.Disk, oldHomeDir), home), reset(root, Workspace, homes), reset(homes, home))
}

// reset empties dir of all but the kept folders. Landlock does not guard its mode.
func reset(dir string, kept ...string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return errors.Join(f.Chmod(0o755), tree.EmptyExcept(f, func(name string) bool {
		return slices.ContainsFunc(kept, func(path string) bool { return upper.BelongsTo(name, filepath.Base(path)) })
	}))
}

func empty(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return tree.Empty(dir)
}
