package workspace

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"cohort/session/workspace/git"
	"cohort/session/workspace/ledger"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A shipment is a tar that notes what it carries of each of the project's files.
type shipment struct {
	*tar.Writer
	opener entryOpener
	blob   hash.Hash
	sent   []shipped
	// If these are set, host learns the version of each file, and report hears of one that cannot be opened.
	host   *files.Folder
	report *Report
}

type shipped struct {
	files.Entry
	blob    string // the id that git has for these bytes, if it has them
	content []byte // as in entry
}

// newShipment takes the repository's object format, and the project if there is one.
func newShipment(w io.Writer, format string, root *os.Root) *shipment {
	s := &shipment{Writer: tar.NewWriter(w), opener: entryOpener{root: root}, blob: sha1.New()}
	if format == "sha256" {
		s.blob = sha256.New()
	}
	return s
}

func (s *shipment) writeAll(ctx context.Context, entries []entry) error {
	s.sent = slices.Grow(s.sent, len(entries))
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.write(e); err != nil {
			return fmt.Errorf("cannot copy %q: %w", e.name, err)
		}
	}
	return nil
}

func (s *shipment) write(e entry) error {
	header := &tar.Header{
		Name:    e.name,
		Mode:    int64(e.info.Mode().Perm()),
		ModTime: e.info.ModTime(),
		Format:  tar.FormatPAX, // keeps fractions of a second, by which make orders files
	}
	switch {
	case e.info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, e.name+"/"
		header.Mode |= 0o700 // so that the agent can work in it
		return s.WriteHeader(header)
	case e.link != "":
		header.Typeflag, header.Linkname = tar.TypeSymlink, e.link
		_, err := s.note(e, int64(len(e.link)), strings.NewReader(e.link))
		return errors.Join(err, s.WriteHeader(header))
	case e.content != nil:
		header.Size = int64(len(e.content))
		_, err := s.writeFile(e, header, bytes.NewReader(e.content))
		return err
	}

	f, err := s.opener.open(e)
	switch {
	case errors.Is(err, fs.ErrNotExist) && e.source == "":
		return nil // deleted since the walk
	case errors.Is(err, fs.ErrPermission) && e.source == "": // in spite of its mode
		s.report.note(e.name, Unreadable)
		return nil
	case err != nil:
		return err
	}
	defer f.Close()
	began := time.Now()
	now, err := f.Stat()
	if err != nil {
		return err
	}
	header.Size, header.ModTime = now.Size(), now.ModTime()
	if files.IsUnsized(now) {
		content, err := files.ReadUnsized(f)
		if header.Size = int64(len(content)); err == nil {
			_, err = s.writeFile(e, header, bytes.NewReader(content))
		}
		return err
	}
	version, err := s.writeFile(e, header, f)
	if err == nil && e.source == "" {
		s.host.Remember(files.Entry{Name: e.name, Version: version}, now, began)
	}
	return err
}

func (s *shipment) writeFile(e entry, header *tar.Header, content io.Reader) (files.Version, error) {
	header.Typeflag = tar.TypeReg
	if err := s.WriteHeader(header); err != nil {
		return files.Version{}, err
	}
	return s.note(e, header.Size, io.TeeReader(io.LimitReader(content, header.Size), s))
}

// note reads a file's content to its end.
func (s *shipment) note(e entry, size int64, content io.Reader) (files.Version, error) {
	if files.InGit(e.name) {
		_, err := io.CopyN(io.Discard, content, size)
		return files.Version{}, err
	}
	s.blob.Reset()
	fmt.Fprintf(s.blob, "blob %d\x00", size)
	version, err := files.Measure(files.KindOf(e.info.Mode()), io.TeeReader(content, s.blob))
	if err == nil && version.Size < size {
		return version, problem.New("it shrank while it was read").Hint("Try again, or add it to exclude under [workspace] in cohort.toml")
	}
	s.sent = append(s.sent, shipped{files.Entry{Name: e.name, Version: version}, hex.EncodeToString(s.blob.Sum(nil)), e.content})
	return version, err
}

// startLedger agrees on all that was sent, and keeps the content that no commit has.
func (p *plan) startLedger(ctx context.Context, at ledger.Place, archive *shipment) (*ledger.Ledger, error) {
	l := ledger.New(at)
	if l.Head, l.Origins = p.head, map[string]string{}; p.head != (ledger.Head{}) {
		l.Bases = []ledger.Base{{Head: p.head}}
	}
	committed := map[string]string{}
	for _, r := range p.repos {
		origin := p.head
		if r.at != "." {
			var err error
			if origin, err = r.position(ctx); err != nil {
				return nil, err
			}
		}
		tree, err := r.git.Tree(ctx, origin.Commit, r.prefix)
		if err != nil {
			return nil, err
		}
		for name, e := range tree {
			committed[path.Join(r.at, name)] = e.ID
		}
		l.Origins[r.at] = origin.Commit
	}
	top, host := p.repos[0], files.NewFolder(p.root.Name(), -1, -1)
	for _, sent := range archive.sent {
		if l.Agree(sent.Name, sent.Version, sent.Version); sent.blob == committed[sent.Name] {
			continue
		}
		if top.gitDir != "" {
			l.AddDraft(sent.Entry)
		}
		if sent.Size > maxMerged || top.hasLFSFile(git.Pointer{Hash: sent.Hash, Size: sent.Size}) {
			continue
		}
		// A file that has changed since it was sent cannot be kept, and merges less until it flows again.
		content := bytes.NewBuffer(sent.content)
		if (sent.content != nil || copyVersion(content, host, sent.Name, sent.Version) == nil) && git.IsText(content.Bytes()) {
			_ = l.Contents.Save(sent.Version, content)
		}
	}
	return l, l.Save()
}
