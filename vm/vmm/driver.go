package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"cohort/vm"
	"cohort/vm/confine"
)

// A Driver knows one VMM. It keeps nothing about any machine, since the VMM that
// it is asked about may have been started by an earlier process.
type Driver interface {
	// Name is the back end's name.
	Name() string
	// Probe finds the VMM and what it can do here. It runs before every start.
	Probe(ctx context.Context) (Host, error)
	// Command says how to start the VMM. No guest may run before Resume.
	Command(spec Spec) (Command, error)
	// Load readies the new VMM to boot, or to continue from spec.Memory. It wraps
	// ErrRejected if, and only if, the VMM will never take that memory.
	Load(ctx context.Context, spec Spec) error
	// Resume sets the guest going, whatever an earlier call left half done. A
	// guest that is running is no error.
	Resume(ctx context.Context, jail Jail) error
	// Pause stops the guest and its writes to the disk.
	Pause(ctx context.Context, jail Jail) error
	// Save writes a paused guest into dir: StateFile, and RAMFile if its memory
	// is not part of that. The guest has memoryBytes. It need not sync them.
	// If RAMFile is there, it has what the last Save or Load had; see Host.TracksPages.
	Save(ctx context.Context, jail Jail, memoryBytes int64, dir string) error
	// Dial opens the stream under the link, and waits for the guest if it must.
	Dial(ctx context.Context, jail Jail) (io.ReadWriteCloser, error)
}

// A Chainer is a Driver whose disk can be a chain of files. It is told each file's
// format and place in the chain, and takes neither from the file.
type Chainer interface {
	// WriteOverlay fills an empty file, and returns its length.
	WriteOverlay(file *os.File, diskBytes int64) (int64, error)
	// Split has a paused guest write to a new overlay from now on.
	Split(ctx context.Context, jail Jail, split Split) error
	// SaveLive is Pause, Split and Save, with most of the memory written while the guest
	// still runs. It returns when the pause began. It is only for a Host that SavesLive.
	SaveLive(ctx context.Context, jail Jail, split Split, dir string) (time.Time, error)
	// Merge returns once the data has been copied, while the guest runs.
	Merge(ctx context.Context, jail Jail, merge Merge) error
	// FinishMerge switches a paused guest to the file that a Merge down has filled.
	FinishMerge(ctx context.Context, jail Jail) error
	// Settle ends any merge, lets go of the files that are out of the chain, and names the rest.
	Settle(ctx context.Context, jail Jail) ([]string, error)
}

// A Split lays Overlay over Top, the last file of a chain.
type Split struct{ Top, Overlay string }

// A Merge makes one file of Files[From:]. That is the first of them if it goes Down, and else the last.
type Merge struct {
	Files []string
	From  int
	Down  bool
}

// A DiskFullResumer is a Driver whose running guests need looking after.
type DiskFullResumer interface {
	// ResumeAfterDiskFull runs beside all other calls, until ctx ends.
	ResumeAfterDiskFull(ctx context.Context, jail Jail)
}

// An Upgrader is a Driver that keeps the VMMs that it used before.
type Upgrader interface {
	// HostFor returns the VMM that can continue memory of the Format, or else today.
	HostFor(ctx context.Context, format string, today Host) Host
}

// ErrRejected marks saved memory that a VMM has read and refused.
var ErrRejected = errors.New("the VMM refused it")

// Host is a VMM that works here.
type Host struct {
	Isolation vm.Isolation
	Program   string // its absolute path
	Version   Version
	// Format names the VMM and its virtual hardware. Saved memory is offered only
	// to the Format that wrote it.
	Format string
	// KernelArgs is the guest's command line, without what is measured at each boot.
	KernelArgs string
	// SavesLive means that it tracks a running guest's writes well enough for Chainer.SaveLive.
	SavesLive bool
	// TracksPages means that a Save can write only the pages that have changed since the last.
	TracksPages bool
	// WhyEmulated is what the VMM said, if the host has a hypervisor and that has failed.
	WhyEmulated string
}

// Version is a VMM's major, minor and patch number.
type Version [3]int

// Before reports whether v is older than the release major.minor.
func (v Version) Before(major, minor int) bool {
	return v[0] < major || v[0] == major && v[1] < minor
}

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }

// The files in a Jail, and in a folder of saved memory.
const (
	KernelFile = "kernel"
	InitrdFile = "initrd"
	DiskFile   = "disk"
	StateFile  = "state"
	RAMFile    = "ram"
)

// KernelArgs is the part of the guest's command line that every VMM shares. A
// panic reboots, and a reboot ends the VMM. After an oops the guest would only hang.
const KernelArgs = "console=ttyS0 quiet oops=panic panic=-1 pci=off"

// Spec is one run of one machine.
type Spec struct {
	Host
	Size   vm.Resources
	Jail   Jail
	Disk   []string // the chain of the guest's own disk, lowest first; see InJail
	Layers []string // the read-only disks in Jail: the image's, top first, and then the volumes
	// Memory is the folder of saved memory to continue from, or "" for a boot.
	// Its files are in Jail too.
	Memory string
	// Console returns what the VMM has printed. If the VMM is ending, it waits
	// for its last words.
	Console func() string
}

// Command is how to start a VMM. The back end fills in Dir, Output, Files and
// User, and lets it write those files of Spec.Disk that are not read-only.
type Command struct {
	confine.Command
	// Listen names sockets to make in the Jail. The VMM gets them, listening, as
	// its descriptors from 3 on.
	Listen []string
}
