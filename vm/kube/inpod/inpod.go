// Package inpod is what runs in a sandbox's pod: its first process, the server that each
// exec starts, and the saving of the guest when the cluster ends the pod. All state is on the claim.
// A pod on Kata starts as root, which every role gives up first: see enclosed.LeaveRoot.
// Beside those of remote.Serve, its only goroutine is a decoy's.
package inpod

import (
	"path"

	"cohort/vm/kube/podimage"
)

// Where a pod has its own claim, and that from which it copies a fork.
const Disk, Source = "/disk", "/source"

// Command is the command line of a role. keep, serve and save take a back end's
// name. For an audit, knock takes an address, and decoy ignores its argument.
func Command(role, argument string) []string {
	return []string{podimage.Program, "host", "pod", role, argument}
}

// stateDir leaves the top of the claim alone. The kubelet goes through every file if the mode of that changes.
func stateDir(claim string) string { return path.Join(claim, "cohort") }

// Machines is a back end's folder on a claim.
func Machines(claim, backend string) string { return path.Join(stateDir(claim), backend) }

// DecoyAnswer is all that a decoy says.
const DecoyAnswer = "a decoy in another pod"

// A Decoy is the first line that the role `decoy` prints.
type Decoy struct {
	Port int
	// APIServer is its address as pods are told it.
	APIServer string
}
