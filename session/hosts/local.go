package hosts

import (
	"context"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"cohort/session/home"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/image"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

// Local returns this machine's back ends.
func Local(h home.Home) (backends.List, error) {
	guest, err := guestBinary()
	if err != nil {
		return nil, err
	}
	return backends.Local(folders(h), guest)
}

// PruneUnpacked is backends.PruneUnpacked for a home.
func PruneUnpacked(ctx context.Context, h home.Home) error {
	return backends.PruneUnpacked(ctx, folders(h))
}

func folders(h home.Home) backends.Folders {
	return backends.Folders{Machines: h.Machines, Config: h.Config, State: h.State, Cache: h.Cache}
}

// guestBinary is where cohort-guest must be: beside this program.
func guestBinary() (string, error) {
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), "cohort-guest"), err
}

// binariesFor returns the folder of the programs for a platform: this program's
// own, or the one that a release has for another.
func binariesFor(platform string) string {
	guest, _ := guestBinary() // Without it, the programs are reported missing.
	if platform == runtime.GOOS+"-"+runtime.GOARCH {
		return filepath.Dir(guest)
	}
	return filepath.Join(filepath.Dir(guest), "..", "lib", "cohort", platform)
}

// Serve lends this machine's back ends to the daemon at the other end of in and out.
func Serve(ctx context.Context, h home.Home, owner string, in io.Reader, out io.Writer) error {
	if _, err := hex.DecodeString(owner); err != nil || owner == "" {
		return problem.New("%q is not an owner's id", owner).Hint("This command is for another machine's Cohort to run. There, use --host")
	}
	h.Owner = owner
	all, err := Local(h)
	if err != nil {
		return err
	}
	var drivers []vm.Backend
	for _, backend := range all {
		drivers = append(drivers, backend.Driver)
	}
	return remote.Serve(ctx, in, out, remote.Local{
		Dir: h.Machines(""), Backends: drivers, Images: image.NewCache(h.Cache), Binaries: binariesFor(runtime.GOOS + "-" + runtime.GOARCH),
	})
}
