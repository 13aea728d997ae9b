// Package upper prepares the writable layer of a sandbox's root. The workspace is a
// folder in it, because a hard link from the home folder cannot cross a mount.
//
// A VM's guest calls it before mounting the root, and so does a jail's helper on the
// host. No program of the sandbox runs then, but the last name of a path may be a
// trap that one has left, and is never followed. Each step is atomic and deletes no
// data, so after a crash the same calls finish the job.
//
// It also knows which attributes of a file are an overlay's own, for whoever copies one.
//
// The package holds no state and starts no goroutines.
package upper
