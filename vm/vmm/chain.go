package vmm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// A machine's disk is a chain of files: the raw DiskFile, and the overlays that a
// Chainer lays over it. The guest writes only the last. A copy seals them all, which
// makes them read-only, and takes hard links to them. So machines can be removed in any
// order, and a file goes with the last one that has it.
//
// Only the record says what the chain is. The host writes an overlay's first header,
// and never reads one.

// record is what a whole machine is made of.
type record struct {
	statedir.Versioned
	// DiskBytes is the least that its DiskFile can have, as a disk never shrinks.
	DiskBytes int64 `json:"disk_bytes,omitempty"`
	// Overlays lie over that, lowest first.
	Overlays []overlay `json:"overlays,omitempty"`
}

type overlay struct {
	Name string `json:"name"`
	// Bytes is the least that its file can have, and DiskBytes the size that the guest sees.
	Bytes     int64 `json:"bytes"`
	DiskBytes int64 `json:"disk_bytes"`
}

const overlayPrefix = DiskFile + "-"

// files names the chain, lowest first.
func (r record) files() []string {
	names := []string{DiskFile}
	for _, o := range r.Overlays {
		names = append(names, o.Name)
	}
	return names
}

func (r record) top() string { return r.files()[len(r.Overlays)] }

func (r record) diskBytes() int64 {
	if len(r.Overlays) == 0 {
		return r.DiskBytes
	}
	return r.Overlays[len(r.Overlays)-1].DiskBytes
}

// read returns the record of a whole machine, or says why f is none.
func (f folder) read() (r record, err error) {
	if err := statedir.ReadRecord(f.record(), &r); errors.Is(err, fs.ErrNotExist) {
		return r, statedir.NoMachine(string(f))
	} else if err != nil {
		return r, err
	}
	for i, o := range append([]overlay{{Name: DiskFile, Bytes: r.DiskBytes}}, r.Overlays...) {
		path := f.path(o.Name)
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return r, fmt.Errorf("%s is %w: it is missing", path, vm.ErrDamaged)
		case err != nil:
			return r, err
		case info.Size() < o.Bytes:
			return r, problem.New("%s is %w: it has %d of its %d bytes", path, vm.ErrDamaged, info.Size(), o.Bytes).
				Hint("To try what is left of it, fill it up with `truncate -s %d` on that file", o.Bytes)
		case i == 0:
			r.DiskBytes = info.Size()
		case isSealed(info): // Only then has its length surely reached the disk.
			r.Overlays[i-1].Bytes = info.Size()
		}
	}
	return r, nil
}

// write durably replaces the record, and so turns a half-made machine into a whole one.
func (f folder) write(r record) error {
	if r.Versioned = statedir.Current; len(r.Overlays) > 0 {
		r.Versioned = statedir.Layered
	}
	return statedir.ReplaceRecord(f.record(), r)
}

func isSealed(info fs.FileInfo) bool { return info.Mode()&0o200 == 0 }

func links(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

// seal makes files durable and read-only. No VMM can change a mode, so one that
// has let go of such a file cannot write it again.
func (f folder) seal(names ...string) error {
	for _, name := range names {
		path := f.path(name)
		if info, err := os.Stat(path); err == nil && isSealed(info) {
			continue
		}
		if err := hostfs.Sync(path); err != nil {
			return err
		}
		if err := errors.Join(os.Chown(path, os.Geteuid(), -1), os.Chmod(path, 0o444)); err != nil {
			return err
		}
	}
	return nil
}

// addOverlay gives the chain an empty last file, which changes nothing that the guest would read.
func (f folder) addOverlay(chainer Chainer, r record, diskBytes int64) (record, error) {
	name := overlayPrefix + string(vm.NewID()[:8])
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return r, err
	}
	defer file.Close()
	length, err := chainer.WriteOverlay(file, diskBytes)
	if err = errors.Join(err, file.Sync()); err != nil {
		return r, errors.Join(err, os.Remove(f.path(name)))
	}
	r.Overlays = append(slices.Clone(r.Overlays), overlay{name, length, diskBytes})
	return r, f.write(r)
}

// dropStrays deletes the overlays that the record does not name, and any draft of the record.
func (f folder) dropStrays(r record) {
	for _, path := range hostfs.Children(string(f)) {
		name := filepath.Base(path)
		if strings.HasPrefix(name, overlayPrefix) && !slices.Contains(r.files(), name) || strings.HasPrefix(name, ".") {
			f.jail().unlink(OverlayDir, name)
			os.Remove(path) // The next start tries again.
		}
	}
}

// readyDisk gives a machine that is about to start a last file of its own, for a disk
// of at least the size. It returns the size that the disk has, as a disk never shrinks.
func (s *starter) readyDisk(size int64) (int64, error) {
	f, r := s.folder, s.record
	f.dropStrays(r)
	size = max(size, r.diskBytes())
	top, err := os.Stat(f.path(r.top()))
	if err != nil {
		return 0, err
	}
	switch grows := size > r.diskBytes(); {
	case s.chains() && (isSealed(top) || links(top) > 1 || grows && len(r.Overlays) > 0):
		if err = f.seal(r.files()...); err == nil {
			s.record, err = f.addOverlay(s.driver.(Chainer), r, size)
		}
	case grows: // The guest grows its file system into it.
		s.record.DiskBytes = size
		err = errors.Join(os.Truncate(f.disk(), size), hostfs.Sync(f.disk()))
	}
	return size, err
}

// shareDisk gives dst the chain of a record, which no VMM is writing. It returns
// the space of the files that no other copy had.
func (f folder) shareDisk(r record, dst folder) (space int64, err error) {
	for _, name := range r.files() {
		if info, err := os.Stat(f.path(name)); err == nil && !isSealed(info) {
			space += spaceUsed(f.path(name))
		}
		if err := f.seal(name); err != nil {
			return 0, err
		}
		if err := os.Link(f.path(name), dst.path(name)); err != nil {
			return 0, err
		}
	}
	return space, nil
}

// Frees implements vm.Sharer. It counts the files that no other machine has.
func (b *Backend) Frees(_ context.Context, machines []vm.ID) ([]int64, error) {
	type file struct {
		space  int64
		owners []vm.ID
	}
	files := map[uint64]file{}
	for _, dir := range hostfs.Children(filepath.Join(b.options.Dir, "machines")) {
		f := folder(dir)
		for _, path := range append(hostfs.Children(dir), filepath.Join(f.memory(), StateFile), filepath.Join(f.memory(), RAMFile)) {
			var stat syscall.Stat_t
			if syscall.Stat(path, &stat) == nil {
				files[stat.Ino] = file{stat.Blocks * 512, append(files[stat.Ino].owners, vm.ID(filepath.Base(dir)))}
			}
		}
	}
	frees := make([]int64, len(machines))
	for _, f := range files {
		if i := slices.Index(machines, f.owners[0]); i >= 0 && len(f.owners) == 1 {
			frees[i] += f.space
		}
	}
	return frees, nil
}
