package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

var allowedOnArch []uint32

var workloadCallsOnArch []uint32

var ownerCallsOnArch []uint32
