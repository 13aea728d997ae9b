package imagebuild

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"cohort/session/config"
	"cohort/session/workspace"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// contextFiles is an archive of those of the project's files that the Dockerfile asks for.
type contextFiles struct {
	archive *os.File
	// digest covers their names, modes and content, and not their times or order.
	digest []byte
}

func (c *contextFiles) close() { c.archive.Close() }

// scratchFile returns a file that goes when it is closed.
func (b *build) scratchFile() (*os.File, error) {
	f, err := os.CreateTemp(b.Home.Scratch(), "build")
	if err == nil {
		err = os.Remove(f.Name())
	}
	return f, err
}

// errLinked means that a source is reached through a symlink, so any file may be needed.
var errLinked = errors.New("a source is a link")

// gather picks from what the sandbox itself would get, so that no secret or excluded file reaches a build.
func (b *build) gather(ctx context.Context) (_ *contextFiles, err error) {
	var s selection
	for _, c := range b.copies() {
		if c.FromContext() {
			s.sources = append(s.sources, c.Sources...)
		}
	}
	files := &contextFiles{}
	if len(s.sources) == 0 {
		return files, nil
	}
	if s.ignored, err = b.readIgnoreFile(); err != nil {
		return nil, err
	}
	if s.folder = path.Clean(b.settings.Context) + "/"; s.folder == "./" {
		s.folder = ""
	}
	if files.archive, err = b.scratchFile(); err != nil {
		return nil, err
	}
	if files.digest, err = b.pack(ctx, s, files.archive); errors.Is(err, errLinked) {
		s.sources = []string{"."}
		files.digest, err = b.pack(ctx, s, files.archive)
	}
	if err != nil {
		files.close()
	}
	return files, err
}

func (b *build) readIgnoreFile() (*patternmatcher.PatternMatcher, error) {
	dir := b.op.Sandbox.Project.Dir
	for _, name := range []string{b.settings.Dockerfile + ".dockerignore", path.Join(b.settings.Context, ".dockerignore")} {
		text, err := config.ReadText(dir, name)
		if errors.Is(err, config.ErrNoText) {
			continue
		} else if err != nil {
			return nil, err
		}
		patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
		matcher, invalid := patternmatcher.New(patterns)
		if err := errors.Join(err, invalid); err != nil {
			return nil, problem.New("%q: %w", name, err).Hint("Correct its patterns")
		}
		return matcher, nil
	}
	return patternmatcher.New(nil)
}

func (b *build) pack(ctx context.Context, s selection, to *os.File) (digest []byte, err error) {
	if _, err := to.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	settings := b.op.Sandbox.Settings()
	options := workspace.Options{
		Exclude: settings.Workspace.Exclude, Include: settings.Workspace.Include, MaxBytes: settings.Resources.DiskBytes,
		Private: b.Workspaces.Private(), TempDir: b.Home.Scratch(),
	}
	buffer := bufio.NewWriterSize(to, 1<<20)
	err = pipe.Run(func(w io.Writer) error {
		_, err := workspace.Pack(ctx, w, b.op.Sandbox.Project.Dir, options)
		return err
	}, func(r io.Reader) (err error) {
		digest, err = s.filter(tar.NewReader(r), tar.NewWriter(buffer))
		return err
	})
	size, seekErr := to.Seek(0, io.SeekCurrent)
	return digest, errors.Join(err, seekErr, to.Truncate(size), buffer.Flush())
}

// A selection says which of the project's files a build gets.
type selection struct {
	folder  string // the context's, with a final slash
	sources []string
	ignored *patternmatcher.PatternMatcher
}

func (s selection) filter(from *tar.Reader, to *tar.Writer) ([]byte, error) {
	var versions []string
	for {
		h, err := from.Next()
		// The history comes last, and differs each time.
		if errors.Is(err, io.EOF) || err == nil && path.Clean(h.Name) == ".git" {
			slices.Sort(versions)
			digest := sha256.Sum256([]byte(strings.Join(versions, "\n")))
			return digest[:], to.Close()
		} else if err != nil {
			return nil, err
		}
		name, inContext := strings.CutPrefix(path.Clean(h.Name), s.folder)
		above, below := s.place(name)
		if !inContext || !above && !below || slices.Contains(strings.Split(name, "/"), ".git") {
			continue
		}
		if ignored, err := s.ignored.MatchesOrParentMatches(name); err != nil {
			return nil, err
		} else if ignored {
			continue
		} else if above && h.Typeflag == tar.TypeSymlink && !slices.Contains(s.sources, ".") {
			return nil, errLinked
		}
		content := sha256.New()
		if err := to.WriteHeader(&tar.Header{Name: name, Typeflag: h.Typeflag, Mode: h.Mode, Size: h.Size, Linkname: h.Linkname, ModTime: h.ModTime}); err != nil {
			return nil, err
		} else if _, err := io.Copy(io.MultiWriter(to, content), from); err != nil {
			return nil, err
		}
		versions = append(versions, fmt.Sprintf("%q %c %o %q %x", name, h.Typeflag, h.Mode, h.Linkname, content.Sum(nil)))
	}
}

// place reports whether name is on the way to a source, and whether it is inside one. A source itself is both.
func (s selection) place(name string) (above, below bool) {
	parts := strings.Split(name, "/")
	for _, source := range s.sources {
		patterns := strings.FieldsFunc(path.Clean("/"+source), func(c rune) bool { return c == '/' })
		wanted := true
		if deep := slices.Index(patterns, "**"); deep >= 0 { // The guest picks from all that has the last name.
			wanted = slices.ContainsFunc(parts, func(part string) bool { return matches(patterns[len(patterns)-1], part) })
			patterns = patterns[:deep]
		}
		shared := min(len(parts), len(patterns))
		if slices.EqualFunc(patterns[:shared], parts[:shared], matches) {
			above, below = above || shared == len(parts), below || wanted && shared == len(patterns)
		}
	}
	return above, below
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // The guest reports a bad one.
	return matched || pattern == name
}
