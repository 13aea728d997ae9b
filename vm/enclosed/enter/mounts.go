//go:build linux

package enter

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/fault"
	"cohort/vm/guest/upper"
	"cohort/vm/jail/stage"
	"cohort/vm/problem"
)

// A root is the sandbox's. The guest has filled it, and nothing of the guest's runs yet.
type root struct {
	*os.Root
	path, empty string
}

func (o Order) mountAll() error {
	// gVisor gives the mounts that come with a new user namespace to the old one, so they are copied once more.
	if err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")); err != nil {
		return problem.New("the pod's kernel gives the sandbox no mounts of its own: %w", err).
			Hint("It needs a gVisor of July 2024 or later, or Kata without seccomp in its guest")
	}
	if err := unix.Mount(o.Root, o.Root, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("cannot mount the root: %w", err)
	}
	open, err := os.OpenRoot(o.Root)
	if err != nil {
		return err
	}
	defer open.Close()
	r := root{open, o.Root, o.Empty}
	if err := r.mount("proc", "/proc", unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return problem.New("%w", err).Hint("Linux refuses that where parts of the pod's /proc are hidden. " +
			"A pod on Kata must start as root with the capabilities SYS_ADMIN, SETUID and SETGID, so that it can mount a whole one")
	}
	_ = r.mount("sysfs", "/sys", unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOEXEC, "") // Few programs miss it.
	// What is in memory counts against the limit, and killing a program frees none of it.
	inMemory := fmt.Sprint("size=", o.MemoryBytes/4)
	if err := errors.Join(upper.MakeFolder(o.Root+stage.Workspace), stage.PinWorkspace(o.Root)); err != nil {
		return fmt.Errorf("cannot prepare %s: %w", stage.Workspace, err)
	}
	if err := errors.Join(r.show(o.Tmp, "/tmp"), r.mount("tmpfs", "/run", unix.MS_NODEV, "mode=755,"+inMemory), r.mountDevices(inMemory), r.mountGuest(o.Guest)); err != nil {
		return err
	}
	show := r.showReadOnly
	if fault.Weak("read-only") {
		show = r.show
	}
	for _, volume := range o.Volumes {
		if err := show(volume.Dir, volume.At); err != nil {
			return err
		}
	}
	return nil
}

func (r root) mountDevices(inMemory string) error {
	if err := r.mount("tmpfs", "/dev", 0, "mode=755,size=1048576"); err != nil {
		return err
	}
	err := errors.Join(
		r.mount("devpts", "/dev/pts", unix.MS_NOEXEC, "newinstance,mode=620,ptmxmode=666"),
		r.mount("tmpfs", "/dev/shm", unix.MS_NODEV, "mode=1777,"+inMemory),
	)
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		err = errors.Join(err, os.WriteFile(r.path+device, nil, 0o644), bind(device, r.path+device, false))
	}
	for name, target := range map[string]string{"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		err = errors.Join(err, os.Symlink(target, filepath.Join(r.path, "dev", name)))
	}
	return err
}

// mountGuest keeps the mount point in memory, where the guest cannot have put anything in its place.
func (r root) mountGuest(program string) error {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return err
	}
	if err := r.mount("tmpfs", filepath.Dir(guestPath), unix.MS_NODEV, "mode=755,size=1048576"); err != nil {
		return err
	}
	const itsFolder = guestPath + ".folder"
	if err := errors.Join(r.showReadOnly(filepath.Dir(program), itsFolder), os.WriteFile(r.path+guestPath, nil, 0o644)); err != nil {
		return err
	}
	return errors.Join(bind(filepath.Join(r.path, itsFolder, filepath.Base(program)), r.path+guestPath, true),
		unix.Unmount(r.path+itsFolder, unix.MNT_DETACH), os.Remove(r.path+itsFolder))
}

// mountPoint makes a real folder, and returns a path to it that has no symlink. A
// symlink above it may stay, unless it leads out of the root.
func (r root) mountPoint(at string) (string, error) {
	dir, name := ".", filepath.Base(at)
	for part := range strings.SplitSeq(filepath.Dir(at), "/") {
		dir = filepath.Join(dir, part)
		if info, err := r.Stat(dir); err != nil || !info.IsDir() {
			if err := upper.MakeFolder(filepath.Join(r.path, dir)); err != nil {
				return "", err
			}
		}
	}
	path := filepath.Join(r.path, dir, name)
	if err := upper.MakeFolder(path); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func (r root) mount(kind, at string, flags uintptr, options string) error {
	target, err := r.mountPoint(at)
	if err == nil {
		err = unix.Mount(kind, target, kind, flags|unix.MS_NOSUID, options)
	}
	if err != nil {
		return fmt.Errorf("cannot mount %s: %w", at, err)
	}
	return nil
}

// show puts a folder of the pod's into the root.
func (r root) show(source, at string) error { return r.bindFolder(source, at, false) }

// showReadOnly uses an overlay with no upper layer on gVisor. In that of 2024, O_TRUNC empties a file before it finds that the mount is read-only.
func (r root) showReadOnly(source, at string) error {
	if r.empty == "" {
		return r.bindFolder(source, at, true)
	}
	if strings.ContainsAny(source+r.empty, `,:\`) {
		return fmt.Errorf("cannot mount %s: %q or %q has a character that an overlay cannot take", at, source, r.empty)
	}
	return r.mount("overlay", at, unix.MS_RDONLY|unix.MS_NODEV, "lowerdir="+source+":"+r.empty)
}

func (r root) bindFolder(source, at string, readOnly bool) error {
	target, err := r.mountPoint(at)
	if err != nil {
		return fmt.Errorf("cannot mount %s: %w", at, err)
	}
	return bind(source, target, readOnly)
}

func bind(source, target string, readOnly bool) error {
	var mounted unix.Statfs_t
	err := unix.Mount(source, target, "", unix.MS_BIND, "")
	if err == nil && readOnly {
		if err = unix.Statfs(target, &mounted); err == nil {
			locked := uintptr(mounted.Flags) & unix.MS_NOEXEC // Linux refuses to clear it.
			err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|locked, "")
		}
	}
	if err != nil {
		return &fs.PathError{Op: "bind", Path: source, Err: err}
	}
	return nil
}
