package workspace

import (
	"context"
	"errors"
	"maps"
	"slices"

	"cohort/vm/link/files"
)

// Synced is what went into a sandbox.
type Synced struct {
	Files int `json:"files"` // written or deleted
	// Conflicts have changed on both sides. The sandbox keeps its own.
	Conflicts []string `json:"conflicts,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// Sync brings all of the host's edits and commits into the sandbox, and ends a pause.
// While the Pair follows the host, it looks only at what has changed.
func (p *Pair) Sync(ctx context.Context) (Synced, error) { return p.sync(ctx, false) }

// SyncAll is Sync with a look at every file.
func (p *Pair) SyncAll(ctx context.Context) (Synced, error) { return p.sync(ctx, true) }

func (p *Pair) sync(ctx context.Context, all bool) (synced Synced, err error) {
	err = p.inTurn(ctx, func(ctx context.Context) error {
		if all || p.watcher == nil || !p.watcher.CatchUp(ctx, p.temp) {
			clear(p.repos)
			p.unsent = []string{"."}
		} else if _, _, err := p.takeChanges(ctx, p.watcher.Take()); err != nil {
			return err
		}
		now, err := p.hostHead(ctx)
		if err != nil {
			return err
		}
		if p.gitStirred || now != p.ledger.Head { // Files that have not changed may be tracked now.
			p.unsent = []string{"."}
		}
		o, err := p.offer(ctx, p.unsent)
		if err != nil {
			return err
		}
		if synced, err = p.push(ctx, o, p.edits(o, p.unsent)); err != nil {
			return err
		}
		p.unsent, p.gitStirred = nil, false
		if now != p.ledger.Head {
			synced.Warnings = p.sendCommits(ctx, now)
		}
		p.paused = false
		clear(p.told)
		p.Reconsider()
		return p.ledger.stand(func(s *standing) { s.Head = now })
	})
	return synced, err
}

// edits returns what the host has changed under the tops since it was agreed.
func (p *Pair) edits(o offer, tops []string) map[string]files.Version {
	edits := map[string]files.Version{}
	for name, version := range o.versions {
		if version.Exists() && version != p.ledger.Get(name) {
			edits[name] = version
		}
	}
	for _, top := range tops {
		for name := range p.ledger.Under(top) {
			// A file that is there but not on offer has become ignored or secret, and is left alone.
			if _, offered := o.versions[name]; !offered && !o.exclude.cover(name) && p.host.Look(name).Kind == files.Absent {
				edits[name] = files.Version{}
			}
		}
	}
	covered := newScope(tops).tops
	maps.DeleteFunc(p.stuck, func(name string, _ bool) bool {
		_, edited := edits[name]
		return !edited && files.Covered(covered, name)
	})
	return edits
}

// push makes each edit in the sandbox, unless it has changed that file too.
func (p *Pair) push(ctx context.Context, o offer, edits map[string]files.Version) (Synced, error) {
	names := slices.Sorted(maps.Keys(edits))
	theirs, err := p.guest.Look(ctx, names)
	if err != nil {
		return Synced{}, err
	}
	var swaps []files.Swap
	var alike []files.Entry
	for _, name := range names {
		switch e := (files.Entry{Name: name, Version: edits[name]}); theirs[name] {
		case e.Version:
			alike = append(alike, e)
		case p.ledger.Get(name):
			swaps = append(swaps, files.Swap{Entry: e, Old: theirs[name]})
		}
	}
	written, err := p.guest.Put(ctx, swaps, o.open)
	err = errors.Join(err, p.ledger.agree(append(alike, written...)))
	synced := Synced{Files: len(written)}
	for _, name := range names {
		if p.ledger.Get(name) == edits[name] {
			delete(p.stuck, name)
			continue
		}
		p.stuck[name] = true
		if theirs[name] != p.ledger.Get(name) {
			synced.Conflicts = append(synced.Conflicts, name)
		}
	}
	return synced, err
}

// Drop takes back the sandbox's changes with the ids: it gets the host's files in their place.
func (p *Pair) Drop(ctx context.Context, ids []string) error {
	return p.inTurn(ctx, func(ctx context.Context) error {
		changes, err := p.chosen(ctx, ids)
		if err != nil {
			return err
		}
		o, err := p.offer(ctx, pathsOf(changes))
		if err != nil {
			return err
		}
		var swaps []files.Swap
		for _, c := range changes {
			if version := o.versions[c.Path]; version.Kind != files.Unknown {
				swaps = append(swaps, files.Swap{Entry: files.Entry{Name: c.Path, Version: version}, Old: c.guest})
			}
		}
		written, err := p.guest.Put(ctx, swaps, o.open)
		if err == nil && len(written) < len(changes) {
			err = p.errStale()
		}
		p.retry(nil)
		return errors.Join(err, p.ledger.agree(written))
	})
}

// retry has the flow look again at the names, and at the edits that are stuck.
func (p *Pair) retry(names []string) {
	if p.watcher != nil {
		for _, name := range slices.AppendSeq(names, maps.Keys(p.stuck)) {
			p.watcher.Mark(name)
		}
	}
}
