package podimage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const recordVersion = 1

const howToInstall = "Run `cohort host install` for this cluster, and name a repository that its nodes can pull from"

// ErrNotInstalled is a Store's error until an Install has succeeded, and when the registry has lost the image.
var ErrNotInstalled = errors.New("the pod's image is not installed")

// A Store is one cluster's record of what the registry has. It is safe for concurrent use.
type Store struct {
	file      string
	suppliers suppliers
}

// record is a Store's file.
type record struct {
	Version    int      `json:"version"`
	Repository string   `json:"repository"`
	Base       contents `json:"base"`
	// Layers has each folder that was pushed, by its key.
	Layers map[string]layer `json:"layers"`
	// Images has the digest of Base with each list of folders, by their imageKey.
	Images map[string]string `json:"images"`
}

// NewStore returns the store in file, and touches nothing.
func NewStore(file string) *Store { return &Store{file: file, suppliers: realSuppliers()} }

// read returns an empty record with ErrNotInstalled, also for a damaged file, since Install mends that.
func (s *Store) read() (record, error) {
	var r record
	data, err := os.ReadFile(s.file)
	if errors.Is(err, fs.ErrNotExist) {
		return r, problem.New("%w", ErrNotInstalled).Hint(howToInstall)
	} else if err != nil {
		return r, err
	}
	err = json.Unmarshal(data, &r)
	if r.Version > recordVersion {
		return record{}, problem.New("%s was written by a newer Cohort", s.file).Hint("Upgrade Cohort, or delete that file and install again")
	}
	if err != nil || r.Layers == nil || r.Images == nil || len(r.Base.Layers) == 0 {
		return record{}, problem.New("%w: %s is damaged", ErrNotInstalled, s.file).Hint(howToInstall)
	}
	return r, nil
}

// write needs the lock.
func (s *Store) write(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return hostfs.WritePrivate(s.file, data)
}

func (s *Store) lock(ctx context.Context, report vm.Progress) (io.Closer, error) {
	return lock(ctx, s.file+".lock", func() { report(vm.Step{Text: "Waiting for another push to the registry"}) })
}

// Installed returns what the last Install pushed. It asks no registry.
func (s *Store) Installed() (Installed, error) {
	r, err := s.read()
	installed := r.Base.Facts.Installed
	installed.Repository = r.Repository
	return installed, err
}

// Install pushes what the repository lacks of the image. An empty repository is that of last time.
func (s *Store) Install(ctx context.Context, repository string, from Source, report vm.Progress) error {
	last, err := s.read()
	if err != nil && !errors.Is(err, ErrNotInstalled) {
		return err
	}
	if repository = cmp.Or(repository, last.Repository); repository == "" {
		return problem.New("the pod's image needs a repository").Kind(problem.Misuse).
			Hint("Name one that you can push to and the cluster can pull from, such as %s", exampleRepository)
	}
	to, err := newRegistry(repository, report)
	if err != nil {
		return err
	}
	if err := to.check(ctx); err != nil {
		return err
	}
	base, done, err := s.suppliers.open(ctx, from, report)
	if err != nil {
		return err
	}
	defer done()
	for i, l := range base.Layers {
		if err := to.upload(ctx, l.blob(), fmt.Sprintf("layer %d of %d", i+1, len(base.Layers))); err != nil {
			return err
		}
	}
	digest, err := to.publish(ctx, base)
	if err != nil {
		return err
	}
	held, err := s.lock(ctx, report)
	if err != nil {
		return err
	}
	defer held.Close()
	// Every other image is forgotten, so Image asks again for the layers of each.
	r := record{recordVersion, repository, base, map[string]layer{}, map[string]string{imageKey(nil): digest}}
	last, _ = s.read() // Without it, layers are only compressed again.
	maps.Copy(r.Layers, last.Layers)
	return s.write(r)
}
