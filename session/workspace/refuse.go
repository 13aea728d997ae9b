package workspace

import (
	"archive/tar"
	"bufio"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/lazy"
	"cohort/vm/link/files"
)

const (
	maxName     = 4096 // PATH_MAX
	maxDepth    = 128
	maxNoteName = 256
)

var errUnsafe = errors.New("unsafe entry")

// gitHead is how git recognises a repository's folder, whatever that is called.
var gitHead = lazy.Compile(`^(ref:|[0-9a-fA-F]{40})`)

// refuse says why a guest's entry may not reach the host. name is clean.
func refuse(name string, header *tar.Header, content *bufio.Reader) (Kind, bool) {
	if fault.Weak("refuse") {
		return 0, false
	}
	if !safeName(name) || name == "." && header.Typeflag != tar.TypeDir {
		return Unsafe, true
	}
	if _, protected := protectedPart(name); protected {
		return Protected, true
	}
	// A folder with a HEAD is a bare repository, and git obeys the config beside
	// it as soon as a shell's prompt looks there.
	isHead := sameName(path.Base(name), "HEAD")
	switch header.Typeflag {
	case tar.TypeDir:
		return 0, false
	case tar.TypeReg, tar.TypeGNUSparse:
		if isHead {
			start, _ := content.Peek(40)
			return Protected, gitHead().Match(start)
		}
		return 0, false
	case tar.TypeSymlink:
		target := path.Join(path.Dir(name), header.Linkname)
		if _, protected := protectedPart(target); protected || isHead {
			return Protected, true
		}
		return Unsafe, !safeName(target) || !goesUpThenDown(header.Linkname)
	}
	return Unsafe, true
}

// leadsOut reports whether a new link would leave the project by way of one that the host has.
func leadsOut(root *os.Root, name, target string) bool {
	_, err := root.Stat(path.Join(path.Dir(name), target))
	return !fault.Weak("refuse") && err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

func safeName(name string) bool {
	return len(name) < maxName && strings.Count(name, "/") < maxDepth &&
		filepath.IsLocal(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// goesUpThenDown reports whether a link's target is relative, and goes up only
// before it goes down. In "link/..", where ".." leads depends on that link.
func goesUpThenDown(target string) bool {
	descended := false
	for part := range strings.SplitSeq(target, "/") {
		if part == ".." && descended {
			return false
		}
		descended = descended || part != ".." && part != "."
	}
	return target != "" && !path.IsAbs(target)
}

// protectedPart returns name up to its first .git or cohort.toml.
func protectedPart(name string) (string, bool) {
	end := 0
	for part := range strings.SplitSeq(name, "/") {
		end += len(part) + 1
		if sameName(part, ".git") || sameName(part, "git~1") || sameName(part, "cohort.toml") || sameName(part, "cohort~1.tom") {
			return name[:end-1], true
		}
	}
	return "", false
}

// sameName reports whether some file system would take part for name. Besides
// case, HFS+ ignores invisible characters, and NTFS a stream and final dots and spaces.
func sameName(part, name string) bool {
	part, _, _ = strings.Cut(part, ":")
	part = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, part)
	return strings.EqualFold(strings.TrimRight(part, ". "), name)
}

// Why a change is refused.
const (
	refusedProtected = "git or Cohort would obey it"
	refusedName      = "its name is not safe"
	refusedLink      = "it is a link that leads out of the project"
	refusedUnknown   = "it is being written, cannot be read, or holds a path that is too long"
)

// refusal judges a change by its name alone. private has Cohort's own folders, in lower case.
func refusal(name string, private []string) string {
	_, protected := protectedPart(name)
	switch {
	case fault.Weak("refuse"):
	case !safeName(name), files.IsTemp(name):
		return refusedName
	case protected, slices.ContainsFunc(private, func(dir string) bool { return hostfs.Within(dir, strings.ToLower(name)) }):
		return refusedProtected
	}
	return ""
}
