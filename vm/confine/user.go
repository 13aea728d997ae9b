package confine

import (
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"syscall"
)

// User is the uid and gid that root's children run as. The zero User leaves
// them as the caller, and is for callers other than root.
type User int

const (
	nobody User = 65534
	// No distribution gives out ids from here on, to people or to containers.
	firstSpare User = 0x7000_0000
	spareUIDs       = 1 << 24
)

// UserFor returns the User for the program that name stands for. It is the same
// each time, and almost surely nobody else's.
func UserFor(name string) User {
	if os.Geteuid() != 0 {
		return 0
	}
	idMap, _ := os.ReadFile("/proc/self/uid_map") // absent without user namespaces
	if len(idMap) > 0 && !slices.Equal(strings.Fields(string(idMap)), []string{"0", "0", "4294967295"}) {
		return nobody // a container has few ids
	}
	return firstSpare + User(crc32.ChecksumIEEE([]byte(name))%spareUIDs)
}

// Give makes u the owner of the file at path.
func (u User) Give(path string) error {
	if u == 0 {
		return nil
	}
	return os.Lchown(path, int(u), int(u))
}

func (u User) credential(kvm bool) *syscall.Credential {
	if u == 0 {
		if os.Geteuid() != 0 {
			return nil
		}
		u = nobody // root's children never stay root
	}
	c := &syscall.Credential{Uid: uint32(u), Gid: uint32(u)}
	var device syscall.Stat_t
	if kvm && syscall.Stat(KVMDevice, &device) == nil && device.Gid != 0 {
		c.Groups = []uint32{device.Gid}
	}
	return c
}
