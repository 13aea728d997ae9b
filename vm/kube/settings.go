package kube

import (
	"cmp"
	"time"
)

// NoKVM is the value of Settings.KVM that has VMs emulated, whatever the nodes offer.
const NoKVM = "none"

// Settings is what the user says of a cluster. Each may be left out.
type Settings struct {
	// KVM names the resource by which nodes offer /dev/kvm. Without it, the nodes are asked, if the user may list them.
	KVM string
	// RuntimeClasses has, by back end, the one to use in place of the usual names.
	RuntimeClasses map[string]string
	StorageClass   string
	PullSecret     string
	NodeSelector   map[string]string
	// Tolerate has the keys of taints.
	Tolerate []string
	// AbandonAfter is how long a throw-away sandbox outlasts its owner's last sign of life.
	AbandonAfter time.Duration
}

func (s Settings) abandonAfter() time.Duration { return cmp.Or(s.AbandonAfter, time.Hour) }

// usualClasses has the back ends that are a RuntimeClass, with the names that installers and clouds give it.
// A name proves nothing, so the pod checks what it runs on.
var usualClasses = map[string][]string{
	"gvisor": {"gvisor", "runsc"},
	"kata":   {"kata", "kata-qemu", "kata-clh", "kata-vm-isolation", "kata-mshv-vm-isolation"},
}
