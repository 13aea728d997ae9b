package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const (
	noDevices = unix.MS_NOSUID | unix.MS_NODEV
	dataOnly  = noDevices | unix.MS_NOEXEC
)

// kernelMounts hold nothing of any disk, so they are made at boot. Killing a program frees
// nothing of those that are in memory, so together they must leave some.
var kernelMounts = []mount{
	{"proc", "/proc", "proc", dataOnly, ""},
	{"sysfs", "/sys", "sysfs", dataOnly, ""},
	{"cgroup2", "/sys/fs/cgroup", "cgroup2", dataOnly, "nsdelegate"},
	{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755,size=4m,nr_inodes=4k"},
	{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
	{"tmpfs", "/dev/shm", "tmpfs", noDevices, "mode=1777"},
	{"mqueue", "/dev/mqueue", "mqueue", dataOnly, ""},
	{"tmpfs", "/run", "tmpfs", noDevices, "mode=755,size=10%"},
}

func mountAll(mounts []mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("cannot mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// addDevices makes what udev would.
func addDevices() error {
	const misc = 10
	// Opening such a node loads its driver.
	node := func(path string, minor uint32) error {
		if err := unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(misc, minor))); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("cannot make %s: %w", path, err)
		}
		return os.Chmod(path, 0o666)
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		os.MkdirAll("/dev/net", 0o755),
		node("/dev/net/tun", 200),
		node("/dev/fuse", 229),
		makeShared("/run/lock"),
	)
}

// makeShared makes a folder such as /tmp.
func makeShared(dir string) error {
	return errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, fs.ModeSticky|0o777))
}
