//go:build linux

package confine

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"cohort/vm/problem"
)

// The versions of Landlock that added what this package uses.
const (
	abiRefer    = 2
	abiTruncate = 3
	abiScopes   = 6
)

const (
	mayRead  = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	mayRun   = mayRead | unix.LANDLOCK_ACCESS_FS_EXECUTE
	mayWrite = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
)

// libraries is what any dynamically linked program needs. It is not all of
// /usr, under which some systems keep homes.
var libraries = []string{
	"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64",
	"/etc/ld.so.cache", "/nix/store", "/gnu/store",
}

func landlockABI() (int, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, problem.New("cannot confine the VMM: this kernel offers no Landlock (%w)", errno).
			Hint("Use Linux 5.13 or later, with landlock in its lsm= boot parameter")
	}
	return int(abi), nil
}

// ruleset denies every right in handled, except where a rule allows it.
type ruleset struct {
	fd      int
	handled uint64
}

func emptyRuleset(abi int) (ruleset, error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER - 1} // all of version 1
	if abi >= abiRefer {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_REFER
	}
	if abi >= abiTruncate {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return ruleset{}, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	return ruleset{fd: int(fd), handled: attr.Handled_access_fs}, nil
}

func newRuleset(c Command, abi int) (ruleset, error) {
	r, err := emptyRuleset(abi)
	if err != nil {
		return r, err
	}
	err = errors.Join(
		r.allow(mayRun, libraries...),
		r.allow(mayRun, shell, c.Args[0]),
		r.allow(mayRead, c.Dir),
		r.allow(mayRead, c.Read...),
		r.allow(mayWrite, os.DevNull),
		r.allow(mayWrite, c.Write...),
	)
	if c.KVM {
		err = errors.Join(err, r.allow(mayWrite, KVMDevice))
	}
	if c.Bind {
		err = errors.Join(err, r.allow(unix.LANDLOCK_ACCESS_FS_MAKE_SOCK, c.Dir))
	}
	if err != nil {
		r.close()
	}
	return r, err
}

func (r ruleset) allow(access uint64, paths ...string) error {
	for _, path := range paths {
		if err := r.addRule(access, path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return &os.PathError{Op: "landlock_add_rule", Path: path, Err: err}
		}
	}
	return nil
}

func (r ruleset) addRule(access uint64, path string) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &^= unix.LANDLOCK_ACCESS_FS_READ_DIR
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access & r.handled, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// enforce binds the calling thread alone.
func (r ruleset) enforce() error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}

func (r ruleset) close() { unix.Close(r.fd) }
