package podimage

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"runtime"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

// suppliers fetch what others made. Tests have their own.
type suppliers struct {
	// debian gives read the tar of a root.
	debian func(ctx context.Context, from Source, read func(io.Reader) error, report vm.Progress) error
	// firecracker returns the path in dir of a program whose name holds its version.
	firecracker func(ctx context.Context, arch, dir string) (string, error)
	guest       func(ctx context.Context, from Source, report vm.Progress) (image.Image, error)
}

func realSuppliers() suppliers { return suppliers{bootstrap, downloadFirecracker, defaultGuest} }

// open returns the image that from stands for. Its layers can be read until done is called.
func (s suppliers) open(ctx context.Context, from Source, report vm.Progress) (_ contents, done func(), _ error) {
	if from.File != "" {
		return openArchive(from.File)
	}
	b := builder{suppliers: s, from: from, report: report, cache: layerCache{dir: filepath.Join(from.CacheDir, "pod", from.Arch), report: report}}
	if err := b.build(ctx); err != nil {
		b.cache.close()
		return contents{}, nil, fmt.Errorf("cannot make the pod's image: %w", err)
	}
	return b.made, b.cache.close, nil
}

// A builder makes one image.
type builder struct {
	suppliers
	from   Source
	report vm.Progress
	cache  layerCache
	made   contents
}

func (b *builder) build(ctx context.Context) error {
	if _, known := qemus[b.from.Arch]; !known {
		return problem.New("there is none for the architecture %q", b.from.Arch).Hint("Use nodes with amd64 or arm64")
	}
	b.made.Facts = facts{Version: factsVersion, Installed: Installed{Arch: b.from.Arch, Build: remote.Digest(b.from.Binaries)}}
	if b.made.Facts.Build == "" {
		return problem.New("%s lacks cohort or cohort-guest for linux-%s", b.from.Binaries, b.from.Arch).Hint("Put them there. %s", orUseRelease(b.from.Arch))
	}
	for _, step := range []func(context.Context) error{b.addRoot, b.addFirecracker, b.addGuest, b.addPrograms} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func orUseRelease(arch string) string {
	return "Or give `cohort host install` the release's image, with --image cohort-VERSION-pod-linux-" + arch + ".tar"
}

func (b *builder) add(ctx context.Context, kind, key string, meter io.Writer, fill filler) error {
	l, err := b.cache.get(ctx, kind, key, meter, fill)
	b.made.Layers = append(b.made.Layers, l)
	return err
}

// goOnWithout warns of a part that could not be had, unless the build was cancelled.
func (b *builder) goOnWithout(ctx context.Context, part string, cause error) error {
	if ctx.Err() == nil {
		b.report(vm.Step{Warning: true, Text: fmt.Sprintf("the pod's image for %s lacks %s: %v", b.from.Arch, part, cause)})
	}
	return ctx.Err()
}

func (b *builder) addRoot(ctx context.Context) error {
	key := fmt.Sprintf("%d %x", rootVersion, sha256.Sum256([]byte(scriptFor(b.from.Arch))))
	return b.add(ctx, "root", key, io.Discard, func(archive *tar.Writer) error {
		return b.debian(ctx, b.from, func(r io.Reader) error { return trimRoot(archive, r, b.from.Arch) }, b.report)
	})
}

func bootstrap(ctx context.Context, from Source, read func(io.Reader) error, report vm.Progress) error {
	if err := image.CanBootstrap(ctx); err != nil {
		return problem.New("%w", err).Hint("Build it on Debian or Ubuntu with mmdebstrap. %s", orUseRelease(from.Arch))
	}
	return image.NewCache(from.CacheDir).Bootstrap(ctx, scriptFor(from.Arch), read, report)
}

func (b *builder) addFirecracker(ctx context.Context) error {
	program, err := b.firecracker(vm.WithProgress(ctx, b.report), b.from.Arch, filepath.Join(b.cache.dir, "downloads"))
	if err != nil {
		return b.goOnWithout(ctx, "Firecracker, so its VMs run on QEMU", err)
	}
	b.made.Facts.Firecracker = true
	return b.add(ctx, "firecracker", filepath.Base(program), io.Discard, func(archive *tar.Writer) error {
		return errors.Join(addFolders(archive, path.Dir(Program)), addProgram(archive, "firecracker", program))
	})
}

func (b *builder) addGuest(ctx context.Context) error {
	if b.from.Images == nil {
		return nil
	}
	guest, err := b.guest(ctx, b.from, b.report)
	if err != nil {
		return b.goOnWithout(ctx, "the default guest image", err)
	}
	// The name of its folder is the one that Cache.Default looks for.
	name := filepath.Base(guest.Dir)
	facts := &b.made.Facts
	facts.HasDefault, facts.Registries, facts.DefaultName, facts.DefaultID = true, guest.Registries, name, guest.ID
	f := guestFolder(guest, name)
	return b.add(ctx, "guest", f.key, f.meter(b.report), f.fill)
}

func defaultGuest(ctx context.Context, from Source, report vm.Progress) (image.Image, error) {
	if from.Arch != runtime.GOARCH {
		return image.Image{}, fmt.Errorf("only a host with %s can build that", from.Arch)
	}
	return from.Images.Default(ctx, report)
}

func (b *builder) addPrograms(ctx context.Context) error {
	return b.add(ctx, "programs", b.made.Facts.Build, io.Discard, func(archive *tar.Writer) error {
		err := addFolders(archive, path.Dir(Program))
		for _, name := range []string{"cohort", "cohort-guest"} {
			err = errors.Join(err, addProgram(archive, name, filepath.Join(b.from.Binaries, name)))
		}
		return err
	})
}
