package git

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Attributes is what .gitattributes says of how a file is stored.
type Attributes struct {
	// Filter is the name of its driver, if it has one.
	Filter string
	// Recoded means that git changes more than its line endings.
	Recoded bool
}

// Attributes looks the paths up in the work tree's attribute files. A filter that
// only the index's files name counts too, so that an edit which is not staged
// cannot lift it.
func (g Runner) Attributes(ctx context.Context, paths []string) (map[string]Attributes, error) {
	all := map[string]Attributes{}
	if len(paths) == 0 {
		return all, nil
	}
	for _, query := range [][]string{{"--cached", "filter"}, {"filter", "ident", "working-tree-encoding"}} {
		records, err := g.Records(ctx, paths, append([]string{"check-attr", "-z", "--stdin"}, query...)...)
		if err != nil {
			return nil, err
		}
		for record := range slices.Chunk(records, 3) {
			path, name, value := record[0], record[1], record[2]
			if a := all[path]; value != "unspecified" && value != "unset" {
				if name != "filter" {
					a.Recoded = true
				} else if a.Filter == "" {
					a.Filter = value
				}
				all[path] = a
			}
		}
	}
	return all, nil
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

var pointerText = regexp.MustCompile(`^version https://(?:git-lfs|hawser)\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize (\d{1,13})\n$`)

// ParsePointer reads a blob that may be a pointer.
func ParsePointer(blob []byte) (p Pointer, ok bool) {
	parts := pointerText.FindSubmatch(blob)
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
