package workspace

import (
	"context"
	"errors"
	"maps"
	"slices"

	"cohort/session/workspace/ledger"
	"cohort/vm/link/files"
)

// Synced is what went into a sandbox.
type Synced struct {
	Files int `json:"files"` // written or deleted
	// Conflicts have edits on both sides that do not merge. The sandbox keeps its own.
	Conflicts []string `json:"conflicts,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// Sync brings all of the host's edits and commits into the sandbox, and ends a pause.
// While the Pair follows the host, it looks only at what has changed.
func (p *Pair) Sync(ctx context.Context) (Synced, error) { return p.sync(ctx, false) }

// SyncAll is Sync with a look at every file.
func (p *Pair) SyncAll(ctx context.Context) (Synced, error) { return p.sync(ctx, true) }

func (p *Pair) sync(ctx context.Context, all bool) (synced Synced, err error) {
	err = p.exclusively(ctx, func(ctx context.Context) error {
		if all || p.watcher == nil || !p.watcher.CatchUp(ctx, p.temp) {
			p.repos.forget(".")
			p.unsent = []string{"."}
		} else if _, _, err := p.takeChanges(ctx, p.watcher.Take()); err != nil {
			return err
		}
		top, err := p.repos.top(ctx)
		if err != nil {
			return err
		}
		now, err := top.position(ctx)
		if err != nil {
			return err
		}
		if p.gitStirred || now != p.ledger.Head { // Files that have not changed may be tracked now.
			p.unsent = []string{"."}
		}
		if synced, err = p.send(ctx, p.unsent); err != nil {
			return err
		}
		p.unsent, p.gitStirred, p.paused, p.broken = nil, false, "", ""
		clear(p.told)
		p.Reconsider()
		if now == p.ledger.Head && !p.ledger.Unsent {
			return nil
		}
		synced.Warnings, err = p.followCommit(ctx, top, now)
		return err
	})
	return synced, err
}

// send makes the host's edits under the tops in the sandbox.
func (p *Pair) send(ctx context.Context, tops []string) (Synced, error) {
	if len(tops) == 0 {
		return Synced{}, nil
	}
	o, err := p.offer(ctx, tops)
	if err != nil {
		return Synced{}, err
	}
	return p.push(ctx, o, p.hostEdits(o, tops))
}

// hostEdits returns what the host has changed under the tops since it was agreed.
func (p *Pair) hostEdits(o offer, tops []string) map[string]files.Version {
	edits := map[string]files.Version{}
	for name, version := range o.versions {
		// What comes from the index does not follow an apply, and must not take one back.
		if version.Exists() && version != p.ledger.Get(name) && (!o.fromIndex[name] || version != p.ledger.UserVersion(name)) {
			edits[name] = version
		}
	}
	for _, top := range tops {
		for name := range p.ledger.Agreed().Under(top) {
			// A file that is there but not on offer has become ignored or secret, and is left alone.
			if _, offered := o.versions[name]; !offered && !o.exclude.cover(name) && p.host.Look(name).Kind == files.Absent {
				edits[name] = files.Version{}
			}
		}
	}
	covered := newScope(tops).tops
	maps.DeleteFunc(p.stuck, func(name string, _ bool) bool { return files.Covered(covered, name) })
	return edits
}

// push merges each edit into the sandbox's file. Where they conflict, both stay as they are.
func (p *Pair) push(ctx context.Context, o offer, edits map[string]files.Version) (synced Synced, err error) {
	const rounds = 3 // The agent may write a file between the look and the swap.
	var tried map[string]files.Version
	waiting := slices.Sorted(maps.Keys(edits))
	for round := 0; len(waiting) > 0 && round < rounds && err == nil; round++ {
		var theirs map[string]files.Version
		if theirs, err = p.guest.Look(ctx, waiting); err != nil {
			break
		}
		waiting = slices.DeleteFunc(waiting, func(name string) bool {
			// The same file fails again only if the host's has changed too, or something is in its way.
			again := round > 0 && tried[name] == theirs[name]
			if again && (o.contents[name] != nil || p.host.Look(name) == edits[name]) {
				p.stuck[name] = true
			}
			return again
		})
		var written int
		written, err = p.pushRound(ctx, o, edits, theirs, waiting)
		synced.Files, tried = synced.Files+written, theirs
		waiting = slices.DeleteFunc(waiting, func(name string) bool { return p.ledger.Get(name) == edits[name] })
	}
	if p.watcher != nil && err == nil {
		for _, name := range waiting {
			p.watcher.Mark(name)
		}
	}
	synced.Conflicts = slices.DeleteFunc(slices.Sorted(maps.Keys(edits)), func(name string) bool { return !p.stuck[name] })
	return synced, errors.Join(err, p.save())
}

func (p *Pair) pushRound(ctx context.Context, o offer, edits, theirs map[string]files.Version, names []string) (int, error) {
	var swaps []files.Swap
	for _, name := range names {
		p.keepOffered(o, name)
		switch merged, ok := p.contents.mergeSides(ctx, name, p.ledger.Get(name), edits[name], theirs[name]); {
		case theirs[name] == edits[name]:
			p.agreeOnApplied(ctx, name, theirs[name])
		case !ok:
			p.agreeOnKept(ctx, name, p.ledger.Get(name), p.ledger.UserVersion(name)) // git may lose it before the conflict ends.
		case merged == theirs[name]:
			p.agreeOnEdit(ctx, o, name, edits[name])
		default:
			if merged != edits[name] {
				p.contents.keep(ctx, name, merged)
			}
			swaps = append(swaps, files.Swap{Entry: files.Entry{Name: name, Version: merged}, Old: theirs[name]})
		}
	}
	written, err := p.putInGuest(ctx, swaps, p.contents.opener(swaps, o.open))
	renamed := map[string]string{}
	for _, swap := range swaps {
		if written[swap.Name] {
			p.agreeOnEdit(ctx, o, swap.Name, edits[swap.Name])
			if len(p.ledger.Held) > 0 {
				renamed[changeID(swap.Name, swap.Old)] = changeID(swap.Name, swap.Version)
			}
		}
	}
	if len(renamed) == 0 {
		return len(written), err
	}
	// A change that waits for review still does once the user's edit is merged into it.
	return len(written), errors.Join(err, p.ledger.UpdateMetadata(func(s *ledger.Standing) {
		for i, id := range s.Held {
			if next, ok := renamed[id]; ok {
				s.Held[i] = next
			}
		}
	}))
}

// keepOffered saves a file's content before it becomes the agreed one. Without that it only merges less.
func (p *Pair) keepOffered(o offer, name string) {
	if v := o.versions[name]; v.Exists() && v.Size <= maxMerged {
		p.contents.save(v, name, o.open)
	}
}

// agreeOnEdit notes that the sandbox has an edit of the user's.
func (p *Pair) agreeOnEdit(ctx context.Context, o offer, name string, edited files.Version) {
	// An edit of the lines that the sandbox wrote makes them the user's.
	users, ok := p.contents.merge(ctx, name, p.ledger.Get(name), edited, p.ledger.UserVersion(name))
	if !ok || o.fromIndex[name] {
		users = edited
	}
	if p.agree(name, edited, users); users.Exists() {
		p.ledger.AddDraft(files.Entry{Name: name, Version: users})
	}
}

// retry has the flow look again at the names, and at the edits that are stuck.
func (p *Pair) retry(names []string) {
	if p.watcher != nil {
		for _, name := range slices.AppendSeq(names, maps.Keys(p.stuck)) {
			p.watcher.Mark(name)
		}
	}
}
