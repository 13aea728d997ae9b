package boot

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/reserve"
	"cohort/vm/guest/upper"
)

// Places in the initramfs, which the real root then covers.
const (
	privateDir = "/private"
	layersDir  = "/layers"
	rootDir    = "/newroot"
	// pinDir is a second view of the root. The kernel neither removes nor renames a
	// folder that is a mount point in any view, so `rm -rf /workspace` only empties it.
	pinDir = "/pin"
)

// The folders of the private disk. Later releases must find them as they are.
const (
	upperDir     = privateDir + "/upper"
	workDir      = privateDir + "/work"
	workspaceDir = upperDir + workspace
	// oldWorkspaceDir is where release 0.1 has the workspace.
	oldWorkspaceDir = privateDir + "/workspace"
	// containersDir is where podman keeps its overlays, which cannot be written on the root's.
	containersDir = privateDir + "/containers"
	// tmpDir holds one folder for each boot's /tmp. On disk, a large download
	// there does not use up the machine's memory.
	tmpDir  = privateDir + "/tmp"
	lostDir = privateDir + "/lost+found"
)

type disk struct {
	path     string
	readOnly bool
	volume   bool
	// blocks is how many would fit on the device, if its ext4 has fewer; else 0.
	blocks uint64
}

// findDisks returns the writable disk, and the others in device order.
func findDisks() (private disk, layers, volumes []disk, err error) {
	paths, _ := filepath.Glob("/dev/vd*[a-z]") // the pattern is valid
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	var writable []disk
	for _, path := range paths {
		d, err := inspect(path)
		switch {
		case err != nil:
			return disk{}, nil, nil, fmt.Errorf("cannot read the disk %s: %w", path, err)
		case d.volume:
			volumes = append(volumes, d)
		case d.readOnly:
			layers = append(layers, d)
		default:
			writable = append(writable, d)
		}
	}
	if len(writable) != 1 || len(layers) == 0 {
		return disk{}, nil, nil, fmt.Errorf("the machine has %d writable and %d read-only disks, and needs one and at least one", len(writable), len(layers))
	}
	return writable[0], layers, volumes, nil
}

func inspect(path string) (disk, error) {
	device, err := os.Open(path)
	if err != nil {
		return disk{}, err
	}
	defer device.Close()
	// What the kernel read while it booted may have come from another disk.
	if err := unix.IoctlSetInt(int(device.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return disk{}, err
	}
	readOnly, err := unix.IoctlGetUint32(int(device.Fd()), unix.BLKROGET)
	if err != nil {
		return disk{}, err
	}
	if readOnly != 0 {
		volume, err := isVolume(device)
		return disk{path: path, readOnly: true, volume: volume}, err
	}
	blocks, err := roomToGrow(device)
	return disk{path: path, blocks: blocks}, err
}

// roomToGrow reads ext4's superblock, and returns the value of disk.blocks.
func roomToGrow(device *os.File) (uint64, error) {
	const superblockAt, countLowAt, logSizeAt, countHighAt = 1024, 0x4, 0x18, 0x150
	superblock := make([]byte, 1024)
	if _, err := device.ReadAt(superblock, superblockAt); err != nil {
		return 0, err
	}
	field := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(superblock[at:])) }
	size, err := device.Seek(0, io.SeekEnd)
	if fit := uint64(size) >> (10 + field(logSizeAt)); err == nil && fit > field(countHighAt)<<32|field(countLowAt) {
		return fit, nil
	}
	return 0, err
}

// A root is the mounted file systems.
type root struct {
	// private is the top of the private disk, to which no path leads any more.
	private *os.File
	volumes []disk
	warning error
	// repay ends the boot's use of the disk's reserve.
	repay func()
}

// mountRoot lays the private disk over the layers and makes that the root.
func mountRoot(spare *reserve.Disk) (*root, error) {
	private, layers, volumes, err := findDisks()
	if err != nil {
		return nil, err
	}
	// A sparse disk's inode tables read as zeros without being written.
	mounts := []mount{{private.path, privateDir, "ext4", unix.MS_NOATIME, "commit=1,discard,noinit_itable,errors=remount-ro"}}
	var lower []string
	for i, layer := range layers {
		lower = append(lower, fmt.Sprintf("%s/%d", layersDir, i))
		mounts = append(mounts, mount{layer.path, lower[i], "ext4", unix.MS_RDONLY, ""})
	}
	if err := mountAll(mounts); err != nil {
		return nil, err
	}
	r := &root{volumes: volumes}
	if r.private, err = os.Open(privateDir); err != nil {
		return nil, err
	}
	// Room comes first, as the disk may be full.
	r.warning = r.grow(private.blocks)
	if r.repay, err = spare.Open(private.path, privateDir); err != nil {
		return nil, fmt.Errorf("cannot keep a reserve on the sandbox's disk: %w", err)
	}
	if spare.Full() {
		freeInodes()
	}
	if err := prepareWorkspace(); err != nil {
		return nil, fmt.Errorf("cannot prepare the sandbox's disk: %w", err)
	}
	// redirect_dir lets a folder of the image be renamed, which dpkg does.
	overlay := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,xino=auto", strings.Join(lower, ":"), upperDir, workDir)
	if err := mountAll([]mount{{"overlay", rootDir, "overlay", unix.MS_NOATIME, overlay}}); err != nil {
		return nil, err
	}
	tmp, err := prepareFolders()
	if err != nil {
		return nil, fmt.Errorf("cannot prepare the sandbox's disk: %w", err)
	}
	mounts = []mount{
		{rootDir, pinDir, "", unix.MS_BIND, ""},
		{pinDir + workspace, pinDir + workspace, "", unix.MS_BIND, ""},
		{tmp, rootDir + "/tmp", "", unix.MS_BIND, ""},
	}
	for _, dir := range []string{"/proc", "/sys", "/dev", "/run"} {
		mounts = append(mounts, mount{dir, rootDir + dir, "", unix.MS_MOVE, ""})
	}
	if err := mountAll(mounts); err != nil {
		return nil, err
	}
	if err := switchRoot(); err != nil {
		return nil, fmt.Errorf("cannot enter the root: %w", err)
	}
	return r, nil
}

// freeInodes deletes what prepareFolders makes again. On a disk that was filled before
// it had a reserve, those are the three or more that mounting an overlay needs for a moment.
func freeInodes() {
	_ = os.RemoveAll(tmpDir) // Mounting says if it was not enough.
	_ = unix.Rmdir(containersDir)
	_ = unix.Rmdir(lostDir)
}

// prepareFolders returns this boot's /tmp. Those of earlier boots are deleted
// meanwhile, as that can take long.
func prepareFolders() (tmp string, err error) {
	for _, dir := range []string{containersDir, tmpDir, lostDir} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
	}
	stale, err := os.ReadDir(tmpDir)
	if err != nil {
		return "", err
	}
	if tmp, err = os.MkdirTemp(tmpDir, ""); err != nil {
		return "", err
	}
	all, err := os.OpenRoot(tmpDir)
	if err != nil {
		return "", err
	}
	go func() {
		defer all.Close()
		for _, entry := range stale {
			_ = all.RemoveAll(entry.Name()) // the next boot tries again
		}
	}()
	return tmp, makeShared(tmp)
}

func prepareWorkspace() error {
	if err := errors.Join(os.MkdirAll(upperDir, 0o755), os.MkdirAll(workDir, 0o755)); err != nil {
		return err
	}
	if err := upper.MoveFolder(oldWorkspaceDir, workspaceDir); err != nil {
		return err
	}
	return errors.Join(upper.MakeOpaque(workspaceDir, upper.TrustedOpaque), os.Chown(workspaceDir, userID, userID))
}

// switchRoot moves the root for every thread. An initramfs allows no pivot_root.
func switchRoot() error {
	if err := os.Chdir(rootDir); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	// Container engines expect shared mounts, as systemd leaves them.
	return errors.Join(os.Chdir("/"), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

// mountContainers comes after the switch, where it is no reason not to boot.
func (r *root) mountContainers() error {
	source := fmt.Sprintf("/proc/self/fd/%d/%s", r.private.Fd(), filepath.Base(containersDir))
	return mountAll([]mount{{source, "/var/lib/containers", "", unix.MS_BIND, ""}})
}

// grow makes the private file system fill its device. The host only extends the
// file: it must not parse what the guest wrote.
func (r *root) grow(blocks uint64) error {
	const ext4ResizeFS = 0x40086610
	if blocks == 0 {
		return nil
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, r.private.Fd(), ext4ResizeFS, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return fmt.Errorf("cannot grow the disk: %w", errno)
	}
	return nil
}

// close leaves the private disk with nothing to recover.
func (r *root) close() error {
	if err := unix.Syncfs(int(r.private.Fd())); err != nil {
		return fmt.Errorf("cannot write the disk: %w", err)
	}
	// Either fails if something, such as a loop device, still has a file open for
	// writing. The data is safe all the same, and the journal does the rest.
	_ = unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	_ = unix.Mount("", fmt.Sprintf("/proc/self/fd/%d", r.private.Fd()), "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	return nil
}
