// Package ledger is the host's record of one sandbox's files: the version of each
// that both sides last agreed on, whose edits that version holds, the content that
// git cannot produce, and the agent's latest turns.
//
// A ledger belongs to one machine, and is copied and removed with it. One goroutine
// at a time may use a Ledger. The package starts none.
package ledger

import (
	"maps"
	"slices"

	"cohort/vm/link/files"
)

// A Ledger is the last agreed state.
//
// A file enters it only after both sides have it on disk. So a ledger that is
// behind, after a crash or in a copy, can show a false conflict but lose nothing.
type Ledger struct {
	agreed files.Listing
	Standing
	// Contents has the content of the versions here, where git lacks it.
	Contents *Store

	// users has, for a file whose agreed version holds applied edits of the sandbox's,
	// the version without them.
	users map[string]files.Version
	// drafts has the versions of a file that the user has saved, and that a commit of the sandbox's may hold.
	drafts map[string][]files.Version
	// branched has the sandbox's versions that the latest branch holds.
	branched map[string]files.Version

	file    string
	unsaved []string // lines
	torn    bool     // a write has failed, so the file lacks lines or ends in half of one
}

// Head is where a repository stands. It is zero without git.
type Head struct {
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`
}

// A Base is a commit of the host's that the sandbox has followed.
type Base struct {
	Head
	// InGuest is its id in the sandbox, which differs if the project is a subfolder.
	// It is empty until that is known.
	InGuest string `json:"in_guest,omitempty"`
}

// Standing is all that a ledger holds besides versions.
type Standing struct {
	// Head is where the host's git stood when the sandbox last followed it, and
	// Bases has that and the places before it, newest first.
	Head  Head   `json:"head"`
	Bases []Base `json:"bases,omitempty"`
	// Unsent means that the sandbox's git has yet to be given Head.
	Unsent bool `json:"unsent,omitempty"`
	// Origins has, by folder, the commit that each repository was on when it was copied in.
	Origins map[string]string `json:"origins,omitempty"`
	// TurnsInGuest means that the sandbox may hold turns as version 1 kept them.
	TurnsInGuest bool `json:"turns_in_guest,omitempty"`
	// Copied means that the sandbox was restored, and Held does not know it yet.
	Copied bool `json:"copied,omitempty"`
	// Held has the ids of changes that live mode leaves for review.
	Held []string `json:"held,omitempty"`
	// Brought is the commit that last came back on a branch, and BroughtFrom the
	// sandbox's commit whose whole history it stands for, if any. BroughtBefore has the earlier ones.
	Brought       string   `json:"brought,omitempty"`
	BroughtFrom   string   `json:"brought_from,omitempty"`
	BroughtBefore []string `json:"brought_before,omitempty"`
}

// remembered bounds each list of earlier commits and drafts.
const remembered = 64

// Newest puts an item at the start of such a list.
func Newest[T any](item T, earlier []T) []T {
	return append([]T{item}, earlier[:min(len(earlier), remembered-1)]...)
}

// Agreed has the version of each file that both sides last had. Do not change it.
func (l *Ledger) Agreed() *files.Listing { return &l.agreed }

// Get returns a file's agreed version.
func (l *Ledger) Get(name string) files.Version { return l.agreed.Get(name) }

// UserVersion returns a file's agreed version without the sandbox's edits that were applied
// and are not committed: what the user alone has made of it.
func (l *Ledger) UserVersion(name string) files.Version {
	if version, applied := l.users[name]; applied {
		return version
	}
	return l.Get(name)
}

// Applied lists the files for which UserVersion differs from Get.
func (l *Ledger) Applied() []string { return slices.Collect(maps.Keys(l.users)) }

// Agree notes a file's agreed version, and what UserVersion is to return for it.
func (l *Ledger) Agree(name string, agreed, users files.Version) {
	if l.Get(name) != agreed {
		l.note(agreedLine, name, agreed)
	}
	if _, had := l.users[name]; users == agreed && had {
		l.note(usersLine, name, forgotten)
	} else if users != l.UserVersion(name) {
		l.note(usersLine, name, users)
	}
}

// Drafts returns what UserVersion has been since ForgetDrafts, newest first.
func (l *Ledger) Drafts(name string) []files.Version { return l.drafts[name] }

// AddDraft notes such a version.
func (l *Ledger) AddDraft(e files.Entry) {
	if !slices.Contains(l.drafts[e.Name], e.Version) {
		l.note(draftLine, e.Name, e.Version)
	}
}

// ForgetDrafts is for a file that the user has committed.
func (l *Ledger) ForgetDrafts(name string) {
	if len(l.drafts[name]) > 0 {
		l.note(draftLine, name, forgotten)
	}
}

// Branched returns the sandbox's version of a file that the latest branch holds.
func (l *Ledger) Branched(name string) (files.Version, bool) {
	version, ok := l.branched[name]
	return version, ok
}

// ForgetBranched takes one file off that list.
func (l *Ledger) ForgetBranched(name string) {
	if _, ok := l.branched[name]; ok {
		l.note(branchedLine, name, forgotten)
	}
}

// SetBranched replaces all that Branched knows.
func (l *Ledger) SetBranched(versions map[string]files.Version) {
	for name := range l.branched {
		if _, stays := versions[name]; !stays {
			l.ForgetBranched(name)
		}
	}
	for name, version := range versions {
		if old, ok := l.branched[name]; !ok || old != version {
			l.note(branchedLine, name, version)
		}
	}
}

// UpdateMetadata changes the standing, and saves.
func (l *Ledger) UpdateMetadata(change func(*Standing)) error {
	before := l.line()
	if change(&l.Standing); l.line() != before {
		l.unsaved = append(l.unsaved, l.line())
	}
	return l.Save()
}

// Prune deletes the content that neither the ledger nor a turn needs.
func (l *Ledger) Prune(turns *Turns) error {
	return l.Contents.prune(l.agreed.Under("."), maps.All(l.users), maps.All(l.branched), l.smallDrafts, turns.versions)
}

func (l *Ledger) smallDrafts(yield func(string, files.Version) bool) {
	const largest = 1 << 20
	for name, versions := range l.drafts {
		for _, version := range versions {
			if version.Size <= largest && !yield(name, version) {
				return
			}
		}
	}
}
