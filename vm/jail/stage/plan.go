//go:build linux

// Package stage is the helper that mounts a machine's root, and turns into its runtime or its guest.
//
// Go starts packages in the order of their imports, and the helper takes over at this one. So
// each heavy import here would slow every start. It holds no state and starts no goroutines.
package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/confine"
	"cohort/vm/guest/reserve"
	"cohort/vm/guest/upper"
	"cohort/vm/jail/userns"
	"cohort/vm/problem"
)

// Dir is the folder that a Plan fills, and that only the machine sees.
const Dir = "/tmp"

// A Plan is how a helper turns into a machine. Paths start at Dir.
type Plan struct {
	Mounts []Mount
	Files  map[string]string // their content
	Links  map[string]string // their targets
	// Writable, if set, makes Dir the root, and puts the program under Landlock
	// and seccomp with these folders to write in. It starts with Capabilities.
	// Dir is then on the disk and holds Workspace and Home. Otherwise it is empty.
	Writable     []string
	Capabilities []uintptr
	Args, Env    []string
}

func (p Plan) stageIsRoot() bool { return p.Writable != nil }

// The kinds of Mount that are not a file system's name.
const (
	Bind         = "bind"
	BindReadOnly = "bind read-only"
	// Overlay lays the disk and its layers over the Source, with a Workspace that cannot be removed.
	// The plan must mount something on its /tmp.
	Overlay = "overlay"
)

// A Mount puts a file system at Target, which it creates.
type Mount struct {
	Kind string
	// Source is a path on the host, or a folder of the disk.
	Source, Target, Options string
}

// Launch is the order for a machine's helper.
type Launch struct {
	Plan
	Disk  string
	Lower []string // the layers between the Source of an Overlay and the disk, the top one first
	Link  bool     // the link's socket is userns.ExtraFD
	// CgroupFiles are for the guest, if it gets the Link.
	CgroupFiles []reserve.File
	// LargestAllocation is 0 for no limit.
	LargestAllocation int64
}

// Task turns a helper into a machine.
var Task = userns.Define("sandbox", func(h userns.Helper, l Launch) error {
	if err := l.openSources(); err != nil {
		return err
	}
	cgroups, err := l.openCgroups()
	if err != nil {
		return err
	}
	if err := h.SwitchUser(); err != nil {
		return err
	}
	handover, err := l.packCgroups(cgroups)
	if err != nil {
		return err
	}
	if err := l.prepareDisk(); err != nil {
		return fmt.Errorf("cannot prepare the disk: %w", err)
	}
	if err := l.build(); err != nil {
		return err
	}
	// The daemon may have inherited descriptors from whatever started it.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range", err)
	}
	if l.Link {
		if err := errors.Join(unix.Dup3(userns.ExtraFD, 3, 0), unix.Dup3(handover, reserve.HandoverFD, 0)); err != nil {
			return fmt.Errorf("cannot hand over the link: %w", err)
		}
	}
	if err := l.restrict(); err != nil {
		return err
	}
	return fmt.Errorf("cannot run %s: %w", l.Args[0], unix.Exec(l.Args[0], l.Args, l.Env))
})

// pinPath returns a path to the same file that needs no right to search the folders above it.
func pinPath(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fmt.Sprintf("/proc/self/fd/%d", fd), nil
}

func (l *Launch) openSources() (err error) {
	if l.Disk, err = pinPath(l.Disk); err != nil {
		return err
	}
	for i, layer := range l.Lower {
		if l.Lower[i], err = pinPath(layer); err != nil {
			return err
		}
	}
	for i, m := range l.Mounts {
		if filepath.IsAbs(m.Source) {
			if l.Mounts[i].Source, err = pinPath(m.Source); err != nil {
				return err
			}
		} else if m.Source != "" {
			l.Mounts[i].Source = filepath.Join(l.Disk, m.Source)
		}
	}
	return nil
}

func (l *Launch) build() error {
	err := errors.Join(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""), // of this PID namespace
		l.mountStage(),
	)
	if err != nil {
		return problem.New("cannot mount in a user namespace: %w", err).Hint(userns.Advice)
	}
	stage, err := os.OpenRoot(Dir)
	if err != nil {
		return err
	}
	defer stage.Close()
	for _, m := range l.Mounts {
		if err := l.mount(stage, m); err != nil {
			return fmt.Errorf("cannot mount %s (%s): %w", m.Target, m.Kind, err)
		}
	}
	for name, content := range l.Files {
		if err := create(stage, name, func(name string) error { return stage.WriteFile(name, []byte(content), 0o644) }); err != nil {
			return err
		}
	}
	for name, target := range l.Links {
		if err := create(stage, name, func(name string) error { return stage.Symlink(target, name) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *Launch) mountStage() error {
	if l.stageIsRoot() {
		return unix.Mount(filepath.Join(l.Disk, UpperDir), Dir, "", unix.MS_BIND, "")
	}
	return unix.Mount("tmpfs", Dir, "tmpfs", unix.MS_NOSUID, "mode=755,size=64m")
}

// create makes a file with the folders above it. Those may be the guest's, but no
// symlink of the guest's leads off the stage.
func create(stage *os.Root, name string, makeAt func(name string) error) error {
	name = filepath.Join(".", name)
	if err := stage.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return makeAt(name)
}

func (l *Launch) mount(stage *os.Root, m Mount) error {
	target := filepath.Join(Dir, m.Target)
	err := create(stage, m.Target, func(name string) error {
		if info, err := os.Stat(m.Source); err == nil && !info.IsDir() {
			return stage.WriteFile(name, nil, 0o644)
		}
		return stage.MkdirAll(name, 0o755)
	})
	if err != nil {
		return err
	}
	switch m.Kind {
	case Bind, BindReadOnly:
		if err := unix.Mount(m.Source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil || m.Kind == Bind {
			return err
		}
		return unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE,
			&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV})
	case Overlay:
		lower := strings.Join(append(l.Lower, m.Source), ":")
		options := fmt.Sprintf("userxattr,lowerdir=%s,upperdir=%s/%s,workdir=%[2]s/%[4]s,%s", lower, l.Disk, UpperDir, workDir, m.Options)
		if err := unix.Mount(m.Kind, target, m.Kind, 0, strings.TrimSuffix(options, ",")); err != nil {
			return err
		}
		return PinWorkspace(target)
	case "sysfs": // Where the host's is read-only, the kernel refuses any other.
		return unix.Mount(m.Kind, target, m.Kind, unix.MS_NOSUID|unix.MS_RDONLY, m.Options)
	default:
		return unix.Mount(m.Kind, target, m.Kind, unix.MS_NOSUID, m.Options)
	}
}

// PinWorkspace keeps `rm -rf /workspace` from taking the folder in which programs
// start, and which the guest watches. The kernel neither removes nor renames a folder
// that is a mount point in any view of it. This view ends up under the sandbox's /tmp.
func PinWorkspace(root string) error {
	view := filepath.Join(root, "tmp")
	if err := upper.MakeFolder(view); err != nil {
		return err
	}
	if err := unix.Mount(root, view, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount(view+Workspace, view+Workspace, "", unix.MS_BIND, "")
}

// restrict leaves the calling thread, which is about to exec, with no more than the plan gives.
func (l *Launch) restrict() error {
	if l.LargestAllocation > 0 {
		if err := confine.LimitAllocation(l.LargestAllocation); err != nil {
			return err
		}
	}
	if l.stageIsRoot() {
		// The old root ends up on top of the new one, and is then let go.
		if err := errors.Join(os.Chdir(Dir), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil {
			return fmt.Errorf("cannot enter the root: %w", err)
		}
		if err := confine.Workload(l.Writable); err != nil {
			return err
		}
	}
	// Of its ambient capabilities, a thread keeps those that stay inheritable.
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	for _, capability := range l.Capabilities {
		sets[capability/32].Inheritable |= 1 << (capability % 32)
	}
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}
