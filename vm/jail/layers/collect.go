//go:build linux

package layers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// Collect deletes the layers that nobody uses, and frees what is hidden in the rest. ids own the
// files of a layer that does not say who does.
func (s Store) Collect(ctx context.Context, ids userns.IDs) error {
	if len(hostfs.Children(s.Dir)) == 0 {
		return nil
	}
	var unused []layer
	err := s.locked(func(x *index) error {
		users, err := s.Users()
		if err != nil {
			return nil //nolint:nilerr // Any layer may be that of the machine which cannot be read.
		}
		used := map[ID]bool{}
		for _, user := range users {
			for _, id := range x.resolve(user.Chain) {
				used[id], used[x.folding(id)] = true, true
			}
		}
		for _, path := range hostfs.Children(s.Dir) {
			if !used[ID(filepath.Base(path))] {
				unused = append(unused, layer(path))
			}
		}
		return nil
	})
	// Nobody can come to use them again, so the lock need not wait for this.
	for _, l := range unused {
		err = errors.Join(err, l.remove(ctx, ids))
	}
	s.Fold(ctx)
	_ = s.locked(func(x *index) error { return x.shedHidden(ctx) }) // A later fold frees the same.
	return err
}

func (l layer) remove(ctx context.Context, ids userns.IDs) error {
	unlock, err := hostfs.Lock(string(l))
	if err != nil {
		return nil //nolint:nilerr // Another call has been quicker.
	}
	defer unlock()
	if h, err := l.header(); err == nil {
		ids = h.IDs
	}
	if err := errors.Join(untrusted.Remove(ctx, ids, l.tree()), untrusted.Remove(ctx, ids, l.scratch())); err != nil {
		return err
	}
	fault.Point("jail.layer.emptied")
	return os.RemoveAll(string(l))
}

// successors says which layer comes after each, if that is the same one in every chain that has it.
func (x *index) successors(users []User) map[ID]ID {
	next := map[ID]ID{}
	for _, user := range users {
		chain := append(x.resolve(user.Chain), "")
		for i, id := range chain[:len(chain)-1] {
			if known, seen := next[id]; !seen {
				next[id] = chain[i+1]
			} else if known != chain[i+1] {
				next[id] = ""
			}
		}
	}
	return next
}

// Fold makes one layer of any two that are only ever used together. That shortens
// chains, and frees what the upper one hides. What fails is left for the next call.
func (s Store) Fold(ctx context.Context) {
	for s.locked(func(x *index) error { return x.foldOnePair(ctx) }) == nil {
	}
}

var errNothingToFold = errors.New("no layers can be folded")

func (x *index) foldOnePair(ctx context.Context) error {
	users, err := x.Users()
	if err != nil {
		return err
	}
	next := x.successors(users)
	for _, user := range users {
		for _, id := range user.Chain {
			if user.Use != Keeps {
				delete(next, id)
			}
		}
	}
	for lower, upper := range next {
		err := x.finishFold(ctx, lower)
		if err == nil && upper != "" && x.fold(ctx, lower, upper, users) == nil {
			return nil
		}
	}
	return errNothingToFold
}

// fold gives upper the manifest of both first. From then on, whoever needs it finishes the work.
func (x *index) fold(ctx context.Context, lower, upper ID, users []User) error {
	both := x.layers([]ID{lower, upper})
	if hostfs.Exists(both[0].acceptedMark()) || x.header(lower).Made.IsZero() || x.header(upper).Made.IsZero() {
		return vm.ErrDamaged // The mark would be lost, or a header that could not be read.
	}
	if err := x.finishFold(ctx, upper); err != nil {
		return err
	}
	manifests, err := readAll(both)
	if err != nil {
		return err
	}
	h, stacked := x.header(upper), tree.Stack(manifests...).Trim(false)
	h.Absorbed = append(slices.DeleteFunc(slices.Concat(h.Absorbed, x.header(lower).Absorbed), func(id ID) bool {
		return !slices.ContainsFunc(users, func(u User) bool { return slices.Contains(u.Chain, id) })
	}), lower)
	if err := both[1].write(h, stacked.Append(nil)); err != nil {
		return err
	}
	x.headers[upper] = h
	fault.Point("jail.fold.decided")
	return x.finishFold(ctx, upper)
}

// folding names the layer that id has yet to take its tree from, or is "".
func (x *index) folding(id ID) ID {
	if absorbed := x.header(id).Absorbed; len(absorbed) > 0 && hostfs.Exists(x.layer(absorbed[len(absorbed)-1]).tree()) {
		return absorbed[len(absorbed)-1]
	}
	return ""
}

var foldTask = userns.Define("fold", func(h userns.Helper, trees []string) error {
	open, err := untrusted.Enter(h, trees...)
	if err != nil {
		return err
	}
	return tree.Fold(open[0], open[1])
})

// finishFold moves id's few files down among the many of the layer that it absorbs, and takes that tree.
func (x *index) finishFold(ctx context.Context, id ID) error {
	absorbed := x.folding(id)
	if absorbed == "" {
		return nil
	}
	lower, upper := x.layer(absorbed), x.layer(id)
	if _, err := untrusted.Run(ctx, foldTask, x.header(id).IDs, []string{upper.tree(), lower.tree()}); err != nil {
		return fmt.Errorf("cannot merge two layers of a snapshot: %w", err)
	}
	fault.Point("jail.fold.moved")
	if err := untrusted.SyncAll(x.Dir); err != nil {
		return err
	}
	if err := errors.Join(untrusted.ReplaceEmpty(lower.tree(), upper.tree()), hostfs.Sync(string(lower), string(upper))); err != nil {
		return err
	}
	return os.RemoveAll(string(lower))
}

// Frees says how much less the layers would take without each of the machines, and with all the others.
func (s Store) Frees(machines []vm.ID) (frees []int64, err error) {
	err = s.locked(func(x *index) error {
		users, _ := s.Users() // One that cannot be read makes the figures too high.
		spaces := map[string]int64{}
		all := x.space(users, spaces)
		for _, machine := range machines {
			others := slices.DeleteFunc(slices.Clone(users), func(u User) bool { return u.Machine == machine })
			frees = append(frees, max(all-x.space(others, spaces), 0))
		}
		return nil
	})
	return frees, err
}

// runs parts the users' layers into those that are only ever used together, each lowest first.
func (x *index) runs(users []User) (all [][]ID) {
	next, follows := x.successors(users), map[ID]bool{}
	for _, id := range next {
		follows[id] = true
	}
	for first := range next {
		if follows[first] {
			continue
		}
		var run []ID
		for id := first; id != ""; id = next[id] {
			run = append(run, id)
		}
		all = append(all, run)
	}
	return all
}

// space is what the users' layers take once they are folded. known remembers that of each run.
func (x *index) space(users []User, known map[string]int64) (total int64) {
	for _, run := range x.runs(users) {
		key := fmt.Sprint(run)
		if _, counted := known[key]; !counted {
			manifests, _ := readAll(x.layers(run)) // A damaged layer counts for nothing.
			stacked := tree.Stack(manifests...)
			known[key] = stacked.TotalSpace()
		}
		total += known[key]
	}
	return total
}
