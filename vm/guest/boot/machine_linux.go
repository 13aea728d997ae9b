package boot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"cohort/vm/guest"
	"cohort/vm/guest/capture"
	"cohort/vm/guest/reserve"
	"cohort/vm/link"
)

// machine implements guest.System.
type machine struct {
	names *capture.Names
	// random stays open, so that nothing done to /dev keeps a fork from reseeding.
	random *os.File
	disk   reserve.Disk
	levels *reserve.Cgrouped
	root   *root // nil until the first Setup
	// broken is why Setup cannot work again: half a root cannot be mounted twice.
	broken error
}

func (m *machine) Setup(setup link.Setup) (guest.Prepared, error) {
	if m.broken != nil {
		return guest.Prepared{}, m.broken
	}
	now := unix.NsecToTimespec(setup.Time.UnixNano())
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return guest.Prepared{}, fmt.Errorf("cannot set the clock: %w", err)
	}
	if err := reseed(m.random, setup.Entropy); err != nil {
		return guest.Prepared{}, fmt.Errorf("cannot reseed the random pool: %w", err)
	}
	const etc = guest.Etc("")
	var prepared guest.Prepared
	if m.root == nil {
		if m.root, m.broken = mountRoot(&m.disk); m.broken != nil {
			return guest.Prepared{}, m.broken
		}
		defer m.root.repay()
		prepared.FreshBoot = true
		prepared.Warning = errors.Join(m.root.warning, m.root.mountContainers(), mountVolumes(m.root.volumes), standInForModprobe(),
			standInForRuntimes(etc), etc.KeepPath(), etc.KeepLocalBin(), etc.SetResolver(capture.Self.String()))
	}
	name := guest.Hostname(setup.Hostname)
	m.names.SetHostname(strings.ToLower(name))
	prepared.Trusts = len(setup.CA) > 0
	prepared.Warning = errors.Join(prepared.Warning, etc.Trust(setup.CA), unix.Sethostname([]byte(name)), etc.SetHostname(name))
	if _, err := os.Stat(dockerMark); err == nil && prepared.FreshBoot { // after the CA, as it reads the roots once
		prepared.Warning = errors.Join(prepared.Warning, StartDocker(func(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
			return m.levels.Start(path, argv, attr, false)
		}))
	}
	return prepared, nil
}

// reseed makes the kernel's next random bytes depend on entropy. Without it, the
// copies of one machine would all draw the same.
func reseed(random *os.File, entropy []byte) error {
	// struct rand_pool_info: the bits to credit, the length, the bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
}

func (m *machine) Shutdown() error {
	m.broken = errors.New("the sandbox is shutting down")
	guest.EndPrograms()
	if m.root == nil {
		return nil
	}
	return m.root.close()
}

func (m *machine) Halt() { halt() }
