//go:build linux

package hostfs

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// sparseDisk returns a file of the size with no data, and a name beside it.
func sparseDisk(t testing.TB, size int64) (disk *os.File, clone string) {
	dir := t.TempDir()
	disk, err := os.Create(filepath.Join(dir, "disk"))
	if err == nil {
		t.Cleanup(func() { disk.Close() })
		err = disk.Truncate(size)
	}
	if err != nil {
		t.Fatal(err)
	}
	return disk, filepath.Join(dir, "clone")
}

func TestACloneAheadCatchesUp(t *testing.T) {
	const size = 2*pieceBytes + 5000
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	disk, clone := sparseDisk(t, size)
	stir := func() (err error) {
		for range 100 {
			at := random.Int64N(size)
			data := make([]byte, min(1+random.Int64N(300_000), size-at))
			_, _ = source.Read(data) // It cannot fail.
			if random.IntN(2) == 0 {
				err = errors.Join(err, PunchHole(disk, at, int64(len(data))))
			} else if _, failure := disk.WriteAt(data, at); failure != nil {
				return failure
			}
		}
		return err
	}
	err := stir()
	catchUp, aheadErr := CloneAhead(t.Context(), disk.Name(), clone)
	if err := errors.Join(err, aheadErr, stir()); err != nil {
		t.Fatal(err)
	}
	err = catchUp(t.Context())
	want, wantErr := os.ReadFile(disk.Name())
	got, gotErr := os.ReadFile(clone)
	if err := errors.Join(err, wantErr, gotErr); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the clone differs (%v)", err)
	}
}

// BenchmarkRawDisk copies a disk that holds 2 GiB as for Firecracker, on the file system of TMPDIR.
// Its peer is one plain copy, which would all be in the pause.
func BenchmarkRawDisk(b *testing.B) {
	disk, clone := sparseDisk(b, 20<<30)
	block := bytes.Repeat([]byte("data"), 256<<10)
	var err error
	for at := int64(0); at < 2<<30 && err == nil; at += int64(len(block)) {
		_, err = disk.WriteAt(block, at)
	}
	err = errors.Join(err, disk.Sync())
	var ahead, pause, plain time.Duration
	timed := func(total *time.Duration, work func() error) {
		began := time.Now()
		if err := errors.Join(err, work()); err != nil {
			b.Fatal(err)
		}
		*total += time.Since(began)
	}
	for b.Loop() {
		var catchUp func(context.Context) error
		timed(&ahead, func() (err error) { catchUp, err = CloneAhead(b.Context(), disk.Name(), clone); return err })
		timed(&pause, func() error { return catchUp(b.Context()) })
		err = os.Remove(clone)
		timed(&plain, func() error { return CloneFile(b.Context(), disk.Name(), clone) })
		err = os.Remove(clone)
	}
	for unit, total := range map[string]time.Duration{"ahead-ms": ahead, "pause-ms": pause, "plain-ms": plain, "ns/op": 0} {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), unit)
	}
}
