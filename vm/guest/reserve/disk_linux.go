package reserve

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	maxDiskReserve = 64 << 20
	// spareFiles are empty, and hold an inode each.
	spareFiles = 256
	// A disk with less than this left is full.
	fewBytes, fewInodes = 1 << 20, 16
)

// A Disk keeps blocks and inodes of an ext4 from all programs. The blocks that ext4 keeps for
// root would not do: every write through an overlay is root's. The zero Disk keeps nothing.
type Disk struct {
	// Hold pauses the programs that would take a loan for themselves, or lets them go on.
	Hold func(bool)

	mu     sync.Mutex
	top    *os.File // the file system's; nil until Open
	kept   *os.File // sets how many blocks only the kernel may use, to finish writes with
	kernel uint64   // how many the kernel wants for that
	loans  int
}

// Open takes charge of the file system on device, which has just been mounted at dir. It lends
// the whole reserve until repay is called, so that a full disk boots. That includes the kernel's
// own blocks, which are all that is free on a disk that was filled before it had a reserve.
func (d *Disk) Open(device, dir string) (repay func(), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	setting := "/sys/fs/ext4/" + filepath.Base(device) + "/reserved_clusters"
	if d.kept, err = os.OpenFile(setting, os.O_WRONLY, 0); err != nil {
		return nil, err
	}
	if d.top, err = os.Open(dir); err != nil {
		return nil, err
	}
	d.kernel = min(d.stat().Blocks/50, 4096) // Its own rule, which it does not apply again to a disk that has grown.
	d.keep(0)
	if d.stat().Ffree < spareFiles/2 {
		d.freeInodes(spareFiles)
	}
	d.loans++
	return d.repay, nil
}

// spare is the path of a spare file. They are beside the root's layer, where no program sees them.
func (d *Disk) spare(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/reserve/%s", d.top.Fd(), name)
}

func (d *Disk) stat() (s unix.Statfs_t) {
	_ = unix.Fstatfs(int(d.top.Fd()), &s) // A disk that does not answer has no room.
	return s
}

func (d *Disk) keep(blocks uint64) {
	_, _ = d.kept.WriteAt([]byte(strconv.FormatUint(blocks, 10)), 0) // It is refused only if the disk has fewer.
}

// Full reports whether programs have run out of blocks or of inodes.
func (d *Disk) Full() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.top != nil && isFull(d.stat())
}

func isFull(s unix.Statfs_t) bool { return s.Bavail*uint64(s.Bsize) < fewBytes || s.Ffree < fewInodes }

// Lend makes room on a full disk until repay is called. What is written then stays
// written, so each loan is half of what is left, and the boot always finds some.
func (d *Disk) Lend() (repay func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.top == nil {
		return func() {}
	}
	s := d.stat()
	if !isFull(s) && d.loans == 0 {
		return func() {}
	}
	d.Hold(true)
	if s.Bavail*uint64(s.Bsize) < fewBytes {
		least := d.kernel / 2
		d.keep((max(s.Bfree, least) + least) / 2)
	}
	if left := len(d.spareNames()); s.Ffree < fewInodes && left > fewInodes {
		d.freeInodes(left / 2)
	}
	d.loans++
	return d.repay
}

func (d *Disk) repay() {
	d.mu.Lock()
	s := d.stat()
	if d.loans--; d.loans == 0 {
		d.keep(d.kernel + min(s.Blocks/16, maxDiskReserve/uint64(max(s.Bsize, 1))))
	}
	d.mu.Unlock()
	if s.Ffree < 4*spareFiles {
		d.refill() // before a program takes them
	} else {
		go d.refill()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.loans == 0 {
		d.Hold(false)
	}
}

// refill makes the spare files that are missing, as far as there is room.
func (d *Disk) refill() {
	d.mu.Lock()
	_ = os.Mkdir(d.spare(""), 0o700) // It exists, or there is no room for the files either.
	missing := spareFiles - len(d.spareNames())
	d.mu.Unlock()
	for ; missing > 0 && d.addSpare(); missing-- {
	}
}

func (d *Disk) addSpare() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.loans == 0 && unix.Mknod(d.spare(rand.Text()[:8]), unix.S_IFREG, 0) == nil
}

func (d *Disk) spareNames() (names []string) {
	entries, _ := os.ReadDir(d.spare("")) // as many as can be read
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (d *Disk) freeInodes(count int) {
	names := d.spareNames()
	for _, name := range names[:min(count, len(names))] {
		_ = os.Remove(d.spare(name)) // The write that needs it says so.
	}
}
