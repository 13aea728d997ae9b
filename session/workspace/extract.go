package workspace

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"cohort/vm/problem"
)

// Limit bounds what Extract accepts. Refused entries count too.
type Limit struct {
	Bytes   int64
	Entries int
}

// Extract unpacks a guest's tar of the path kept at the same path in project.
// The tar's names begin with the last part of kept, and any other is refused.
//
// It never replaces or changes what the project holds, and never writes through
// a symlink. A file that differs from the host's gets the name NAME.sandbox. An
// entry that is unsafe is skipped, and setuid, setgid and sticky bits are
// dropped. After an error the files written so far are whole, and are in the report.
func Extract(project, kept string, archive io.Reader, limit Limit) (Report, error) {
	return extractAs(project, path.Clean(kept), path.Base(path.Clean(kept)), archive, limit)
}

// extractAs is Extract for a tar whose names begin with packed.
func extractAs(project, kept, packed string, archive io.Reader, limit Limit) (Report, error) {
	if _, protected := protectedPart(kept); protected || !safeName(kept) {
		return Report{}, problem.New("a sandbox may not write to %q", kept).Hint("Name a path inside the project, other than .git and cohort.toml")
	}
	root, err := os.OpenRoot(project)
	if err != nil {
		return Report{}, err
	}
	defer root.Close()

	x := extraction{root: root, kept: kept, packed: packed, limit: limit, left: limit, dirs: map[string]string{".": "."}}
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return x.report, nil
		}
		if err != nil {
			return x.report, fmt.Errorf("cannot read the sandbox's files: %w", err)
		}
		if err := x.entry(header, entries); err != nil {
			return x.report, err
		}
	}
}

type extraction struct {
	root        *os.Root
	kept        string
	packed      string // what the tar calls kept
	limit, left Limit
	dirs        map[string]string // from the guest's name of a folder to the host's
	report      Report
}

// spend counts one entry of so many bytes.
func (x *extraction) spend(bytes int64) error {
	if x.left.Entries < 1 || bytes > x.left.Bytes {
		return problem.New("%w of %s in %d files and folders", errOverLimit, size(x.limit.Bytes), x.limit.Entries).
			Hint("Keep a smaller folder, or pack it into one archive first")
	}
	x.left.Entries--
	x.left.Bytes -= max(bytes, 0)
	return nil
}

var errOverLimit = errors.New("the sandbox's files pass the limit")

func (x *extraction) entry(header *tar.Header, content io.Reader) error {
	if err := x.spend(header.Size); err != nil {
		return err
	}
	below, err := filepath.Rel(x.packed, header.Name)
	if err != nil || !filepath.IsLocal(below) {
		x.refuse(header.Name, Unsafe)
		return nil
	}
	name := path.Join(x.kept, below)
	if header.Typeflag == tar.TypeFifo {
		x.refuse(name, Special)
		return nil
	}
	body := bufio.NewReader(content)
	if kind, refused := refuse(name, header, body); refused {
		x.refuse(name, kind)
		return nil
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if _, err = x.dir(name); err == nil {
			x.report.Folders++
		}
	case tar.TypeSymlink:
		err = x.symlink(name, header.Linkname)
	default:
		err = x.file(name, header, body)
	}
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, errUnsafe), errors.Is(err, syscall.ENAMETOOLONG):
		x.refuse(name, Unsafe)
	case errors.Is(err, errOverLimit):
		return err
	case errors.As(err, &pathErr):
		return fmt.Errorf("cannot write %q: %w", name, pathErr.Err)
	case err != nil:
		return fmt.Errorf("cannot write %q: %w", name, err)
	}
	return nil
}

// refuse notes a name. All that is under a protected folder makes one note.
func (x *extraction) refuse(name string, kind Kind) {
	note := Note{Path: name[:min(len(name), maxNoteName)], Kind: kind}
	if top, ok := protectedPart(note.Path); ok && kind == Protected {
		note.Path = top
	}
	if n := len(x.report.Notes); n == 0 || x.report.Notes[n-1] != note {
		note.Path = strings.Clone(note.Path) // let go of the rest of a huge name
		x.report.Notes = append(x.report.Notes, note)
	}
}

// dir makes a folder and those above it, and returns its name on the host.
func (x *extraction) dir(name string) (string, error) {
	if made, ok := x.dirs[name]; ok {
		return made, nil
	}
	made, err := x.place(name,
		func(at string) error {
			if len(x.dirs) > x.limit.Entries { // one entry can imply many folders
				return problem.New("%w of %s in %d files and folders", errOverLimit, size(x.limit.Bytes), x.limit.Entries).
					Hint("Keep a smaller folder, or pack it into one archive first")
			}
			return x.root.Mkdir(at, 0o755)
		},
		func(_ string, host fs.FileInfo) bool { return host.IsDir() })
	if err == nil {
		x.dirs[name] = made
	}
	return made, err
}

func (x *extraction) symlink(name, target string) error {
	if leadsOut(x.root, name, target) {
		return errUnsafe
	}
	_, err := x.place(name,
		func(at string) error { return x.root.Symlink(target, at) },
		func(at string, _ fs.FileInfo) bool {
			existing, err := x.root.Readlink(at)
			return err == nil && existing == target
		})
	if err == nil {
		x.report.Files++
	}
	return err
}

func (x *extraction) file(name string, header *tar.Header, content io.Reader) error {
	dir, err := x.dir(path.Dir(name))
	if err != nil {
		return err
	}
	// The content gets its name only once it is whole.
	temp := path.Join(dir, ".cohort-"+rand.Text())
	defer func() { _ = x.root.Remove(temp) }() // gone already if it got a name
	sum, err := x.receive(temp, header, content)
	if err != nil {
		return err
	}
	_, err = x.place(name,
		func(at string) error {
			// A rename would replace, so the name is claimed first.
			claim, err := x.root.OpenFile(at, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			claim.Close()
			return x.root.Rename(temp, at)
		},
		func(at string, host fs.FileInfo) bool {
			return host.Mode().IsRegular() && host.Size() == header.Size && bytes.Equal(x.hash(at), sum)
		})
	if err == nil {
		x.report.Files++
		x.report.Bytes += header.Size
	}
	return err
}

// receive writes content to a new file and returns its hash.
func (x *extraction) receive(name string, header *tar.Header, content io.Reader) ([]byte, error) {
	f, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode)&0o755|0o600)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(f, sum), content)
	return sum.Sum(nil), errors.Join(err, f.Close())
}

// hash returns nil for a file that cannot be read.
func (x *extraction) hash(name string) []byte {
	f, err := x.root.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return nil
	}
	return sum.Sum(nil)
}

// maxVersions bounds the search for a free name, which a tar that repeats one name would make quadratic.
const maxVersions = 100

// place calls create on the first of NAME, NAME.sandbox, NAME.sandbox-2 and so
// on that is free, unless it first finds one that is the same already.
func (x *extraction) place(name string, create func(at string) error, same func(at string, host fs.FileInfo) bool) (string, error) {
	dir, err := x.dir(path.Dir(name))
	if err != nil {
		return "", err
	}
	for version := range maxVersions {
		at := path.Join(dir, path.Base(name))
		if version > 0 {
			at += ".sandbox"
		}
		if version > 1 {
			at += fmt.Sprintf("-%d", version)
		}
		if err := create(at); errors.Is(err, fs.ErrExist) {
			if host, err := x.root.Lstat(at); err != nil || !same(at, host) {
				continue
			}
		} else if err != nil {
			return "", err
		}
		if version > 0 {
			x.report.Notes = append(x.report.Notes, Note{Path: name, Kind: KeptBoth, As: at})
		}
		return at, nil
	}
	return "", problem.New("there are %d versions of it already", maxVersions).Hint("Delete the .sandbox files that you no longer need")
}
