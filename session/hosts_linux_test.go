package session

import (
	"testing"

	"cohort/session/home"
	"cohort/vm"
	"cohort/vm/remote"
)

// A remote back end's traits are written down, since they are needed with no connection.
func TestRemoteBackendsMatchLocalOnes(t *testing.T) {
	local, err := newBackends(home.Home{State: t.TempDir()})
	host := remote.NewHost(t.Context(), remote.Options{Name: "devbox"})
	defer host.Close()
	far := host.Backends()
	if err != nil || len(far) != len(local) {
		t.Fatalf("%d back ends there and %d here (%v)", len(far), len(local), err)
	}
	for i, here := range local {
		there := far[i].(remote.Backend)
		_, suspendsHere := here.(vm.Suspender)
		_, suspendsThere := there.(vm.Suspender)
		_, copiesHere := here.(vm.Copier)
		if there.Name() != here.Name() || suspendsThere != suspendsHere || !copiesHere || there.Traits().SharesKernel != sharesKernel(here) {
			t.Errorf("%s is passed on as %+v", here.Name(), there.Traits())
		}
	}
}
