package sandbox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// KeptAutomatic is how many automatic snapshots a sandbox keeps.
const KeptAutomatic = 5

// automaticLabel numbers a label past all of its kind. It fills no gap that
// pruning has left, as an earlier message may have named that label as the way back.
func (op *Operation) automaticLabel(stem string) (string, error) {
	snapshots, err := op.all.Snapshots(op.Sandbox.Name)
	highest := 0
	for _, s := range snapshots {
		if s.Label == stem {
			highest = max(highest, 1)
		} else if number, isOfKind := strings.CutPrefix(s.Label, stem+"-"); isOfKind {
			n, _ := strconv.ParseInt(number, 10, 32) // Any other ending counts as 0.
			highest = max(highest, int(n))
		}
	}
	if highest == 0 || err != nil {
		return stem, err
	}
	return op.FreeLabel(fmt.Sprintf("%s-%d", stem, highest+1))
}

// pruneAutomatic deletes all but the newest automatic snapshots, and spares some whatever the clock says of them.
func (op *Operation) pruneAutomatic(spared ...string) {
	snapshots, err := op.all.Snapshots(op.Sandbox.Name)
	op.report(err)
	snapshots = slices.DeleteFunc(snapshots, func(s Snapshot) bool { return !s.Automatic })
	for _, old := range snapshots[:max(len(snapshots)-KeptAutomatic, 0)] {
		if slices.Contains(spared, old.Label) {
			continue
		}
		machine, err := op.dropSnapshot(old.Label)
		if op.report(err); err == nil {
			op.Caveat("Deleted %s, as %s keeps its %d newest automatic snapshots", old.Label, op.Sandbox.Name, KeptAutomatic)
			op.all.collectBehind(machine)
		}
	}
}
