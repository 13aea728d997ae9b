//go:build linux

package guard

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// SharedMappings lists the inodes that the process first and its descendants can write through memory.
func SharedMappings(first int) (inodes []uint64) {
	for _, pid := range processesUnder(first) {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // One that has ended has none.
		for line := range strings.Lines(string(maps)) {
			if fields := strings.Fields(line); len(fields) > 4 && strings.HasSuffix(fields[1], "s") {
				if inode, err := strconv.ParseUint(fields[4], 10, 64); err == nil {
					inodes = append(inodes, inode)
				}
			}
		}
	}
	return inodes
}
