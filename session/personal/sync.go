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

	"cohort/session/personal/settings"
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
	// ReplacedFolder has the sandbox's versions that could not be merged.
	ReplacedFolder = StateFolder + "/replaced/"
	// skeleton has the files that the image gave the home folder.
	skeleton = "etc/skel/"
)

// statusOutdated is how sync.sh says that a program has written to a file since it was read.
const statusOutdated = 75

var (
	//go:embed sync.sh
	syncScript string
	hashSyntax = lazy.Compile(`^[0-9a-f]{64}$`)

	errOutdated = errors.New("one of them cannot be read in the sandbox, or keeps changing there")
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
// time, and keeps the guest's own. It returns the files that went to ReplacedFolder.
// atBoot has a guest with no record lose its plain files, which are the image's.
func (h *Home) Sync(ctx context.Context, guest Guest, atBoot bool) (replaced []string, err error) {
	const tries = 4
	for range tries {
		u := update{home: h, guest: guest, next: h.versions(), atBoot: atBoot}
		if err = u.run(ctx); !errors.Is(err, errOutdated) {
			return u.replaced, err
		}
	}
	return nil, err
}

// An update is one try at Sync.
type update struct {
	home   *Home
	guest  Guest
	atBoot bool

	given, next map[string]version
	missing     map[string]bool   // in the guest
	found       map[string][]byte // in the guest, by path
	replaced    []string

	archive                  *tar.Writer
	planErr                  error
	checks, moves, deletions strings.Builder // lists for sync.sh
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
	var packed bytes.Buffer
	u.archive = tar.NewWriter(&packed)
	for _, name := range changed {
		u.plan(name)
	}
	u.packLists()
	if err := errors.Join(u.planErr, u.archive.Close()); err != nil {
		return err
	}
	_, err := u.call(ctx, "put", &packed)
	return err
}

func (u *update) call(ctx context.Context, step string, in io.Reader) (*bytes.Buffer, error) {
	var out bytes.Buffer
	status, complaint, err := u.guest(ctx, []string{"sh", "-c", syncScript, "cohort", step, StateFolder}, in, &pipe.Limit{To: &out, Left: 3 * MaxBytes})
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
	u.atBoot = u.atBoot && u.given == nil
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
	if u.found = map[string][]byte{}; len(paths) == 0 {
		return nil
	}
	out, err := u.call(ctx, "fetch", lines(slices.Compact(slices.Sorted(slices.Values(paths)))))
	if err != nil {
		return err
	}
	// A sparse member would be larger than the archive.
	archive, room := tar.NewReader(out), int64(out.Len())
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if room -= header.Size; room < 0 {
			return tar.ErrHeader
		}
		if header.Typeflag == tar.TypeLink { // Two of the names are one file.
			u.found[path.Clean(header.Name)] = u.found[path.Clean(header.Linkname)]
		} else if u.found[path.Clean(header.Name)], err = io.ReadAll(archive); err != nil {
			return err
		}
	}
}

// plan packs what one file needs.
func (u *update) plan(name string) {
	file, wanted := u.home.Files[name]
	current, exists := u.found[name]
	if wanted && (settings.Knows(name) || isText(file.Content)) {
		u.pack(givenFolder+u.next[name].Hash, file.Content, 0o600)
	} else if !wanted {
		file = File{Content: u.original(name), Mode: u.given[name].Mode.Perm()}
	}
	switch {
	case u.missing[name]:
		u.pack(name, file.Content, file.Mode)
		return
	case !exists && wanted:
		u.planErr = errOutdated
		return
	case !exists:
		return
	}
	merged, ok := u.merged(name, current, file)
	if !ok && !wanted {
		return
	} else if !ok {
		merged = file.Content
		u.pack(ReplacedFolder+name, current, 0o600)
		u.replaced = append(u.replaced, name)
	}
	if !wanted && len(merged) == 0 {
		fmt.Fprintln(&u.deletions, name)
	} else if !bytes.Equal(merged, current) || file.Mode != u.given[name].Mode {
		u.stage(name, merged, file.Mode)
	} else {
		return
	}
	fmt.Fprintf(&u.checks, "%s  ./%s\n", hashOf(current), name)
}

// original is what the home folder has of a file without the user's.
func (u *update) original(name string) []byte {
	if content, found := u.found[skeleton+name]; found || name != zshrcName {
		return content
	}
	return []byte(zshrc)
}

func (u *update) merged(name string, current []byte, file File) (merged []byte, ok bool) {
	old, wasGiven := u.given[name]
	base, hasBase := u.found[givenFolder+old.Hash]
	switch original := u.original(name); {
	case hashOf(current) == old.Hash, bytes.Equal(current, file.Content), !wasGiven && bytes.Equal(current, original):
		return file.Content, true
	case hasBase && hashOf(base) == old.Hash:
	case settings.Knows(name):
		base = file.Assumed
	case wasGiven, u.atBoot, file.Mode&0o100 != 0: // Two programs make no third one.
		return nil, false
	case len(original) > 0 && bytes.HasPrefix(current, original):
		base = original
	default:
		base = commonLines(current, file.Content)
	}
	return merge(name, base, current, file.Content)
}

// stage has a file replaced in one step, as a program may be reading it.
func (u *update) stage(name string, content []byte, mode fs.FileMode) {
	staged := hashOf([]byte(name))
	u.pack(nextFolder+staged, content, mode)
	fmt.Fprintln(&u.moves, staged+"/"+name)
}

func (u *update) packLists() {
	unused := map[string]bool{}
	for _, old := range u.given {
		unused[old.Hash] = true
	}
	for _, v := range u.next {
		delete(unused, v.Hash)
	}
	record, err := json.Marshal(u.next)
	u.planErr = errors.Join(u.planErr, err)
	for name, text := range map[string]string{
		"checks": u.checks.String(), "moves": u.moves.String(), "deletions": u.deletions.String(),
		"unused": strings.Join(slices.Collect(maps.Keys(unused)), "\n") + "\n", "record": string(record),
	} {
		u.pack(nextFolder+name, []byte(text), 0o600)
	}
}

func (u *update) pack(name string, content []byte, mode fs.FileMode) {
	err := u.archive.WriteHeader(&tar.Header{Name: "./" + name, Mode: int64(mode), Size: int64(len(content))})
	if err == nil {
		_, err = u.archive.Write(content)
	}
	u.planErr = errors.Join(u.planErr, err)
}
