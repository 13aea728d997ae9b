//go:build linux

package firecracker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

// publish serves an archive that is laid out as a release is, and counts downloads.
// Its programs are scripts that only tell a version.
func publish(t *testing.T, version string) (*driver, *atomic.Int32) {
	suffix := "-v" + version + "-x86_64"
	script := &fstest.MapFile{Data: []byte("#!/bin/sh\necho Firecracker v" + version + "\n")}
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	check(t, errors.Join(files.AddFS(fstest.MapFS{
		"release" + suffix + "/LICENSE":                         {},
		"release" + suffix + "/firecracker" + suffix:            script,
		"release" + suffix + "/firecracker" + suffix + ".debug": {},
		"release" + suffix + "/jailer" + suffix:                 script,
	}), files.Close(), zipped.Close()))

	downloads := new(atomic.Int32)
	mux := http.NewServeMux()
	mux.HandleFunc("/release.tgz", func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(archive.Bytes())
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	r := release{url: server.URL + "/release.tgz", sha256: fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), suffix: suffix}
	return &driver{installer: installer{release: r, dir: t.TempDir()}}, downloads
}

func TestAReleaseIsDownloadedOnce(t *testing.T) {
	d, downloads := publish(t, "1.15.1")
	var shown []float64
	ctx := vm.WithProgress(t.Context(), func(step vm.Step) { shown = append(shown, step.Fraction) })
	for range 2 {
		program, err := d.installer.install(ctx)
		check(t, err)
		_, err = findJailer(program)
		check(t, err)
	}
	if n := downloads.Load(); n != 1 {
		t.Errorf("%d downloads", n)
	}
	if len(shown) < 2 || shown[0] == 1 || shown[len(shown)-1] != 1 {
		t.Errorf("the progress was %v", shown)
	}
}

func TestABadDownloadInstallsNothing(t *testing.T) {
	for want, spoil := range map[string]func(*release){
		"SHA-256":     func(r *release) { r.sha256 = pinned.sha256 },
		"404":         func(r *release) { r.url += ".gone" },
		"cannot find": func(r *release) { r.suffix = "-another" },
	} {
		d, _ := publish(t, "1.15.1")
		spoil(&d.installer.release)
		_, err := d.installer.install(t.Context())
		if left, _ := os.ReadDir(d.installer.dir); err == nil || !strings.Contains(problem.Text(err), want) || len(left) > 0 {
			t.Errorf("got %v and files %v, want %q", err, left, want)
		}
	}
}

func TestProbeDownloadsOnlyIfKVMWorks(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	d, downloads := publish(t, "1.15.1")
	_, err := d.Probe(t.Context())
	if kvm := vmm.CheckKVM() == nil; (err == nil) != kvm || (downloads.Load() == 1) != kvm {
		t.Errorf("KVM works: %v, downloads: %d, error: %v", kvm, downloads.Load(), err)
	}
}

func TestFlawedVersionsAreRefused(t *testing.T) {
	for version, flaw := range map[string]string{
		"1.13.2": "free memory", "1.16.0": "vsock", "1.16.1": "vsock", "unknown": "does not tell",
		"1.14.0": "", "1.15.1": "", "1.16.2": "", "1.17.0-dev": "", "2.0.0": "",
	} {
		d, _ := publish(t, version)
		program, err := d.installer.install(t.Context())
		check(t, err)
		_, err = inspect(t.Context(), program)
		if (err == nil) != (flaw == "") || err != nil && !strings.Contains(problem.Text(err), flaw) {
			t.Errorf("%s: got %v, want %q", version, err, flaw)
		}
	}
}
