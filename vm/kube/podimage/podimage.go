// Package podimage makes the OCI image that a sandbox's pod runs, and keeps it in
// the user's registry. Its layers are, from the bottom:
//
//	Debian's QEMU and tools
//	Firecracker, if it could be downloaded
//	the default guest image, if it could be built
//	cohort and cohort-guest
//	what Store.Image adds: another guest image, and volumes
//
// All state is on disk. A Store's file says what the registry has, and the folder
// "pod" in the cache keeps the latest build's layers. Each is replaced by one rename,
// so readers take no lock, and writers in any number of processes take turns through
// a lock file. No goroutine or child process outlives the call that started it.
package podimage

import "cohort/vm/image"

// What a pod finds in the image.
const (
	// UserID is the user and the group that the image runs as.
	UserID = 1000
	// Program has cohort-guest beside it.
	Program = "/usr/local/bin/cohort"
	// Cache is an image.Cache that UserID may write to.
	Cache = "/var/cache/cohort"
	// Volumes has each folder under the last element of its path. All may read them.
	Volumes = "/opt/cohort/volumes"
)

const (
	guestImages = Cache + "/images"
	home        = "/home/cohort"
)

// Installed is what was pushed.
type Installed struct {
	Repository string `json:"repository,omitempty"`
	Arch       string `json:"arch"`
	// Build is the remote.Digest of the two programs.
	Build       string `json:"build"`
	Firecracker bool   `json:"firecracker"`
	// HasDefault says whether the default guest image is in it. Registries are that image's.
	HasDefault bool             `json:"has_default"`
	Registries image.Registries `json:"registries,omitzero"`
}

// Source says what a pod's image is made from.
type Source struct {
	// File is one that `make dist` wrote. Without it, the image is built from the other fields.
	File string
	// Binaries is a folder with cohort and cohort-guest for Linux on Arch.
	Binaries string
	Arch     string
	// Images gives the default guest image, which is left out if this is nil.
	Images *image.Cache
	// CacheDir is Cohort's cache, as image.NewCache takes it.
	CacheDir string
}
