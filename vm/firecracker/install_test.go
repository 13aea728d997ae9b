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
	"runtime"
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
	return newDriver(r, t.TempDir()), downloads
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
		"SHA-256":     func(r *release) { r.sha256 = pinned["amd64"].sha256 },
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

// upgraded has downloaded 1.15.1, as Cohort 0.1 did, and now pins 1.17.0.
func upgraded(t *testing.T) *driver {
	t.Setenv("PATH", t.TempDir())
	old, _ := publish(t, "1.15.1")
	_, err := old.installer.install(t.Context())
	check(t, err)
	d, _ := publish(t, "1.17.0")
	d.installer.dir = old.installer.dir
	return d
}

func TestAnUpgradeWithoutANetworkKeepsTheEarlierDownload(t *testing.T) {
	d := upgraded(t)
	url, warning := d.installer.release.url, ""
	d.installer.release.url += ".gone"
	ctx := vm.WithProgress(t.Context(), func(step vm.Step) { warning = step.Text })
	host, err := d.find(ctx)
	if err != nil || host.Version != (vmm.Version{1, 15, 1}) || !strings.Contains(warning, "404") {
		t.Errorf("got %v, %v and the warning %q", host.Version, err, warning)
	}
	d.installer.release.url = url
	if host, err := d.find(ctx); err != nil || host.Version != (vmm.Version{1, 17, 0}) {
		t.Errorf("with the network back: %v, %v", host.Version, err)
	}
}

func TestMemoryGoesToItsOwnReleaseUnlessTheGuestWouldCrash(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("shadow stacks are x86-64's")
	}
	d := upgraded(t)
	today, err := d.find(t.Context())
	check(t, err)
	plain := []cpuidEntry{{leaf: 0x7, ecx: 1 << 8}, {leaf: 0xd, ecx: 0x340}, {leaf: 0xd, subleaf: 1}}
	for _, c := range []struct {
		format  string
		offered []cpuidEntry
		err     error
		want    string
	}{
		{"Firecracker 1.15", plain, nil, "1.15.1"},
		{"Firecracker 1.15", []cpuidEntry{{leaf: 0x7, ecx: 1 << 7}}, nil, "1.17.0"},
		{"Firecracker 1.15", []cpuidEntry{{leaf: 0xd, subleaf: 1, ecx: 3 << 11}}, nil, "1.17.0"},
		{"Firecracker 1.15", nil, os.ErrPermission, "1.17.0"},
		{"Firecracker 1.15" + hiddenSuffix, []cpuidEntry{{leaf: 0x7, ecx: 1 << 7}}, nil, "1.15.1"},
		{"Firecracker 1.14", plain, nil, "1.17.0"},
	} {
		d.cpuid = func() ([]cpuidEntry, error) { return c.offered, c.err }
		host := d.HostFor(t.Context(), c.format, today)
		if host.Version.String() != c.want || (host.Format == c.format) != (c.want == "1.15.1") {
			t.Errorf("%+v: got %s as %q", c, host.Version, host.Format)
		}
	}
}
