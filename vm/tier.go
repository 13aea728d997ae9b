package vm

import "fmt"

// Tier ranks isolation. A higher tier stops more.
type Tier int

// The tiers, weakest first.
const (
	TierProcess   Tier = 1 + iota // seccomp and Landlock
	TierContainer                 // namespaces and cgroups
	TierUserspace                 // a kernel in user space
	TierVM                        // a general-purpose VMM
	TierMicroVM                   // a VMM built for hostile guests
)

// Isolation is what stands between a sandbox and the host.
type Isolation struct {
	Tier Tier `json:"tier"`
	// Emulated means that the CPU is software. The kernel is still separate, but
	// it is slow and QEMU does not count emulation as a security boundary.
	Emulated bool `json:"emulated"`
}

// String is the label that every pane and listing shows.
func (i Isolation) String() string {
	if i.Emulated {
		return fmt.Sprintf("T%d emulated", i.Tier)
	}
	return fmt.Sprintf("T%d", i.Tier)
}

// Meets reports whether i is at least floor. Emulation counts one tier lower.
func (i Isolation) Meets(floor Tier) bool {
	if i.Emulated {
		return i.Tier > floor
	}
	return i.Tier >= floor
}
