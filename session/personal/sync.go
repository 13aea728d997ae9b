package personal

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"cohort/vm/lazy"
	"cohort/vm/pipe"
)

// The guest's disk says what it has been given, so snapshots and forks stay right by
// themselves. A guest that lies about it changes only its own files.
const (
	// StateFolder is in a sandbox's home folder.
	StateFolder = ".local/state/cohort/home"
	// givenFolder has, by its hash, the content from which each file's next merge starts.
	givenFolder = StateFolder + "/given/"
	// nextFolder has a change until it is made.
	nextFolder = StateFolder + "/next/"
	// ReplacedFolder has the sandbox's versions that could not be merged, in a numbered folder for each time.
	ReplacedFolder = StateFolder + "/replaced/"
	// skeleton has the files that the image gave the home folder.
	skeleton = "etc/skel/"
)

const (
	// statusOutdated is how sync.sh says that a program has written to a file since it was read.
	statusOutdated = 75
	// One try reads and merges no more of a guest's bytes than these, however often its record names them.
	maxFetched, maxMerged = 3 * MaxBytes, 16 * maxMergedBytes
)

var (
	//go:embed sync.sh
	syncScript string
	hashSyntax = lazy.Compile(`^[0-9a-f]{64}$`)

	errOutdated = errors.New("one of them cannot be read in the sandbox, or keeps changing there")
	errTooLarge = errors.New("the sandbox's own versions are too large to merge")
)

// A Guest runs a command as the sandbox's user. complaint is the end of its standard error.
type Guest func(ctx context.Context, argv []string, in io.Reader, out io.Writer) (status int, complaint string, err error)

// A version is a file as it was given.
type version struct {
	Hash string      `json:"hash"`
	Mode fs.FileMode `json:"mode"`
}

func hashOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// Digest changes whenever Sync would have something else to do.
func (h *Home) Digest() string {
	return hashOf(fmt.Append(nil, h.versions(), slices.Sorted(slices.Values(h.Held))))
}

func (h *Home) versions() map[string]version {
	versions := map[string]version{}
	for name, file := range h.Files {
		if !h.holds(name) {
			versions[name] = version{hashOf(file.Content), file.Mode}
		}
	}
	return versions
}

// Sync makes in a guest's home folder the changes that the Home has had since the last
// time, and keeps the guest's own. It returns the files that went to ReplacedFolder, even with an error.
// With newDisk the guest's plain files are the image's, and are not merged.
func (h *Home) Sync(ctx context.Context, guest Guest, newDisk bool) (replaced []string, err error) {
	const tries = 4
	for range tries {
		u := update{home: h, guest: guest, next: h.versions(), newDisk: newDisk}
		if err = u.run(ctx); !errors.Is(err, errOutdated) {
			return u.replaced, err
		}
	}
	return nil, err
}

// An update is one try at Sync. plan.go has the part that decides.
type update struct {
	home    *Home
	guest   Guest
	newDisk bool

	given, next  map[string]version
	missing      map[string]bool   // in the guest
	found        map[string][]byte // in the guest, by path
	fetchedBytes int64
	mergedBytes  int
	replaced     []string
	halfDone     []error // the user's files that have to wait

	// staged is unpacked at once, and added once nothing is in its way.
	staged, added archive
	// These are lists for sync.sh.
	checks, absent, additions, moves, deletions strings.Builder
}

func (u *update) run(ctx context.Context) error {
	if err := u.look(ctx); err != nil {
		return err
	}
	changed := u.changed()
	if len(changed) == 0 {
		return nil
	}
	if err := u.fetch(ctx, changed); err != nil {
		return err
	}
	for _, name := range changed {
		if err := u.plan(name); err != nil {
			return err
		}
	}
	if err := u.finish(); err != nil {
		return err
	}
	out, err := u.call(ctx, "put", &u.staged.Buffer)
	if err != nil {
		return err
	}
	u.replaced = strings.FieldsFunc(string(out.Next(4<<10)), func(r rune) bool { return r == '\n' })
	return errors.Join(u.halfDone...)
}

func (u *update) call(ctx context.Context, step string, in io.Reader) (*bytes.Buffer, error) {
	var out bytes.Buffer
	status, complaint, err := u.guest(ctx, []string{"sh", "-c", syncScript, "cohort", step, StateFolder}, in, &pipe.Limit{To: &out, Left: maxFetched})
	switch {
	case err != nil:
		return nil, err
	case status == statusOutdated:
		return nil, errOutdated
	case status != 0:
		return nil, errors.New(complaint)
	}
	return &out, nil
}

func lines(names []string) io.Reader { return strings.NewReader(strings.Join(append(names, ""), "\n")) }

// look reads the guest's record, and asks which files it lacks.
func (u *update) look(ctx context.Context) error {
	out, err := u.call(ctx, "look", lines(slices.Collect(maps.Keys(u.next))))
	if err != nil {
		return err
	}
	record, missing, _ := strings.Cut(out.String(), "\n")
	if len(record) > 400*MaxFiles || json.Unmarshal([]byte(record), &u.given) != nil {
		u.given = nil
	}
	u.newDisk = u.newDisk && u.given == nil
	maps.DeleteFunc(u.given, func(name string, v version) bool { return !CanCarry(name) || !hashSyntax().MatchString(v.Hash) })
	u.missing = map[string]bool{}
	for name := range strings.SplitSeq(missing, "\n") {
		if _, asked := u.next[name]; asked {
			u.missing[name] = true
		}
	}
	return nil
}

func (u *update) changed() (names []string) {
	for name, wanted := range u.next {
		if u.given[name] != wanted || u.missing[name] {
			names = append(names, name)
		}
	}
	for name, old := range u.given {
		if _, wanted := u.next[name]; u.home.holds(name) {
			u.next[name] = old
		} else if !wanted {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// fetch reads the guest's version of each file, and what that started from.
func (u *update) fetch(ctx context.Context, names []string) error {
	var paths []string
	for _, name := range names {
		if !u.missing[name] {
			paths = append(paths, "./"+name, "/"+skeleton+name, "./"+givenFolder+u.given[name].Hash)
		}
	}
	u.found = map[string][]byte{}
	const mostArguments = 5000 // busybox's tar reads no list of names.
	for some := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(paths))), mostArguments) {
		out, err := u.call(ctx, "fetch", lines(some))
		if err == nil {
			err = u.unpack(tar.NewReader(out))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *update) unpack(members *tar.Reader) error {
	for {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// Sparse members and links can stand for more than the archive holds.
		linked := u.found[path.Clean(header.Linkname)]
		size := max(header.Size, int64(len(linked)))
		if size > maxFetched-u.fetchedBytes {
			return errTooLarge
		}
		u.fetchedBytes += size
		if header.Typeflag == tar.TypeLink { // Two of the names are one file.
			u.found[path.Clean(header.Name)] = linked
		} else if u.found[path.Clean(header.Name)], err = io.ReadAll(members); err != nil {
			return err
		}
	}
}
