package backends

import (
	"context"
	"slices"

	"cohort/vm"
	"cohort/vm/qemu"
)

// Local returns a Mac's one back end. guest is the path of cohort-guest.
func Local(in Folders, guest string) (List, error) {
	d := All[slices.IndexFunc(All, func(d vm.Descriptor) bool { return d.Name == "qemu" })]
	d.Caveat = "Cohort has never run on a Mac. Please send the output of `cohort doctor --self-test`, whatever it says"
	return List{{d, qemu.New(in.options(d.Name, guest))}}, nil
}

// PruneUnpacked has nothing to free.
func PruneUnpacked(context.Context, Folders) error { return nil }
