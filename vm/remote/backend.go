package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// Backend returns one of the host's back ends. It does not connect.
func (h *Host) Backend(traits vm.Descriptor) vm.Backend {
	if traits.SavesMemory {
		return suspender{backend{h, traits}}
	}
	return backend{h, traits}
}

// Registries says where the package managers of the host's default image download.
func (h *Host) Registries(ctx context.Context) (image.Registries, error) {
	result, err := h.call(ctx, callRegistries, request{}, quiet)
	return result.Registries, err
}

type backend struct {
	host   *Host
	traits vm.Descriptor
}

type suspender struct{ backend }

func (b backend) Name() string { return b.traits.Name }

func (b backend) requestFor(id vm.ID) request { return request{Backend: b.Name(), ID: id} }

func (b backend) Probe(ctx context.Context) (vm.Isolation, error) {
	result, err := b.host.call(ctx, callProbe, b.requestFor(""), vm.ProgressOf(ctx))
	return result.Isolation, err
}

func (b backend) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (err error) {
	if !b.traits.NeedsNoImage {
		if spec.Image, err = b.host.provideImage(ctx, spec.Image, report); err != nil {
			return err
		}
	}
	req := b.requestFor(id)
	req.Spec = withoutPaths(spec)
	_, err = b.host.call(ctx, callCreate, req, report)
	return err
}

// provideImage returns what the host calls the image. It is made here if it can be,
// so that the host needs neither a network nor the user's registry credentials.
func (h *Host) provideImage(ctx context.Context, ref string, report vm.Progress) (string, error) {
	if err := h.Reach(ctx); err != nil {
		return "", err
	}
	if h.options.Images == nil || h.knownPlatform() != runtime.GOOS+"-"+runtime.GOARCH {
		if image.IsLocal(ref) {
			return "", problem.New("the image is a file or a Dockerfile here, and only %s can make a disk of it", h.knownPlatform()).Hint("Push it to a registry that %s can reach", h.Name())
		}
		return ref, nil
	}
	img, err := h.options.Images.Get(ctx, ref, report)
	if err != nil {
		return "", err
	}
	found, err := h.call(ctx, callFindImage, request{Name: img.ID}, quiet)
	if err == nil && found.Text == "" {
		found, err = h.sendFolder(ctx, callPutImage, img.ID, img.Dir, "Sending the image to "+h.Name(), report)
	}
	return found.Text, err
}

// withoutPaths names each volume as the host does.
func withoutPaths(spec vm.Spec) vm.Spec {
	spec.Volumes = slices.Clone(spec.Volumes)
	for i, v := range spec.Volumes {
		spec.Volumes[i].Dir = filepath.Base(v.Dir)
	}
	return spec
}

func (b backend) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	req := b.requestFor(id)
	req.Spec = withoutPaths(spec)
	req.Spec.Image = image.Withheld // It is needed only in place of a damaged one.
	uses, err := b.host.call(ctx, callUseVolumes, req, quiet)
	if err != nil {
		return nil, err
	}
	for _, v := range spec.Volumes {
		name := filepath.Base(v.Dir)
		if !slices.Contains(uses.Lacks, name) {
			continue
		}
		// Only the back end knows whether this start needs a folder that is gone.
		_, err := b.host.sendFolder(ctx, callPutVolume, name, v.Dir, fmt.Sprintf("Sending %s to %s", v.At, b.host.Name()), report)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	machine, err := b.openMachine(ctx, callStart, req, report)
	if !errors.Is(err, image.ErrNotCached) {
		return machine, err
	}
	if req.Spec.Image, err = b.host.provideImage(ctx, spec.Image, report); err != nil {
		return nil, problem.New("its image on %s is %w", b.host.Name(), vm.ErrDamaged).Hint("The sandbox's files are kept, and it starts once it can have a new image: %w", err)
	}
	return b.openMachine(ctx, callStart, req, report)
}

func (b backend) Adopt(ctx context.Context, id vm.ID) (vm.Machine, error) {
	return b.openMachine(ctx, callAdopt, b.requestFor(id), quiet)
}

func (b backend) openMachine(ctx context.Context, call string, req request, report vm.Progress) (vm.Machine, error) {
	result, err := b.host.call(ctx, call, req, report)
	if err != nil {
		return nil, err
	}
	return watch(b.host, b.requestFor(req.ID), result.Isolation), nil
}

func (b backend) Remove(ctx context.Context, id vm.ID) error {
	_, err := b.host.call(ctx, callRemove, b.requestFor(id), quiet)
	return err
}

func (b backend) Copy(ctx context.Context, from, to vm.ID) (vm.Copied, error) {
	req := b.requestFor(from)
	req.To = to
	result, err := b.host.call(ctx, callCopy, req, quiet)
	return result.Copied, err
}

func (b backend) Import(ctx context.Context, dir string, id vm.ID, spec vm.Spec) error {
	req := b.requestFor(id)
	req.Name, req.Spec = dir, withoutPaths(spec)
	_, err := b.host.call(ctx, callImport, req, quiet)
	return err
}

func (b backend) Frees(ctx context.Context, machines []vm.ID) ([]int64, error) {
	result, err := b.host.call(ctx, callFrees, request{Backend: b.Name(), Machines: machines}, quiet)
	if err == nil && len(result.Frees) != len(machines) {
		return nil, errors.ErrUnsupported
	}
	return result.Frees, err
}

func (s suspender) Suspend(ctx context.Context, id vm.ID) error {
	_, err := s.host.call(ctx, callSuspend, s.requestFor(id), quiet)
	return err
}
