package files

import (
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unicode"
)

// A Mac's disk takes README, readme and both forms of an accented letter for one name, and a
// sandbox's does not. Unless only one spelling counts as there, a rename from one to the
// other would read as a copy and a deletion, and delete the only file.

// OtherSpelling finds the first part of name that opens an entry which is spelled
// differently. It returns that entry's own name, or "" if there is none.
func (f *Folder) OtherSpelling(name string) string {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return ""
	}
	defer root.Close()
	dir := "."
	for part := range strings.SplitSeq(name, "/") {
		if other := otherSpelling(root, dir, part); other != "" {
			return path.Join(dir, other)
		}
		dir = path.Join(dir, part)
	}
	return ""
}

func otherSpelling(root *os.Root, dir, part string) string {
	if !mayHaveOtherSpelling(root, dir, part) {
		return ""
	}
	info, err := root.Lstat(path.Join(dir, part))
	if err != nil {
		return ""
	}
	folder, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return "" // What cannot be listed is taken as it is spelled.
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	if slices.Contains(names, part) {
		return ""
	}
	for _, name := range names {
		if other, err := root.Lstat(path.Join(dir, name)); strings.EqualFold(name, part) || err == nil && os.SameFile(info, other) {
			return name
		}
	}
	return ""
}

// mayHaveOtherSpelling spares nearly every disk of Linux the reading of a folder.
func mayHaveOtherSpelling(root *os.Root, dir, part string) bool {
	otherCase := strings.ToUpper(part)
	if otherCase == part {
		otherCase = strings.ToLower(part)
	}
	if _, err := root.Lstat(path.Join(dir, otherCase)); err == nil && otherCase != part {
		return true
	}
	return runtime.GOOS == "darwin" && strings.ContainsFunc(part, func(r rune) bool { return r > unicode.MaxASCII })
}
