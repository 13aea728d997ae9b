//go:build linux

package test

import (
	"context"
	"slices"
	"testing"

	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/remote"
	"cohort/vm/vmtest"
)

func TestRemoteSuite(t *testing.T) {
	t.Parallel()
	runRemoteSuite(t, "container")
}

// runRemoteSuite runs the suite of every back end through a real sshd.
func runRemoteSuite(t *testing.T, name string) {
	devbox := rig.NewUser(t).Host("PATH=" + rig.Bin(t) + ":/usr/bin:/bin")
	options := remote.Options{Name: "devbox", Owner: "0123", SSH: devbox.SSH} // With no Images, the host uses its own, as for a Mac.
	// Both are closed last, since the suite removes its machines in cleanups of its own.
	hosts := []*remote.Host{remote.NewHost(context.Background(), options), remote.NewHost(context.Background(), options)}
	for _, host := range hosts {
		t.Cleanup(host.Close)
	}
	vmtest.Run(t, func() vm.Backend {
		host := hosts[0]
		hosts = hosts[1:]
		return host.Backend(backends.All[slices.IndexFunc(backends.All, func(d vm.Descriptor) bool { return d.Name == name })])
	})
}
