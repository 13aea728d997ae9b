package personal

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"cohort/session/personal/settings"
	"cohort/vm/safetext"
)

// plan works out what one file needs, and packs that for sync.sh.
func (u *update) plan(name string) error {
	file, wanted := u.home.Files[name]
	current, exists := u.found[name]
	if !wanted {
		file = File{Content: u.original(name), Mode: u.given[name].Mode.Perm()}
	}
	switch {
	case u.missing[name]:
		fmt.Fprintln(&u.absent, name)
		u.add(name, file)
	case !exists && wanted:
		return errOutdated
	case exists:
		u.planChange(name, current, file, wanted)
	}
	if v := u.next[name]; wanted && v.Hash == hashOf(file.Content) && (settings.Knows(name) || isText(file.Content)) {
		u.staged.add(givenFolder+v.Hash, file.Content, 0o600)
	}
	if u.mergedBytes > maxMerged {
		return errTooLarge
	}
	return nil
}

// planChange is plan for a file that the guest has.
func (u *update) planChange(name string, current []byte, file File, wanted bool) {
	switch merged, ok := u.merged(name, current, file); {
	case !ok && !wanted:
		return
	case !ok:
		if err := halfDone(name, current, file.Content); err != nil {
			u.next[name] = u.given[name]
			u.halfDone = append(u.halfDone, fmt.Errorf("%s: %w", safetext.Line(name), err))
			return
		}
		u.add(name, file)
	case !wanted && len(merged) == 0:
		fmt.Fprintln(&u.deletions, name)
	case !bytes.Equal(merged, current) || file.Mode != u.given[name].Mode:
		// It is replaced in one step, as a program may be reading it.
		staged := hashOf([]byte(name))
		u.staged.add(nextFolder+staged, merged, file.Mode)
		fmt.Fprintln(&u.moves, staged+"/"+name)
	default:
		return
	}
	fmt.Fprintf(&u.checks, "%s  ./%s\n", hashOf(current), name)
}

// add has a file written, and whatever is in its way set aside.
func (u *update) add(name string, file File) {
	u.added.add(name, file.Content, file.Mode)
	fmt.Fprintln(&u.additions, name)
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
	original := u.original(name)
	if hashOf(current) == old.Hash || bytes.Equal(current, file.Content) || !wasGiven && bytes.Equal(current, original) {
		return file.Content, true
	}
	if max(len(base), len(current)) > maxMergedBytes {
		return nil, false
	}
	u.mergedBytes += len(base) + len(current)
	switch {
	case hasBase && hashOf(base) == old.Hash:
	case settings.Knows(name):
		base = file.Assumed
	case wasGiven, u.newDisk, file.Mode&0o100 != 0: // Two programs make no third one.
		return nil, false
	case len(original) > 0 && bytes.HasPrefix(current, original):
		base = original
	default:
		base = commonLines(current, file.Content)
	}
	merged, ok = merge(name, base, current, file.Content)
	u.mergedBytes += len(merged) // Indentation can make it many times longer.
	return merged, ok
}

// finish packs the lists and the record.
func (u *update) finish() error {
	unused := map[string]bool{}
	for _, old := range u.given {
		unused[old.Hash] = true
	}
	for _, v := range u.next {
		delete(unused, v.Hash)
	}
	record, err := json.Marshal(u.next)
	err = errors.Join(err, u.added.close())
	for name, text := range map[string]string{
		"checks": u.checks.String(), "absent": u.absent.String(), "moves": u.moves.String(), "deletions": u.deletions.String(),
		"additions": u.additions.String(), "added.tar": u.added.String(),
		"unused": strings.Join(slices.Collect(maps.Keys(unused)), " ") + "\n", "record": string(record),
	} {
		u.staged.add(nextFolder+name, []byte(text), 0o600)
	}
	return errors.Join(err, u.staged.close())
}

// An archive is a tar file in memory. The zero one is empty.
type archive struct {
	bytes.Buffer
	writer *tar.Writer
	err    error
}

func (a *archive) add(name string, content []byte, mode fs.FileMode) {
	if a.writer == nil {
		a.writer = tar.NewWriter(&a.Buffer)
	}
	err := a.writer.WriteHeader(&tar.Header{Name: "./" + name, Mode: int64(mode), Size: int64(len(content))})
	if err == nil {
		_, err = a.writer.Write(content)
	}
	a.err = errors.Join(a.err, err)
}

// close also returns the errors of add.
func (a *archive) close() error {
	if a.writer == nil {
		return nil
	}
	return errors.Join(a.err, a.writer.Close())
}
