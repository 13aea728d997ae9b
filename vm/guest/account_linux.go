package guest

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// An account is a user as the sandbox's own files describe it now, so that chsh
// and usermod take effect in the next pane.
type account struct {
	name, home, shell string
	uid, gid          int
	groups            []uint32
}

// lookUpAccount makes do where an image has no such user, or no such files.
func lookUpAccount(uid int) account {
	a := account{name: strconv.Itoa(uid), home: "/", shell: "/bin/sh", uid: uid, gid: uid}
	for _, f := range readTable("/etc/passwd", 7) {
		if gid, err := strconv.Atoi(f[3]); err == nil && f[2] == strconv.Itoa(uid) {
			a.name, a.gid, a.home, a.shell = f[0], gid, cmp.Or(f[5], a.home), cmp.Or(f[6], a.shell)
			break
		}
	}
	a.groups = []uint32{uint32(a.gid)}
	for _, f := range readTable("/etc/group", 4) {
		if gid, err := strconv.ParseUint(f[2], 10, 32); err == nil && slices.Contains(strings.Split(f[3], ","), a.name) {
			a.groups = append(a.groups, uint32(gid))
		}
	}
	return a
}

// readTable returns the lines of a colon-separated file that have so many fields.
func readTable(path string, fields int) [][]string {
	data, _ := os.ReadFile(path) // a missing file has no lines
	var rows [][]string
	for line := range strings.Lines(string(data)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) == fields {
			rows = append(rows, row)
		}
	}
	return rows
}

// credential is nil where this process cannot change users.
func (a account) credential() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid), Groups: a.groups}
}

// owner returns the arguments for chown.
func (a account) owner() (uid, gid int) {
	if os.Geteuid() != 0 {
		return -1, -1
	}
	return a.uid, a.gid
}
