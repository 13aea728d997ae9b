package agent

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cohort/vm"
	"cohort/vm/problem"
)

// Limits on one package, packed or unpacked.
const (
	maxPackageBytes = 2 << 30
	maxPackageFiles = 100_000
)

const elfMagic = "\x7fELF"

const (
	draftPrefix = ".draft-"
	// abandonedAfter is the age at which a draft is taken for the remains of a crash.
	abandonedAfter = 24 * time.Hour
)

// A Cache is the folder of unpacked releases. Several homes may share it.
type Cache string

// Dir is where a release is, once it has been fetched. Its name is unique to its content.
func (c Cache) Dir(r Release) string {
	return filepath.Join(string(c), fmt.Sprintf("agent-%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", r.Parts))))
}

// Has reports whether the release has been fetched.
func (c Cache) Has(r Release) bool {
	_, err := os.Stat(c.Dir(r))
	return err == nil
}

// Remove deletes a release. It goes at once, so that nobody finds a part of it.
func (c Cache) Remove(r Release) error {
	draft, err := os.MkdirTemp(string(c), draftPrefix)
	if err != nil {
		return err
	}
	if err = os.Rename(c.Dir(r), filepath.Join(draft, "old")); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(draft))
}

// Fetch downloads a release, verifies it and unpacks it. It runs nothing of it.
func (c Cache) Fetch(ctx context.Context, from Registry, p *Profile, r Release, report vm.Progress) error {
	draft, err := c.newDraft()
	if err != nil {
		return problem.New("cannot write to the cache: %w", err).Hint("Set COHORT_CACHE to a folder of your own")
	}
	defer os.RemoveAll(draft)
	files := filepath.Join(draft, "files")
	for _, part := range r.Parts {
		err := fetchPart(ctx, from, part, filepath.Join(draft, "package.tgz"), filepath.Join(files, part.Folder), func(fraction float64) {
			report(vm.Step{Text: fmt.Sprintf("Fetching %s %s", p.Title, r.Version), Fraction: fraction})
		})
		if err != nil {
			return err
		}
	}
	program, err := findProgram(files, p)
	if err != nil {
		return err
	}
	if r.hasNode() {
		if err := writeNodeLauncher(files, program); err != nil {
			return err
		}
		program = nodeFolder + "/bin/node"
	}
	// npm makes a package's commands executable as it installs them.
	if err := errors.Join(os.Chmod(filepath.Join(files, program), 0o755), openFolders(files)); err != nil {
		return err
	}
	if err := os.Rename(files, c.Dir(r)); err != nil && !c.Has(r) { // Another home may have been quicker.
		return err
	}
	return nil
}

// openFolders undoes the umask, as a guest's user is not the host's.
func openFolders(top string) error {
	return filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(name, 0o755)
	})
}

// Program finds the file to run in a release that has been fetched.
func (c Cache) Program(p *Profile, r Release) (string, error) {
	if r.hasNode() {
		return nodeLauncher, nil
	}
	return findProgram(c.Dir(r), p)
}

func findProgram(dir string, p *Profile) (string, error) {
	found, _ := fs.Glob(os.DirFS(dir), forHost(p.Program)) // A bad pattern matches nothing.
	if len(found) == 0 {
		return "", problem.New("%s has no file %s", p.Package, forHost(p.Program)).Hint("`cohort agent update %s --to VERSION` takes another version", p.name)
	}
	return found[0], nil
}

func (c Cache) newDraft() (string, error) {
	if err := os.MkdirAll(string(c), 0o755); err != nil {
		return "", err
	}
	entries, _ := os.ReadDir(string(c)) // What is not swept now is swept next time.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), draftPrefix) && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(filepath.Join(string(c), entry.Name()))
		}
	}
	return os.MkdirTemp(string(c), draftPrefix)
}

// fetchPart goes by way of a file, so that nothing is parsed before it is verified.
func fetchPart(ctx context.Context, from Registry, part Part, scratch, dir string, progress func(float64)) error {
	listed, err := from.manifest(ctx, part.Package, part.Version)
	if err != nil {
		return err
	}
	archive, err := os.Create(scratch)
	if err != nil {
		return err
	}
	defer archive.Close()
	digest := sha512.New()
	var size int64
	if err := from.get(ctx, listed.Dist.Tarball, func(body io.Reader, length int64) (err error) {
		var done, shown int64
		size, err = io.Copy(io.MultiWriter(archive, digest, counter(func(n int) {
			if done += int64(n); done-shown > length/100 && done <= length {
				shown = done
				progress(float64(done) / float64(length))
			}
		})), io.LimitReader(body, maxPackageBytes))
		return err
	}); err != nil {
		return problem.New("cannot download %s: %w", part.Package, err).Hint("Check the network, and that there is room in %s", filepath.Dir(filepath.Dir(scratch)))
	}
	if !slices.Contains(strings.Fields(part.Integrity), "sha512-"+base64.StdEncoding.EncodeToString(digest.Sum(nil))) {
		return problem.New("%s %s does not have the SHA-512 that the registry listed", part.Package, part.Version).Hint("Nothing of it was kept. Try again, and if this repeats, distrust the registry")
	}
	wanted := func(name string) bool { return part.Folder != nodeFolder || slices.Contains(nodeFiles, name) }
	if err := unpack(ctx, io.NewSectionReader(archive, 0, size), dir, wanted); err != nil {
		return fmt.Errorf("cannot unpack %s %s: %w", part.Package, part.Version, err)
	}
	return nil
}

// unpack takes only plain files from a package, as npm does, and drops their top folder.
func unpack(ctx context.Context, packed io.Reader, dir string, wanted func(name string) bool) error {
	plain, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	archive, room := tar.NewReader(plain), int64(maxPackageBytes)
	for range maxPackageFiles {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		_, name, _ := strings.Cut(strings.TrimPrefix(header.Name, "./"), "/")
		if name = path.Clean(name); !filepath.IsLocal(name) {
			return fmt.Errorf("its file %.80q lies outside it", header.Name)
		}
		if room -= header.Size; room < 0 {
			return fmt.Errorf("it holds more than %d GiB", maxPackageBytes>>30)
		}
		if !wanted(name) {
			continue
		}
		// Some agents make their helpers executable at the first use, which a shared package does not let them.
		content := bufio.NewReader(archive)
		magic, _ := content.Peek(len(elfMagic)) // The copy meets the same error.
		if err := writeFile(filepath.Join(dir, name), content, header.Mode&0o111 != 0 || string(magic) == elfMagic); err != nil {
			return err
		}
	}
	return fmt.Errorf("it holds more than %d files", maxPackageFiles)
}

func writeFile(name string, content io.Reader, executable bool) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if executable {
		mode = 0o755
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
}

// Pack writes a release as a tar for Profile.CopyPath. Its last file tells
// Profile.Install that the copy is whole.
func (c Cache) Pack(w io.Writer, r Release) error {
	archive := tar.NewWriter(w)
	if err := archive.AddFS(os.DirFS(c.Dir(r))); err != nil {
		return err
	}
	return errors.Join(archive.WriteHeader(&tar.Header{Name: "whole", Mode: 0o644}), archive.Close())
}
