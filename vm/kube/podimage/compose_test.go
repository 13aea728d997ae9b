package podimage

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"cohort/vm"
)

func TestImageAddsLayersAndRemembersThem(t *testing.T) {
	f := newFixture(t)
	if _, err := f.Image(t.Context(), nil, nil, f.report); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("before: %v", err)
	}
	f.install()
	guest := makeGuest(t, "debian-amd64-1", "mine")
	one, two := makeFolder(t, "agent-1", "run", "one"), makeFolder(t, "agent-2", "run", "two")
	ref := f.image(guest, one, two)
	expectFiles(t, ref, map[string]string{
		guestImages + "/debian-amd64-1/root": "644 0 default", guestImages + "/other-debian-amd64-1/root": "644 0 mine", guestImages: "755 1000",
		Volumes + "/agent-1": "755 0", Volumes + "/agent-1/run": "644 0 one", Volumes + "/agent-2/run": "644 0 two",
	})

	f.take()
	f.Store = NewStore(f.file) // as after a restart
	if again := f.image(guest, two, one, two, one+"-gone"); again != ref {
		t.Errorf("%s, and then %s", ref, again)
	}
	if f.image(f.guest) != f.image(nil) {
		t.Error("the default guest image got a second layer")
	}
	if requests, texts := f.take(); requests+texts != "" {
		t.Errorf("nothing was new, and yet:\n%s\n%s", requests, texts)
	}

	fewer := f.image(guest, two)
	if _, texts := f.take(); texts != "" {
		t.Errorf("no layer was new, and yet:\n%s", texts)
	}
	expectFiles(t, fewer, map[string]string{Volumes + "/agent-1": "", Volumes + "/agent-2/run": "644 0 two"})

	repository, err := name.NewRepository(f.repository)
	must(t, err)
	if tags, err := remote.List(repository); len(tags) != 3 {
		t.Errorf("three images have the tags %q: %v", tags, err)
	}
}

func TestFiftyCallersPushOnce(t *testing.T) {
	f := newFixture(t)
	f.install()
	f.take()
	guest, agent := makeGuest(t, "oci-1", "mine"), makeFolder(t, "agent-1", "run", "one")
	refs, errs := make([]string, 50), make([]error, 50)
	var callers sync.WaitGroup
	for i := range refs {
		callers.Go(func() { refs[i], errs[i] = f.Image(t.Context(), guest, []string{agent}, f.report) })
	}
	callers.Wait()
	must(t, errors.Join(errs...))
	// Two layers, the configuration and the manifest.
	if requests, _ := f.take(); strings.Count(requests, "PUT ") != 4 || strings.Count(requests, "GET /v2/\n") > 2 || len(slices.Compact(refs)) != 1 {
		t.Errorf("got %q by:\n%s", refs, requests)
	}
}

func TestInstallMendsAnEmptiedRegistry(t *testing.T) {
	f := newFixture(t)
	f.install()
	agent := makeFolder(t, "agent-1", "run", "one")
	f.image(nil, agent)
	must(t, os.RemoveAll(filepath.Join(f.registry.Dir, "docker")))
	_, err := f.Image(t.Context(), nil, []string{makeFolder(t, "agent-2")}, f.report)
	expectText(t, err, "no longer has it", "cohort host install")
	f.install()
	expectFiles(t, f.image(nil, agent), map[string]string{Program: "755 0 host 1", Volumes + "/agent-1/run": "644 0 one"})
}

func TestACancelledPushLeavesNothing(t *testing.T) {
	f := newFixture(t)
	f.install()
	agent := makeFolder(t, "agent-1", "run", "one")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := f.Image(ctx, nil, []string{agent}, func(vm.Step) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	if left, err := os.ReadDir(filepath.Dir(f.file)); len(left) != 2 {
		t.Errorf("there is more than the record and its lock: %v, %v", left, err)
	}
	expectFiles(t, f.image(nil, agent), map[string]string{Volumes + "/agent-1/run": "644 0 one"})
}

func TestAGuestOfAnotherArchitectureIsRefused(t *testing.T) {
	f := newFixture(t)
	f.install()
	guest := makeGuest(t, "oci-1", "mine")
	guest.Arch = "arm64"
	_, err := f.Image(t.Context(), guest, nil, f.report)
	expectText(t, err, "is for arm64, and the pod's for amd64")
}
