package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"cohort/session/workspace/git"
	"cohort/vm/link/files"
	"cohort/vm/problem"
)

// A newBlob is a file that a commit would give the repository.
type newBlob struct {
	id, path string
	commit   git.Commit
}

// checkFiltered refuses a branch with a file that the user's filter would not have let into
// git as it is. It gives the repository the files that the branch's Git LFS pointers stand for.
func (w *branchWork) checkFiltered(ctx context.Context, tip, onto string) error {
	added, err := w.q.newBlobs(ctx, tip, onto)
	if err != nil {
		return err
	}
	var paths []string
	for _, b := range added {
		paths = append(paths, b.path)
	}
	attributes, err := w.q.attributes(ctx, paths)
	if err != nil {
		return err
	}
	pointers := map[git.Pointer]newBlob{}
	for _, b := range added {
		content, small := w.q.objects.Small(ctx, b.id, git.MaxPointer)
		pointer, isPointer := git.ParsePointer(content)
		a := attributes[b.path]
		switch filter := w.q.top.hidingFilter(a); {
		case isPointer && filter == "":
			pointers[pointer] = b
		case small && len(content) == 0, w.blobs.cleaned[b.id]:
		case a.Filter == git.LFS:
			return w.errUnfiltered(b, "whole, where your repository has Git LFS keep it")
		case filter != "" && (!w.q.top.runs(a, filter) || !w.q.isClean(ctx, b, filter)):
			return w.errUnfiltered(b, fmt.Sprintf("in clear text, where your repository stores it through the filter %q", filter))
		}
	}
	return w.bringLFS(ctx, pointers, attributes)
}

func (w *branchWork) errUnfiltered(b newBlob, how string) error {
	subject, _, _ := strings.Cut(b.commit.Message, "\n")
	return problem.New("the commit %.60q in %s was refused: it has %q %s", subject, w.sandbox, b.path, how).
		Hint("Undo the commit in the sandbox with `git reset`, and keep the file. What is not committed there goes through your filter")
}

// newBlobs lists the files of the commits since onto that the repository lacks.
func (q *quarantine) newBlobs(ctx context.Context, tip, onto string) (added []newBlob, err error) {
	commits, err := q.git.Log(ctx, append(git.Not(onto), tip)...)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, c := range commits {
		changes, err := q.git.Diff(ctx, first(c.Parents), c.ID, "")
		if err != nil {
			return nil, err
		}
		for _, path := range slices.Sorted(maps.Keys(changes)) {
			if e := changes[path].After; e.IsFile() {
				added, ids = append(added, newBlob{e.ID, path, c}), append(ids, e.ID)
			}
		}
	}
	has, err := q.repository.Existing(ctx, ids)
	return slices.DeleteFunc(added, func(b newBlob) bool { return has[b.id] }), err
}

// isClean reports whether the filter would leave a blob as it is.
func (q *quarantine) isClean(ctx context.Context, b newBlob, filter string) bool {
	content, ok := q.objects.Small(ctx, b.id, maxMerged)
	if !ok {
		return false
	}
	id, err := q.git.Clean(ctx, b.path, filter, bytes.NewReader(content))
	return err == nil && id == b.id
}

// bringLFS copies the pointers' files from the sandbox. Their hashes are their names, so each is checked.
func (w *branchWork) bringLFS(ctx context.Context, pointers map[git.Pointer]newBlob, attributes map[string]git.Attributes) error {
	top := w.q.top
	maps.DeleteFunc(pointers, func(pointer git.Pointer, _ newBlob) bool { return top.hasLFSFile(pointer) })
	var wanted []files.Entry
	for pointer := range pointers {
		wanted = append(wanted, files.Entry{Name: ".git/lfs/" + pointer.Path(), Version: files.Version{Kind: files.Plain, Size: pointer.Size, Hash: pointer.Hash}})
	}
	if err := w.limits.checkApplied(wanted); err != nil || len(wanted) == 0 {
		return err
	}
	if err := errors.Join(w.contents.fetch(ctx, wanted), os.MkdirAll(top.lfsFolder(), 0o755)); err != nil {
		return err
	}
	storage := files.NewFolder(top.lfsFolder(), -1, -1)
	var written []string
	for _, e := range wanted {
		pointer := git.Pointer{Hash: e.Hash, Size: e.Size}
		b := pointers[pointer]
		if e.Name = pointer.Path(); w.contents.keep(ctx, strings.TrimPrefix(b.path, top.prefix), e.Version) {
			if err := w.contents.put(ctx, storage, e, storage.Look(e.Name)); err != nil {
				return fmt.Errorf("cannot store %q for Git LFS: %w", b.path, err)
			}
			written = append(written, e.Name)
		} else if attributes[b.path].Filter == git.LFS && w.isOwn(b.commit) {
			return problem.New("%s has committed %q as a Git LFS pointer, and does not have its content", w.sandbox, b.path).Hint("Commit the file itself there")
		}
	}
	return storage.Flush(written)
}

// isOwn tells a commit that was made in the sandbox from one that it fetched, whose files the server has.
func (w *branchWork) isOwn(c git.Commit) bool {
	return slices.ContainsFunc(w.commits, func(own ownCommit) bool { return own.Author == c.Author && own.Message == c.Message })
}
