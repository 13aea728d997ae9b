package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"

	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"cohort/vm"
	"cohort/vm/image/rootfs"
	"cohort/vm/problem"
)

// maxLayers is twice what Docker allows.
const maxLayers = 256

// platform is the only one whose images run here.
var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// A source is an OCI image whose layers have not been read yet.
type source struct {
	v1.Image
	// sizes has each layer's size as stored. It is nil for a `docker save` file,
	// for which the library would compress every layer to find out.
	sizes []int64
}

func withSizes(img v1.Image) (source, error) {
	manifest, err := img.Manifest()
	if err != nil {
		return source{}, err
	}
	s := source{Image: img}
	for _, layer := range manifest.Layers {
		if len(layer.URLs) > 0 {
			return source{}, errors.New("it sends for a layer from another server")
		}
		s.sizes = append(s.sizes, layer.Size)
	}
	return s, nil
}

// openRemote finds an image in its registry, with the user's Docker credentials.
func openRemote(ctx context.Context, ref string) (source, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return source{}, problem.New("that is not an image's name").Hint("Write it as for `docker pull`, or start a path with ./")
	}
	img, err := remote.Image(parsed, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err == nil {
		return withSizes(img)
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return source{}, problem.New("the registry refuses it").Hint("Check the name. If the image is private, run `docker login %s`", parsed.Context().RegistryStr())
		case http.StatusNotFound:
			return source{}, problem.New("the registry does not have it").Hint("Check the name and the tag")
		}
	}
	return source{}, problem.New("%w", err).Hint("Check the name and the network. Behind a proxy, set https_proxy")
}

// config returns the image's settings, if it can run here.
func (s source) config() (*v1.ConfigFile, error) {
	config, err := s.ConfigFile()
	if err != nil {
		return nil, err
	}
	system, arch := cmp.Or(config.OS, platform.OS), cmp.Or(config.Architecture, platform.Architecture)
	if system != platform.OS || arch != platform.Architecture {
		return nil, problem.New("it is for %.20s/%.20s", system, arch).Hint("Use one that was built with --platform %s", platform)
	}
	return config, nil
}

// unpack applies the layers, and checks each against the digest in config.
func (s source) unpack(ctx context.Context, tree *rootfs.Tree, config *v1.ConfigFile, report vm.Progress) error {
	digests := config.RootFS.DiffIDs
	if len(digests) > maxLayers {
		return problem.New("it has more than %d layers", maxLayers).Hint("Build it with fewer steps, or squash it")
	}
	layers, err := s.Layers()
	if err != nil {
		return err
	} else if len(layers) != len(digests) {
		return fmt.Errorf("it has %d layers, but its configuration lists %d", len(layers), len(digests))
	}
	weights, m := s.sizes, vm.Meter{Report: report}
	if weights == nil {
		weights = slices.Repeat([]int64{1}, len(layers))
	}
	for _, weight := range weights {
		m.Total += weight
	}
	for i, layer := range layers {
		m.Text = fmt.Sprintf("Unpacking layer %d of %d", i+1, len(layers))
		if s.sizes == nil {
			m.Add(1)
		} else {
			m.Text += fmt.Sprintf(" (%s)", units.HumanSize(float64(s.sizes[i])))
			if layer, err = partial.CompressedToLayer(meteredLayer{layer, &m}); err != nil {
				return err
			}
		}
		if err := applyLayer(ctx, tree, layer, digests[i]); errors.Is(err, rootfs.ErrTooLarge) {
			return err
		} else if err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

func applyLayer(ctx context.Context, tree *rootfs.Tree, layer v1.Layer, want v1.Hash) error {
	content, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	sum := sha256.New()
	if err := tree.Apply(io.TeeReader(cancellable{ctx, content}, sum)); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", sum.Sum(nil)) != want.String() {
		return errors.New("it does not match its digest")
	}
	return nil
}

// cancellable is a reader that ends with a context.
type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

// meteredLayer counts a layer's bytes as they arrive.
type meteredLayer struct {
	v1.Layer
	meter *vm.Meter
}

func (l meteredLayer) Compressed() (io.ReadCloser, error) {
	content, err := l.Layer.Compressed()
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(content, l.meter), content}, err
}

// partOf makes a step's progress one part of the whole.
func partOf(report vm.Progress, from, to float64) vm.Progress {
	return func(step vm.Step) {
		step.Fraction = from + step.Fraction*(to-from)
		report(step)
	}
}
