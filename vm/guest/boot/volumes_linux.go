package boot

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cohort/vm/link"
)

// volumesDir is where whole volumes are mounted for a moment.
const volumesDir = "/run/cohort-volumes"

// isVolume reads the label in ext4's superblock.
func isVolume(device *os.File) (bool, error) {
	const labelAt = 1024 + 0x78
	label := make([]byte, 16)
	_, err := device.ReadAt(label, labelAt)
	return string(bytes.TrimRight(label, "\x00")) == link.VolumeLabel, err
}

// mountVolumes puts each volume where it asks to be. It runs in the real root, so
// that a symlink on the way means what it does to programs.
func mountVolumes(disks []disk) error {
	var binds []mount
	var failures error
	defer os.Remove(volumesDir)
	for _, d := range disks {
		top := filepath.Join(volumesDir, filepath.Base(d.path))
		defer os.Remove(top)
		if err := mountAll([]mount{{d.path, top, "ext4", unix.MS_RDONLY | noDevices, ""}}); err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		defer func() { _ = unix.Unmount(top, unix.MNT_DETACH) }() // else it merely stays in sight
		at, err := os.ReadFile(filepath.Join(top, link.VolumePath))
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		binds = append(binds, mount{filepath.Join(top, link.VolumeFiles), string(at), "", unix.MS_BIND, ""})
	}
	// One inside another comes after it.
	slices.SortFunc(binds, func(a, b mount) int { return strings.Compare(a.target, b.target) })
	for _, bind := range binds {
		err := makeMountPoint(bind.target)
		if err == nil {
			err = unix.Mount(bind.source, bind.target, "", bind.flags, "")
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot mount %s: %w", bind.target, err))
		}
	}
	return failures
}

// makeMountPoint gives each folder that it makes to the owner of the one above, so
// that a volume deep in a user's home leaves the rest of it writable.
func makeMountPoint(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeMountPoint(filepath.Dir(dir)); err != nil {
		return err
	}
	var parent syscall.Stat_t
	if err := errors.Join(syscall.Stat(filepath.Dir(dir), &parent), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	return os.Chown(dir, int(parent.Uid), int(parent.Gid))
}
