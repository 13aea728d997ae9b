package git

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/lazy"
)

// Attributes is what .gitattributes says of how a file is stored.
type Attributes struct {
	// Filter is the name of the driver that Clean runs for it, if there is one.
	Filter string
	// Lifted has the other drivers that an index names, and the work tree does not.
	Lifted []string
	// Recoded means that git changes more than its line endings.
	Recoded bool
}

// Attributes looks the paths up in the work tree, in its index, and in any further index files.
func (g Runner) Attributes(ctx context.Context, paths []string, indexes ...string) (map[string]Attributes, error) {
	all := map[string]Attributes{}
	if len(paths) == 0 {
		return all, nil
	}
	check := func(g Runner, note func(a *Attributes, name, value string), query ...string) error {
		records, err := g.Records(ctx, paths, append([]string{"check-attr", "-z", "--stdin"}, query...)...)
		for record := range slices.Chunk(records, 3) {
			if a := all[record[0]]; record[2] != "unspecified" && record[2] != "unset" {
				note(&a, record[1], record[2])
				all[record[0]] = a
			}
		}
		return err
	}
	// With an index, git would fall back on it where Clean does not.
	err := check(g.With("GIT_INDEX_FILE="), func(a *Attributes, name, value string) {
		if a.Recoded = a.Recoded || name != "filter"; name == "filter" {
			a.Filter = value
		}
	}, "filter", "ident", "working-tree-encoding")
	lifted := func(a *Attributes, _, value string) {
		if value != a.Filter {
			a.Lifted = append(a.Lifted, value)
		}
	}
	err = errors.Join(err, check(g, lifted, "--cached", "filter"))
	for _, index := range indexes {
		err = errors.Join(err, check(g.With("GIT_INDEX_FILE="+index), lifted, "--cached", "filter"))
	}
	return all, err
}

// Clean stores content as `git add` would at the path, and returns the blob's id.
// It runs the user's filter, and fails if that does: git would store the content as it is.
func (g Runner) Clean(ctx context.Context, path, filter string, content io.Reader) (string, error) {
	if g.Config = append(slices.Clone(g.Config), "core.safecrlf=false"); filter != "" {
		g.Config = append(g.Config, "filter."+filter+".required=true")
	}
	id, err := g.Run(ctx, content, "hash-object", "-w", "--stdin", "--path="+path)
	return strings.TrimSpace(string(id)), err
}

// LFS is the name of Git LFS's filter, and MaxPointer the size of its largest pointer.
const (
	LFS        = "lfs"
	MaxPointer = 1024
)

// A Pointer is what git has in place of a file that Git LFS stores.
type Pointer struct {
	Hash [sha256.Size]byte
	Size int64
}

var pointerText = lazy.Compile(`^version https://(?:git-lfs|hawser)\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize (\d{1,13})\n$`)

// ParsePointer reads a blob that may be a pointer.
func ParsePointer(blob []byte) (p Pointer, ok bool) {
	parts := pointerText().FindSubmatch(blob)
	if parts == nil {
		return p, false
	}
	_, _ = hex.Decode(p.Hash[:], parts[1]) // The pattern has checked both.
	p.Size, _ = strconv.ParseInt(string(parts[2]), 10, 64)
	return p, true
}

// Path is where the file is under a repository's lfs folder.
func (p Pointer) Path() string {
	name := hex.EncodeToString(p.Hash[:])
	return "objects/" + name[:2] + "/" + name[2:4] + "/" + name
}
