package paste

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"
)

const (
	maxFiles = 20
	// maxText keeps a long paste, which is no list of files, from being parsed.
	maxText = 16 << 10
)

// pictureEndings are those of the formats that model APIs take.
var pictureEndings = []string{".png", ".jpg", ".jpeg", ".gif", ".webp"}

// A file is one of the host's.
type file struct {
	path    string // with no symlink in it
	picture bool
	linked  bool // the paste named a symlink, which may have come from a sandbox
}

// readings lists the ways in which text can be absolute paths, the likeliest first. Terminals
// write a dropped file as it is, with a shell's quotes, or as an address, and several on one line or many.
func readings(text string) (all [][]string) {
	if len(text) > maxText {
		return nil
	}
	text = strings.TrimSpace(text)
	quoted, _ := shellquote.Split(text) // Text that is not quoted like that has no such reading.
	for _, words := range [][]string{strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' }), quoted} {
		for i, word := range words {
			if address, err := url.Parse(word); err == nil && address.Scheme == "file" {
				words[i] = address.Path
			}
		}
		if len(words) > 0 && len(words) <= maxFiles && !slices.ContainsFunc(words, func(word string) bool { return !filepath.IsAbs(word) }) {
			all = append(all, words)
		}
	}
	return all
}

// filesIn returns the files that text names, or nil if it has anything else in it.
func filesIn(text string) []file {
	for _, paths := range readings(text) {
		var files []file
		for _, path := range paths {
			if f, ok := inspect(path); ok {
				files = append(files, f)
			}
		}
		if len(files) == len(paths) {
			return files
		}
	}
	return nil
}

func inspect(path string) (f file, ok bool) {
	var err error
	if f.path, err = filepath.EvalSymlinks(path); err != nil {
		return f, false
	}
	if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() {
		return f, false
	}
	_, err = os.Readlink(path)
	f.linked = err == nil
	opened, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return f, false
	}
	defer opened.Close()
	start, _ := io.ReadAll(io.LimitReader(opened, 512))
	f.picture = hasPictureEnding(f.path) && strings.HasPrefix(http.DetectContentType(start), "image/")
	return f, true
}

func hasPictureEnding(path string) bool {
	return slices.Contains(pictureEndings, strings.ToLower(filepath.Ext(path)))
}

func looksLikePicture(text string) bool {
	return slices.ContainsFunc(slices.Concat(readings(text)...), hasPictureEnding)
}
