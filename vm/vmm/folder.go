package vmm

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cohort/vm/confine"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/statedir"
)

// folder is the path of one machine's files. No VMM can see into it, only into
// the jail at its bottom.
//
//	machine.json   written last: without it the machine is half made
//	image/         hard links to its kernel and layers
//	disk, disk-*   its private ext4, as a chain of files; see record
//	volumes/       hard links to the volumes of its latest boot
//	unused         there until its guest first runs
//	memory/        there only if the guest has not run since it was saved
//	memory.tmp/    memory on its way in or out
//	run/           the latest run: run.json, the console, the guard's socket and the jail
//	run/boot/      the initramfs and volumes of that run, which saved memory keeps too
type folder string

func (f folder) path(name ...string) string {
	return filepath.Join(append([]string{string(f)}, name...)...)
}

func (f folder) record() string     { return f.path("machine.json") }
func (f folder) image() string      { return f.path(statedir.ImageDir) }
func (f folder) disk() string       { return f.path(DiskFile) }
func (f folder) unusedMark() string { return f.path("unused") }
func (f folder) memory() string     { return f.path("memory") }
func (f folder) scratch() string    { return f.path("memory.tmp") }
func (f folder) runDir() string     { return f.path("run") }
func (f folder) runRecord() string  { return f.path("run", "run.json") }
func (f folder) bootFiles() string  { return f.path("run", "boot") }
func (f folder) volumes() string    { return f.path("volumes") }

func (f folder) jail() Jail {
	return Jail{Dir: f.path("run", "root"), User: confine.UserFor(filepath.Base(string(f)))}
}

// create makes the empty folder of a machine that must not exist yet.
func (f folder) create() error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	return os.Mkdir(string(f), 0o700)
}

// commit durably turns a half-made machine into a whole one.
func (f folder) commit(overlays []overlay) error {
	if err := hostfs.Sync(f.disk(), f.image(), string(f)); err != nil {
		return err
	}
	r := record{Overlays: slices.Clone(overlays)}
	disk, err := os.Stat(f.disk())
	for i := 0; i < len(overlays) && err == nil; i++ {
		var sealed fs.FileInfo
		if sealed, err = os.Stat(f.path(overlays[i].Name)); err == nil {
			r.Overlays[i].Bytes = sealed.Size()
		}
	}
	if err != nil {
		return err
	}
	r.DiskBytes = disk.Size()
	return errors.Join(f.write(r), hostfs.Sync(filepath.Dir(string(f))))
}

// run is the record of a VMM. It is written before the VMM's first instruction,
// and never synced, as no process survives what a sync guards against.
type run struct {
	statedir.Versioned
	VMM      hostproc.Process `json:"vmm"`
	Drain    hostproc.Process `json:"drain"`
	Hardware hardware         `json:"hardware"`
	// DiskOnly means that its memory must not be saved, as it could not be restored.
	DiskOnly bool `json:"disk_only,omitempty"`
	// Chains means that the VMM can be given overlays, and the others are as in Host.
	Chains      bool `json:"chains,omitempty"`
	SavesLive   bool `json:"saves_live,omitempty"`
	TracksPages bool `json:"tracks_pages,omitempty"`
	// Loaded means that the VMM is ready for its guest to run, or past that.
	Loaded bool `json:"loaded"`
}

// end kills the run's processes and waits for them.
func (r run) end() error {
	if err := r.VMM.Kill(); err != nil {
		return err
	}
	r.Drain.WaitFor(5 * time.Second) // for the VMM's last words
	return r.Drain.Kill()
}

// halt ends the machine's VMM, if any, and deletes what only a VMM needs.
func (f folder) halt() error {
	r, err := statedir.ReadRun[run](f.runRecord())
	if err != nil {
		return err
	}
	if err := r.end(); err != nil {
		return err
	}
	diskguard.AwaitEnd(f.runDir())
	return errors.Join(os.RemoveAll(f.jail().Dir), os.RemoveAll(f.bootFiles()), f.dropBaseline(), os.RemoveAll(f.scratch()))
}

// lock takes the lock that a machine's drain holds for as long as its VMM
// lives, so that not even a second daemon gives the disk to another VMM.
func (f folder) lock(ctx context.Context) (*os.File, error) {
	dir, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	// A child that another goroutine is starting may hold a stale copy for a moment.
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Second, errors.New("another VMM is using it"))
	defer cancel()
	if err := hostfs.AwaitLock(ctx, dir); err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// markUsed durably forgets all that stops being true once the guest runs, so that
// old memory never meets a newer disk.
func (f folder) markUsed() error {
	if !hostfs.Exists(f.memory()) && !hostfs.Exists(f.unusedMark()) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(f.unusedMark()), os.RemoveAll(f.scratch())); err != nil {
		return err
	}
	if err := os.Rename(f.memory(), f.scratch()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := hostfs.Sync(string(f)); err != nil {
		return err
	}
	fault.Point("vmm.start.invalidated")
	return os.RemoveAll(f.scratch())
}
