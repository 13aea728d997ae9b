package workspace

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"path"
	"strings"

	"cohort/session/workspace/git"
	"cohort/session/workspace/ledger"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A shipment is a tar that notes what it carries of each of the project's files.
type shipment struct {
	*tar.Writer
	blobHash func() hash.Hash
	sent     map[string]shipped
}

type shipped struct {
	files.Version
	blob string // the id that git has for these bytes, if it has them
}

// newShipment takes the repository's object format.
func newShipment(w io.Writer, format string) *shipment {
	s := &shipment{Writer: tar.NewWriter(w), blobHash: sha1.New, sent: map[string]shipped{}}
	if format == "sha256" {
		s.blobHash = sha256.New
	}
	return s
}

// note reads a file's content to its end.
func (s *shipment) note(name string, kind files.Kind, size int64, content io.Reader) error {
	if strings.Contains("/"+name, "/.git/") {
		_, err := io.CopyN(io.Discard, content, size)
		return err
	}
	blob := s.blobHash()
	fmt.Fprintf(blob, "blob %d\x00", size)
	version, err := files.Measure(kind, io.TeeReader(content, blob))
	if err == nil && version.Size < size {
		return problem.New("it shrank while it was read").Hint("Try again, or add it to exclude under [workspace] in cohort.toml")
	}
	s.sent[name] = shipped{version, hex.EncodeToString(blob.Sum(nil))}
	return err
}

// startLedger agrees on all that was sent, and keeps the content that no commit has.
func (p *plan) startLedger(ctx context.Context, at ledger.Place, archive *shipment) error {
	l := ledger.New(at)
	if l.Head, l.Origins = p.head, map[string]string{}; p.head != (ledger.Head{}) {
		l.Bases = []ledger.Base{{Head: p.head}}
	}
	committed := map[string]string{}
	for _, r := range p.repos {
		origin, err := r.position(ctx)
		if err != nil {
			return err
		}
		tree, err := r.git.Tree(ctx, origin.Commit, r.prefix)
		if err != nil {
			return err
		}
		for name, e := range tree {
			committed[path.Join(r.at, name)] = e.ID
		}
		l.Origins[r.at] = origin.Commit
	}
	top, host := p.repos[0], files.NewFolder(p.root.Name(), -1, -1)
	for _, e := range p.entries {
		sent, ok := archive.sent[e.name]
		if !ok {
			continue
		}
		if l.Agree(e.name, sent.Version, sent.Version); sent.blob == committed[e.name] {
			continue
		}
		if top.gitDir != "" {
			l.AddDraft(files.Entry{Name: e.name, Version: sent.Version})
		}
		if sent.Size > maxMerged || top.hasLFSFile(git.Pointer{Hash: sent.Hash, Size: sent.Size}) {
			continue
		}
		// A file that has changed since it was sent cannot be kept, and merges less until it flows again.
		content := bytes.NewBuffer(e.content)
		if (e.content != nil || copyVersion(content, host, e.name, sent.Version) == nil) && git.IsText(content.Bytes()) {
			_ = l.Contents.Save(sent.Version, content)
		}
	}
	return l.Save()
}
