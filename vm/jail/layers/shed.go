//go:build linux

package layers

import (
	"context"
	"slices"

	"cohort/vm/fault"
	"cohort/vm/jail/tree"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

var unlinkTask = userns.Define("unlink", func(h userns.Helper, s step) error {
	open, err := untrusted.Enter(h, s.Tree)
	if err != nil {
		return err
	}
	list, err := tree.Decode(s.List, 0)
	if err != nil {
		return err
	}
	return tree.Unlink(open[0], &list)
})

// shedHidden frees the files that no user can see, in layers that cannot be folded while they are mounted.
func (x *index) shedHidden(ctx context.Context) error {
	users, err := x.Users()
	if err != nil {
		return err
	}
	for _, run := range x.runs(users) {
		isRead := slices.ContainsFunc(users, func(u User) bool { return u.Use == Reads && slices.Contains(u.Chain, run[0]) })
		if len(run) == 1 || isRead || slices.ContainsFunc(run, func(id ID) bool { return x.folding(id) != "" || x.header(id).Made.IsZero() }) {
			continue
		}
		manifests, err := readAll(x.layers(run))
		above := tree.Stack()
		for i := len(run) - 2; i >= 0 && err == nil; i-- {
			above = tree.Stack(manifests[i+1], above)
			err = x.shed(ctx, run[i], &manifests[i], &above)
		}
	}
	return nil
}

// shed changes the manifest first. Files that a crash then leaves go when the layer is folded.
func (x *index) shed(ctx context.Context, id ID, manifest, above *tree.Entry) error {
	hidden, l := manifest.Shed(above), x.layer(id)
	if len(hidden.Entries) == 0 {
		return nil
	}
	if err := l.write(x.header(id), manifest.Append(nil)); err != nil {
		return err
	}
	fault.Point("jail.shed.decided")
	_, err := untrusted.Run(ctx, unlinkTask, x.header(id).IDs, step{l.tree(), hidden.Append(nil)})
	return err
}
