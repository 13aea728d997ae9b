package podimage

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// Image returns a reference, by digest, to the installed image with one more layer for
// guest, unless that is nil or in it, and one for each folder that exists. A folder's
// last element must be unique to its content. What Image has returned since the last
// Install it returns again without a request.
func (s *Store) Image(ctx context.Context, guest *image.Image, folders []string, report vm.Progress) (string, error) {
	r, added, err := s.plan(guest, folders)
	if err != nil {
		return "", err
	}
	if ref, known := r.reference(added); known {
		return ref, nil
	}
	held, err := s.lock(ctx, report)
	if err != nil {
		return "", err
	}
	defer held.Close()
	if r, added, err = s.plan(guest, folders); err != nil {
		return "", err
	}
	if ref, known := r.reference(added); known {
		return ref, nil // pushed while we waited
	}
	if r.Images[imageKey(added)], err = s.compose(ctx, r, added, report); err != nil {
		return "", err
	}
	ref, _ := r.reference(added)
	return ref, s.write(r)
}

// plan returns the record, and the folders that its image lacks, in one order whatever the caller's.
func (s *Store) plan(guest *image.Image, dirs []string) (r record, added []folder, err error) {
	if r, err = s.read(); err != nil {
		return r, nil, err
	}
	for _, dir := range dirs {
		if name := filepath.Base(dir); hostfs.Exists(dir) {
			at := path.Join(Volumes, name)
			added = append(added, folder{dir: dir, at: at, key: at, title: name})
		}
	}
	slices.SortFunc(added, func(a, b folder) int { return strings.Compare(a.key, b.key) })
	added = slices.CompactFunc(added, func(a, b folder) bool { return a.key == b.key })
	base := r.Base.Facts
	if guest == nil || guest.ID == base.DefaultID {
		return r, added, nil
	}
	if guest.Arch != base.Arch {
		return r, nil, problem.New("the guest's image is for %s, and the pod's for %s", guest.Arch, base.Arch).
			Hint("Use the default image, from a release's pod image that was built on %s", base.Arch)
	}
	// It keeps its name, so that a default image is the pod's default too. But it hides no other.
	name := filepath.Base(guest.Dir)
	if name == base.DefaultName {
		name = "other-" + name
	}
	// It goes lowest, as a node shares a layer only among images that agree in all below it.
	return r, slices.Insert(added, 0, guestFolder(*guest, name)), nil
}

func imageKey(added []folder) string {
	keys := []string{"base"}
	for _, f := range added {
		keys = append(keys, f.key)
	}
	return strings.Join(keys, " ")
}

func (r record) reference(added []folder) (ref string, known bool) {
	digest, known := r.Images[imageKey(added)]
	return r.Repository + "@" + digest, known
}

// compose pushes a new image and returns its digest. The caller holds the lock.
func (s *Store) compose(ctx context.Context, r record, added []folder, report vm.Progress) (string, error) {
	to, err := newRegistry(r.Repository, report)
	if err != nil {
		return "", err
	}
	for _, l := range r.Base.Layers {
		if found, err := to.has(ctx, l); err != nil {
			return "", err
		} else if !found {
			return "", problem.New("%w: %s no longer has it", ErrNotInstalled, r.Repository).Hint("Run `cohort host install` for this cluster again")
		}
	}
	whole := contents{r.Base.Facts, slices.Clone(r.Base.Layers)}
	for _, f := range added {
		l, found := r.Layers[f.key]
		if found {
			if found, err = to.has(ctx, l); err != nil {
				return "", err
			}
		}
		if !found {
			if l, err = s.pushFolder(ctx, to, f, report); err != nil {
				return "", err
			}
			// A failure further on is not to cost this work.
			r.Layers[f.key] = l
			if err := s.write(r); err != nil {
				return "", err
			}
		}
		whole.Layers = append(whole.Layers, l)
	}
	return to.publish(ctx, whole)
}

// pushFolder compresses into a file, so that a retry does not compress again, and what a
// teammate has pushed is not sent. The file has no name, so a crash leaves nothing.
func (s *Store) pushFolder(ctx context.Context, to *registry, f folder, report vm.Progress) (layer, error) {
	spool, err := os.CreateTemp(filepath.Dir(s.file), ".layer")
	if err != nil {
		return layer{}, err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return layer{}, err
	}
	l, err := compress(ctx, spool, 0, f.meter(report), f.fill)
	if err != nil {
		return layer{}, fmt.Errorf("cannot make a layer of %s: %w", f.dir, err)
	}
	return l, to.upload(ctx, l.blob(), f.title)
}
