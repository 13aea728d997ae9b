package confine

import "golang.org/x/sys/unix"

// The ioctls that do what fallocate does.
const reserveSpace, reserveSpace64, zeroRange = 0x40305828, 0x4030582a, 0x40305839

// LimitAllocation makes a call that would take more than that many bytes of a disk at
// once fail as on a full one, for this thread and all that it starts. It takes
// CAP_SYS_ADMIN in the caller's user namespace. Later filters refuse other architectures.
func LimitAllocation(bytes int64) error {
	const mode, length = offsetArgs + 8, offsetArgs + 3*8
	jump := func(test uint16, value uint32, then, otherwise uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: then, Jf: otherwise}
	}
	pass, full := ret(unix.SECCOMP_RET_ALLOW), ret(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSPC))
	return installFilter([]unix.SockFilter{
		load(offsetCall), skipIfEqual(unix.SYS_IOCTL, 0, 6),
		load(offsetArgs + 8), skipIfEqual(reserveSpace, 3, 0), skipIfEqual(reserveSpace64, 2, 0), skipIfEqual(zeroRange, 1, 0),
		pass, ret(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOTTY)),

		skipIfEqual(unix.SYS_FALLOCATE, 0, 7),
		load(mode), jump(unix.BPF_JSET, unix.FALLOC_FL_PUNCH_HOLE, 5, 0),
		load(length + 4), jump(unix.BPF_JGT, uint32(bytes>>32), 4, 0), skipIfEqual(uint32(bytes>>32), 0, 2),
		load(length), jump(unix.BPF_JGT, uint32(bytes), 1, 0),
		pass, full,
	})
}
