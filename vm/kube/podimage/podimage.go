// Package podimage makes the OCI image that a sandbox's pod runs, and keeps it in the user's registry.
package podimage

import (
	"context"
	"errors"

	"cohort/vm"
	"cohort/vm/image"
)

// What a pod finds in the image.
const (
	// UserID is the user and the group that the image runs as.
	UserID = 1000
	// Program has cohort-guest beside it.
	Program = "/usr/local/bin/cohort"
	// Cache is an image.Cache that UserID may write to.
	Cache = "/var/cache/cohort"
	// Volumes has each folder under the last element of its path.
	Volumes = "/opt/cohort/volumes"
)

// ErrNotInstalled is a Store's error before its first Install.
var ErrNotInstalled = errors.New("the pod's image is not installed")

// Installed is what was pushed.
type Installed struct {
	Repository, Arch string
	Build            string
	Firecracker      bool
	Registries       image.Registries
	HasDefault       bool
}

// Source says what a pod's image is made from.
type Source struct {
	File     string
	Binaries string
	Arch     string
	Images   *image.Cache
	CacheDir string
}

// A Store is one cluster's record of what the registry has.
type Store struct{ file string }

// NewStore returns the store in file, and touches nothing.
func NewStore(file string) *Store { return &Store{file: file} }

// Install pushes the image.
func (s *Store) Install(ctx context.Context, repository string, from Source, report vm.Progress) error {
	return errors.ErrUnsupported
}

// Installed returns what the last Install pushed.
func (s *Store) Installed() (Installed, error) { return Installed{}, ErrNotInstalled }

// Image returns a reference to the installed image with more layers.
func (s *Store) Image(ctx context.Context, guest *image.Image, folders []string, report vm.Progress) (string, error) {
	return "", ErrNotInstalled
}
