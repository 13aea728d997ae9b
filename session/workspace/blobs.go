package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// blobs turns versions of the project's files into git's blobs, as `git add` in the user's
// own checkout would. The sandbox's attributes and config have no say.
type blobs struct {
	q          *quarantine
	contents   *contents
	attributes map[string]git.Attributes // by path in the repository
	made       map[files.Entry]blob
	// hashes has the hash of each blob's content, and of the file that it points to.
	hashes map[string][][sha256.Size]byte
	// cleaned has the blobs that the user's filters made.
	cleaned map[string]bool
}

// A blob is a version as git stores it. One with a problem has no object, and equals only itself.
type blob struct {
	git.Entry
	problem string
}

func newBlobs(ctx context.Context, q *quarantine, c *contents, names []string) (b *blobs, err error) {
	b = &blobs{q: q, contents: c, made: map[files.Entry]blob{}, hashes: map[string][][sha256.Size]byte{}, cleaned: map[string]bool{}}
	var paths []string
	for _, name := range names {
		if safeName(name) {
			paths = append(paths, q.top.prefix+name)
		}
	}
	b.attributes, err = q.attributes(ctx, paths)
	return b, err
}

func (b *blobs) hides(name string) bool {
	return b.q.top.hidingFilter(b.attributes[b.q.top.prefix+name]) != ""
}

// of returns a blob that recognise or store has found.
func (b *blobs) of(name string, v files.Version) blob {
	return b.made[files.Entry{Name: name, Version: v}]
}

// matches reports whether e has the content of one of the versions, or points to it.
func (b *blobs) matches(ctx context.Context, e git.Entry, versions ...files.Version) bool {
	if !e.Exists() || len(versions) == 0 {
		return !e.Exists() && slices.Contains(versions, files.Version{})
	}
	if _, known := b.hashes[e.ID]; !known {
		_ = b.q.objects.Read(ctx, e.ID, func(_ int64, content io.Reader) error { // One that is missing matches nothing.
			start, _ := io.ReadAll(io.LimitReader(content, git.MaxPointer))
			v, err := files.Measure(files.Plain, io.MultiReader(bytes.NewReader(start), content))
			b.hashes[e.ID] = append(b.hashes[e.ID], v.Hash)
			if pointer, ok := git.ParsePointer(start); ok {
				b.hashes[e.ID] = append(b.hashes[e.ID], pointer.Hash)
			}
			return err
		})
	}
	return slices.ContainsFunc(versions, func(v files.Version) bool { return v.Exists() && slices.Contains(b.hashes[e.ID], v.Hash) })
}

// recognise reports whether a version is one of git's blobs already, or has no need of one.
func (b *blobs) recognise(ctx context.Context, name string, v files.Version, candidates ...git.Entry) bool {
	key := files.Entry{Name: name, Version: v}
	if _, known := b.made[key]; known || !v.Exists() {
		return true
	}
	if staged, tracked := b.q.top.tracked[name]; tracked {
		candidates = append(candidates, git.Entry{Mode: staged.mode, ID: staged.object})
	}
	for _, e := range candidates {
		if b.matches(ctx, e, v) {
			b.made[key] = blob{Entry: git.Entry{Mode: gitModes[v.Kind], ID: e.ID}}
			return true
		}
	}
	return false
}

// store makes a blob of each entry.
func (b *blobs) store(ctx context.Context, entries []files.Entry) error {
	var plain []files.Entry
	var paths []string
	for _, e := range entries {
		if _, done := b.made[e]; done {
			continue
		}
		file := b.contents.ledger.Contents.Path(e.Version)
		b.made[e] = blob{git.Entry{Mode: gitModes[e.Kind], ID: "missing " + e.String()}, "it is being written"}
		if !b.contents.keep(ctx, e.Name, e.Version) {
			continue
		}
		if b.isStoredUnchanged(ctx, e) {
			plain, paths = append(plain, e), append(paths, strconv.Quote(file))
		} else if err := b.clean(ctx, e, file); err != nil {
			return err
		}
	}
	if len(plain) == 0 {
		return nil
	}
	ids, err := b.q.git.Lines(ctx, paths, "hash-object", "-w", "--no-filters", "--stdin-paths")
	for i, id := range ids {
		b.made[plain[i]] = blob{Entry: git.Entry{Mode: gitModes[plain[i].Kind], ID: id}}
	}
	return err
}

// isStoredUnchanged reports whether git would store the bytes unchanged, so that one process can store many.
func (b *blobs) isStoredUnchanged(ctx context.Context, e files.Entry) bool {
	top := b.q.top
	a := b.attributes[top.prefix+e.Name]
	content, small := b.contents.read(ctx, e.Name, e.Version)
	_, isPointer := git.ParsePointer(content)
	switch {
	case e.Kind == files.Symlink, a.Filter == git.LFS && isPointer:
		return true
	case b.hides(e.Name):
		return b.isEncrypted(ctx, content)
	case top.filters[a.Filter] || a.Filter == git.LFS || a.Recoded || !small:
		return false
	}
	// git leaves the line endings alone in a file that has carriage returns in the index.
	staged, _ := b.q.objects.Small(ctx, top.tracked[e.Name].object, maxMerged)
	return !bytes.ContainsRune(content, '\r') || bytes.ContainsRune(staged, '\r')
}

// isEncrypted reports whether content is what the index has for a file with such a filter, as after a rename.
func (b *blobs) isEncrypted(ctx context.Context, content []byte) bool {
	id, _ := b.q.git.Run(ctx, bytes.NewReader(content), "hash-object", "--no-filters", "--stdin")
	var paths []string
	for _, e := range b.q.top.index {
		if e.object == strings.TrimSpace(string(id)) {
			paths = append(paths, b.q.top.prefix+e.path)
		}
	}
	attributes, _ := b.q.attributes(ctx, paths)
	return len(content) > 0 && slices.ContainsFunc(paths, func(path string) bool { return b.q.top.hidingFilter(attributes[path]) != "" })
}

func (b *blobs) clean(ctx context.Context, e files.Entry, file string) error {
	top := b.q.top
	a := b.attributes[top.prefix+e.Name]
	filter := cmp.Or(top.hidingFilter(a), a.Filter)
	if !top.runs(a, filter) {
		if filter == git.LFS || top.hides(filter) {
			b.made[e] = blob{b.made[e].Entry, fmt.Sprintf("it needs the filter %q, which your checkout does not run on it just now", filter)}
			return nil
		}
		filter = ""
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	id, err := b.q.git.Clean(ctx, top.prefix+e.Name, filter, content)
	if err != nil {
		return problem.New("cannot store %q as your git would: %w", e.Name, err).Hint("Nothing was changed")
	}
	b.made[e], b.cleaned[id] = blob{Entry: git.Entry{Mode: gitModes[e.Kind], ID: id}}, true
	return nil
}

// merge returns the entry that has both edits of base.
func (b *blobs) merge(ctx context.Context, base, ours, theirs git.Entry, overlap git.Overlap) (git.Entry, bool) {
	if picked, ok := git.Pick(base, ours, theirs); ok {
		return picked, true
	}
	if overlap == git.TakeRewrites && !ours.Exists() && base.ID != theirs.ID {
		ours.Mode = base.Mode // All lines of a new file are beyond ours.
	}
	mode, ok := git.Pick(base.Mode, ours.Mode, theirs.Mode)
	if !ok || !base.IsFile() || !ours.IsFile() || !theirs.IsFile() {
		return git.Entry{}, false
	}
	if id, ok := git.Pick(base.ID, ours.ID, theirs.ID); ok {
		return git.Entry{Mode: mode, ID: id}, true
	}
	var texts [3][]byte
	for i, e := range []git.Entry{base, ours, theirs} {
		if e.ID == "" {
			continue
		} else if texts[i], ok = b.q.objects.Small(ctx, e.ID, maxMerged); !ok {
			return git.Entry{}, false
		} else if _, isPointer := git.ParsePointer(texts[i]); isPointer {
			return git.Entry{}, false
		}
	}
	merged, err := git.Merge(ctx, b.q.dir, texts[0], texts[1], texts[2], overlap)
	if err != nil {
		return git.Entry{}, false
	}
	id, err := b.q.git.Run(ctx, bytes.NewReader(merged), "hash-object", "-w", "--no-filters", "--stdin")
	return git.Entry{Mode: mode, ID: strings.TrimSpace(string(id))}, err == nil
}
