//go:build linux

package jail

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/jail/cgroup"
	"cohort/vm/jail/layers"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
	"cohort/vm/statedir"
)

// folder is the path of one machine's files. Only its owner may enter.
//
//	machine.json   its record
//	whole          made last: without it the machine is half made
//	tally.json     in a copy that release 0.1 made: what its disk held
//	image/         hard links to its image's files
//	disk/          what the guest has written, over the layers that its record names;
//	               package stage has its folders
//	disk.next/     a layer on its way to being disk/
//	run/           the latest run: run.json, the console, the guard's socket, the guest and the volumes
//	link/          the link's socket
type folder string

const socketName = "link"

func (f folder) path(name ...string) string {
	return filepath.Join(append([]string{string(f)}, name...)...)
}

func (f folder) id() vm.ID              { return vm.ID(filepath.Base(string(f))) }
func (f folder) recordFile() string     { return f.path("machine.json") }
func (f folder) createdMark() string    { return f.path("whole") }
func (f folder) image() string          { return f.path(statedir.ImageDir) }
func (f folder) disk() string           { return f.path("disk") }
func (f folder) nextDisk() string       { return f.path("disk.next") }
func (f folder) runDir() string         { return f.path("run") }
func (f folder) runRecord() string      { return f.path("run", "run.json") }
func (f folder) shared() string         { return f.path("run", "shared") }
func (f folder) link() hostfs.Untrusted { return hostfs.Untrusted(f.path("link")) }

// record is what a machine is made of.
type record struct {
	statedir.Versioned
	// IDs own the files on its disk.
	IDs userns.IDs `json:"ids"`
	// Layers lie under its disk.
	Layers []layers.ID `json:"layers,omitempty"`
	// Unfilled marks a copy that has not been started. Its layers are all of it.
	Unfilled bool `json:"unfilled,omitempty"`
}

// create makes the folder, with an empty disk, of a machine that must not exist yet.
func (f folder) create(ids userns.IDs) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(string(f), 0o700); err != nil {
		return err
	}
	return errors.Join(statedir.WriteRecord(f.recordFile(), record{Versioned: statedir.Current, IDs: ids}), untrusted.MakeFolder(f.disk()))
}

// commit turns a half-made machine into a whole one.
func (f folder) commit(durably bool) error {
	if !durably {
		return os.WriteFile(f.createdMark(), nil, 0o600)
	}
	if err := hostfs.Sync(f.recordFile(), f.image(), string(f)); err != nil {
		return err
	}
	return errors.Join(f.commit(false), hostfs.Sync(string(f), filepath.Dir(string(f))))
}

// read returns the record of a whole machine.
func (f folder) read() (r record, err error) {
	if !hostfs.Exists(f.createdMark()) {
		return r, statedir.NoMachine(string(f))
	}
	if err = statedir.ReadRecord(f.recordFile(), &r); err == nil && hostfs.Exists(f.nextDisk()) {
		return f.finishFill(r) // A crash has cut that short.
	}
	return r, err
}

// run is the record of one start. It is written before anything that it names can
// be left behind, and never synced, as none of that survives a power cut.
type run struct {
	statedir.Versioned
	First  hostproc.Process `json:"first"`
	Drain  hostproc.Process `json:"drain"`
	Cgroup cgroup.Group     `json:"cgroup"`
	// Answered means that the guest has come up.
	Answered bool `json:"answered"`
}

// end kills the run's processes, waits for them, and removes its cgroups.
func (r run) end() error {
	if err := r.First.Kill(); err != nil {
		return err
	}
	r.Drain.WaitFor(5 * time.Second) // for the last words
	return errors.Join(r.Drain.Kill(), r.Cgroup.Remove())
}

// halt ends the machine, if it runs.
func (f folder) halt() error {
	r, err := statedir.ReadRun[run](f.runRecord())
	if err != nil {
		return err
	}
	err = r.end()
	diskguard.AwaitEnd(f.runDir())
	return errors.Join(err, os.RemoveAll(f.shared()))
}
