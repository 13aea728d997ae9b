// Package inpod is what runs in a sandbox's pod: its first process, the server that each
// exec starts, and the saving of the guest when the cluster ends the pod. All state is on the claim.
// It starts only the goroutines of remote.Serve, and one that waits for a signal.
package inpod

import (
	"path"

	"cohort/vm/kube/podimage"
)

// Where a pod has its own claim, and that from which it copies a fork.
const Disk, Source = "/disk", "/source"

// Command is the command line of a role: keep, serve or save.
func Command(role, backend string) []string {
	return []string{podimage.Program, "host", "pod", role, backend}
}

// stateDir leaves the top of the claim alone. The kubelet goes through every file if the mode of that changes.
func stateDir(claim string) string { return path.Join(claim, "cohort") }

// Machines is a back end's folder on a claim.
func Machines(claim, backend string) string { return path.Join(stateDir(claim), backend) }
