package guest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Listening implements link.Guest. It leaves out the guest's own listeners.
func (s *Services) Listening() (ports []int) {
	const listenState = "0A"
	own := map[string]bool{}
	descriptors, _ := filepath.Glob("/proc/self/fd/*") // fails only for a bad pattern
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(descriptor); err == nil {
			own[target] = true
		}
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		data, _ := os.ReadFile(table) // A kernel may lack IPv6.
		for line := range strings.Lines(string(data)) {
			// The fields are: number, local address, remote address, state, and as the tenth the inode.
			if f := strings.Fields(line); len(f) >= 10 && f[3] == listenState && !own["socket:["+f[9]+"]"] {
				_, digits, _ := strings.Cut(f[1], ":")
				if port, err := strconv.ParseUint(digits, 16, 16); err == nil {
					ports = append(ports, int(port))
				}
			}
		}
	}
	return ports
}
