// Package files is what both ends of a link know about a workspace: how a
// file's version is named, how one version replaces another, and the requests
// by which the host does that in the guest.
//
// A Folder and a Listing belong to one goroutine at a time. A Server locks its
// own, and reads folders in goroutines that end with the scan. A Watcher runs one
// goroutine until it is closed, and a Remote runs two for the length of each call.
package files

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"path"
	"strconv"
	"strings"
	"sync"
)

// Kind is what a name stands for. As in git, a folder is only its files.
type Kind uint8

// The kinds of a Version.
const (
	Absent Kind = iota
	Plain
	Executable
	Symlink // its content is its target
	Unknown // it cannot be read, or changed while it was
)

// kindLetters spells each Kind in ledgers and on the link.
const kindLetters = "-fxl?"

// KindOf returns the kind of a file with this mode.
func KindOf(mode fs.FileMode) Kind {
	switch {
	case mode&fs.ModeSymlink != 0:
		return Symlink
	case !mode.IsRegular():
		return Absent
	case mode&0o100 != 0:
		return Executable
	}
	return Plain
}

// A Version names one content of a file. The zero Version is a file's absence.
type Version struct {
	Kind Kind
	Size int64
	Hash [sha256.Size]byte
}

// buffers saves making one for each of many small files.
var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// Measure reads content to its end and returns its version.
func Measure(kind Kind, content io.Reader) (Version, error) {
	hash := sha256.New()
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	size, err := io.CopyBuffer(hash, content, buffer[:])
	return Version{kind, size, [sha256.Size]byte(hash.Sum(nil))}, err
}

// VersionOf returns the version of content.
func VersionOf(kind Kind, content []byte) Version {
	return Version{kind, int64(len(content)), sha256.Sum256(content)}
}

// Exists reports whether v has content.
func (v Version) Exists() bool { return v.Kind != Absent && v.Kind != Unknown }

// String spells v as one word, which is also fit to name a file.
func (v Version) String() string {
	letter := kindLetters[v.Kind : v.Kind+1]
	if !v.Exists() {
		return letter
	}
	return letter + strconv.FormatInt(v.Size, 10) + "." + hex.EncodeToString(v.Hash[:])
}

var errMalformed = errors.New("a file's entry is malformed")

func parseVersion(word string) (Version, error) {
	if word == "" || !strings.Contains(kindLetters, word[:1]) {
		return Version{}, errMalformed
	}
	v := Version{Kind: Kind(strings.Index(kindLetters, word[:1]))}
	if !v.Exists() {
		return v, nil
	}
	digits, sum, _ := strings.Cut(word[1:], ".")
	size, sizeErr := strconv.ParseUint(digits, 10, 44) // so that no sum of sizes overflows
	hash, hashErr := hex.DecodeString(sum)
	if sizeErr != nil || hashErr != nil || len(hash) != sha256.Size {
		return Version{}, errMalformed
	}
	return Version{v.Kind, int64(size), [sha256.Size]byte(hash)}, nil
}

// An Entry is a version of the file with a name, which is relative and clean.
type Entry struct {
	Name string
	Version
}

// Line spells e on one line, whatever bytes its name has.
func (e Entry) Line() string { return e.String() + " " + strconv.Quote(e.Name) + "\n" }

// ParseEntry reads what Line wrote.
func ParseEntry(line string) (Entry, error) {
	word, quoted, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
	version, err := parseVersion(word)
	name, nameErr := strconv.Unquote(quoted)
	if err != nil || nameErr != nil || !isClean(name) {
		return Entry{}, fmt.Errorf("%w: %.80q", errMalformed, line)
	}
	return Entry{name, version}, nil
}

func isClean(name string) bool {
	return name == path.Clean(name) && name != "." && !strings.HasPrefix(name+"/", "../") && !path.IsAbs(name)
}

// IsName reports whether an Entry with the name can cross the link.
func IsName(name string) bool { return isClean(name) && !tooLong(name) }

func tooLong(name string) bool { return len(name) > maxName || strings.Count(name, "/") > maxDepth }

// MarshalText implements encoding.TextMarshaler.
func (e Entry) MarshalText() ([]byte, error) { return []byte(strings.TrimSuffix(e.Line(), "\n")), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Entry) UnmarshalText(text []byte) (err error) {
	*e, err = ParseEntry(string(text))
	return err
}

// A Listing holds a version for each name, and finds those under a folder
// without looking at the others. The zero Listing is empty.
type Listing struct {
	versions map[string]Version
	children map[string]map[string]bool
}

// Len is the number of files.
func (l *Listing) Len() int { return len(l.versions) }

// Get returns the zero Version for a name that is not listed.
func (l *Listing) Get(name string) Version { return l.versions[name] }

// Set lists a version, or unlists the name if the version is absent.
func (l *Listing) Set(name string, v Version) {
	if v.Kind == Absent {
		delete(l.versions, name)
		for ; name != "." && len(l.children[name]) == 0 && l.versions[name].Kind == Absent; name = path.Dir(name) {
			delete(l.children, name)
			delete(l.children[path.Dir(name)], name)
		}
		return
	}
	if l.versions == nil {
		l.versions, l.children = map[string]Version{}, map[string]map[string]bool{}
	}
	before := len(l.versions)
	l.versions[name] = v
	if len(l.versions) == before {
		return
	}
	for name != "." {
		dir := "."
		if slash := strings.LastIndexByte(name, '/'); slash >= 0 {
			dir = name[:slash]
		}
		if siblings := l.children[dir]; siblings != nil {
			siblings[name] = true
			return
		}
		l.children[dir], name = map[string]bool{name: true}, dir
	}
}

// Under yields the file called top, or the files under it, in no order.
func (l *Listing) Under(top string) iter.Seq2[string, Version] {
	if top == "." {
		return maps.All(l.versions)
	}
	return func(yield func(string, Version) bool) { l.visit(top, yield) }
}

func (l *Listing) visit(name string, yield func(string, Version) bool) bool {
	if v, listed := l.versions[name]; listed && !yield(name, v) {
		return false
	}
	for child := range l.children[name] {
		if !l.visit(child, yield) {
			return false
		}
	}
	return true
}
