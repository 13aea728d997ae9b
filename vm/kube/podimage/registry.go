package podimage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"

	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cohort/vm"
	"cohort/vm/problem"
)

const exampleRepository = "registry.example.com/team/cohort"

// A registry is one repository, for one call. Its errors are for people.
type registry struct {
	repository name.Repository
	pusher     *remote.Pusher
	puller     *remote.Puller
	report     vm.Progress
}

// newRegistry sends no request. It wants the host spelled out, or a slip would push to a public registry.
func newRegistry(repository string, report vm.Progress) (*registry, error) {
	parsed, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil {
		return nil, problem.New("%q is not the name of a repository", repository).Hint("Write it as %s: with its host, in lower case and without a tag", exampleRepository)
	}
	options := []remote.Option{remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(encrypted{remote.DefaultTransport})}
	pusher, err1 := remote.NewPusher(options...)
	puller, err2 := remote.NewPuller(options...)
	return &registry{parsed, pusher, puller, report}, errors.Join(err1, err2)
}

// encrypted refuses plain HTTP beyond the loopback. The library would fall back to it on any private address.
type encrypted struct{ http.RoundTripper }

func (e encrypted) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	address, _ := netip.ParseAddr(host) // A name gives no loopback address.
	if request.URL.Scheme == "https" || address.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return e.RoundTripper.RoundTrip(request)
	}
	if request.Body != nil {
		request.Body.Close()
	}
	return nil, errors.New("plain HTTP is only for the loopback")
}

// check pushes a few bytes, so that a refusal comes before a build's minutes.
// They are new each time, or the registry would only be asked whether it has them.
func (r *registry) check(ctx context.Context) error {
	r.report(vm.Step{Text: "Asking " + r.repository.RegistryStr()})
	probe, err := jsonBlob(types.OCIConfigJSON, vm.NewID())
	if err != nil {
		return err
	}
	return r.upload(ctx, probe, "")
}

func (r *registry) has(ctx context.Context, l layer) (bool, error) {
	stored, err := r.puller.Layer(ctx, r.repository.Digest(l.Digest.String()))
	if err != nil {
		return false, r.explain(ctx, err)
	}
	found, err := partial.Exists(stored)
	return found, r.explain(ctx, err)
}

// upload sends a blob unless the registry has it. With a title, it reports its progress.
func (r *registry) upload(ctx context.Context, b blob, title string) error {
	u := upload{blob: b, meter: vm.Meter{Report: func(vm.Step) {}, Total: b.Size}}
	if title != "" {
		u.meter.Report, u.meter.Text = r.report, fmt.Sprintf("Pushing %s (%s)", title, units.HumanSize(float64(b.Size)))
	}
	l, err := partial.CompressedToLayer(u)
	if err != nil {
		return err
	}
	return r.explain(ctx, r.pusher.Upload(ctx, r.repository, l))
}

// publish makes an image of layers that the registry has, and returns its digest.
// Its tag only keeps it from the registry's garbage collection, and is never read.
func (r *registry) publish(ctx context.Context, c contents) (string, error) {
	config, manifest, err := c.describe()
	if err != nil {
		return "", err
	}
	if err := r.upload(ctx, config, ""); err != nil {
		return "", err
	}
	tag := r.repository.Tag("pod-" + manifest.Digest.Hex[:32])
	// A registry may refuse to set a tag twice, even to the same image.
	if tagged, err := r.puller.Head(ctx, tag); err == nil && tagged.Digest == manifest.Digest {
		return manifest.Digest.String(), nil
	}
	return manifest.Digest.String(), r.explain(ctx, r.pusher.Put(ctx, tag, upload{blob: manifest}))
}

func (r *registry) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	failure := problem.New("cannot push to %s: %w", r.repository, err)
	refusal, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered:
		return failure.Hint("Check the name and the network. Behind a proxy, set https_proxy. For a private CA, set SSL_CERT_FILE")
	case refusal.StatusCode == http.StatusUnauthorized, refusal.StatusCode == http.StatusForbidden:
		return problem.New("the registry refuses a push to %s", r.repository).Detail("%w", err).
			Hint("Run `docker login %s` as a user who may push there", r.repository.RegistryStr())
	case len(refusal.Errors) > 0 && refusal.Errors[0].Code == transport.DigestInvalidErrorCode:
		return problem.New("a layer of the pod's image is %w: it does not match its digest", vm.ErrDamaged).
			Hint("Download the image's file again. If it was built here, delete the folder pod in Cohort's cache")
	}
	return failure.Hint("Check that the repository exists, has room, and takes OCI images")
}

// An upload is a blob as the library takes a layer or a manifest.
type upload struct {
	blob  blob
	meter vm.Meter
}

func (u upload) Digest() (v1.Hash, error)            { return u.blob.Digest, nil }
func (u upload) Size() (int64, error)                { return u.blob.Size, nil }
func (u upload) MediaType() (types.MediaType, error) { return u.blob.MediaType, nil }
func (u upload) RawManifest() ([]byte, error)        { return io.ReadAll(u.blob.reader()) }

// Compressed counts on a copy of the meter, so each try starts from nothing.
func (u upload) Compressed() (io.ReadCloser, error) {
	return io.NopCloser(io.TeeReader(u.blob.reader(), &u.meter)), nil
}
