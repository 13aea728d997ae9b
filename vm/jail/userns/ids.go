//go:build linux

package userns

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"

	"cohort/vm/problem"
)

const (
	// Count is how many users and groups a whole system has, up to nobody.
	Count = 65536
	// spare is the first of root's ids for sandboxes. No distribution gives these
	// out, and the VMMs' users end just below.
	spare = 0x7100_0000
)

// IDs says who a namespace's users are on the host: Count of them from First on
// stand for as many from UID and GID on.
type IDs struct {
	First int `json:"first"`
	Count int `json:"count"`
	UID   int `json:"uid"`
	GID   int `json:"gid"`
}

// One returns a namespace's only user. On the host that is the caller, unless the
// caller is root.
func One(id int) IDs {
	if os.Geteuid() == 0 {
		return IDs{First: id, Count: 1, UID: spare + id, GID: spare + id}
	}
	return IDs{First: id, Count: 1, UID: os.Geteuid(), GID: os.Getegid()}
}

// CallerAsRoot returns a namespace's only user, which is its root. On the host that is the caller.
func CallerAsRoot() IDs { return IDs{Count: 1, UID: os.Geteuid(), GID: os.Getegid()} }

// System returns the users of a whole system. None of them is the caller on the
// host, or anyone else who owns a file there.
func System() (IDs, error) {
	if os.Geteuid() == 0 {
		return IDs{Count: Count, UID: spare, GID: spare}, nil
	}
	if _, err := exec.LookPath("newuidmap"); err != nil {
		return IDs{}, problem.New("newuidmap is not installed").Hint("Run: sudo apt-get install uidmap")
	}
	id := strconv.Itoa(os.Geteuid())
	name := id
	if u, err := user.LookupId(id); err == nil {
		name = u.Username
	}
	// A missing file gives no range.
	uids, _ := os.ReadFile("/etc/subuid")
	gids, _ := os.ReadFile("/etc/subgid")
	uid, freeUID := subordinate(string(uids), name, id)
	gid, freeGID := subordinate(string(gids), name, id)
	if uid == 0 || gid == 0 {
		free := max(freeUID, freeGID)
		return IDs{}, problem.New("%s has no %d ids in /etc/subuid and /etc/subgid", name, Count).
			Hint("Run: sudo usermod --add-subuids %d-%d --add-subgids %[1]d-%d %s", free, free+Count-1, name)
	}
	return IDs{Count: Count, UID: uid, GID: gid}, nil
}

// subordinate returns the start of the user's first range that is large enough,
// or 0, and the first id above everyone's ranges.
func subordinate(table, name, id string) (start, free int) {
	free = 100_000
	for line := range strings.Lines(table) {
		owner, numbers, _ := strings.Cut(line, ":")
		var first, count int
		if _, err := fmt.Sscanf(numbers, "%d:%d", &first, &count); err != nil {
			continue
		}
		if start == 0 && (owner == name || owner == id) && count >= Count {
			start = first
		}
		free = max(free, first+count)
	}
	return start, free
}

// isCaller reports whether the namespace has nobody but the caller, who may not
// shed groups there.
func (ids IDs) isCaller() bool { return ids.Count == 1 && ids.UID == os.Geteuid() }

// apply gives the namespace of a new process its users.
func (ids IDs) apply(pid int) error {
	if ids == CallerAsRoot() {
		return nil // It has had them since before its exec.
	}
	proc := "/proc/" + strconv.Itoa(pid)
	if ids.isCaller() {
		if err := os.WriteFile(proc+"/setgroups", []byte("deny"), 0); err != nil {
			return err
		}
	}
	for kind, outside := range map[string]int{"uid": ids.UID, "gid": ids.GID} {
		line := fmt.Sprint(ids.First, outside, ids.Count)
		if ids.isCaller() || os.Geteuid() == 0 {
			if err := os.WriteFile(proc+"/"+kind+"_map", []byte(line), 0); err != nil {
				return err
			}
			continue
		}
		out, err := exec.Command("new"+kind+"map", append([]string{strconv.Itoa(pid)}, strings.Fields(line)...)...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("new%smap: %w: %s", kind, err, bytes.TrimSpace(out))
		}
	}
	return nil
}
