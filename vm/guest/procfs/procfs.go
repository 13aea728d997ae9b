// Package procfs reads Linux's table of processes, in a guest or on its host. Processes
// come and go meanwhile, so whatever cannot be read counts as ended. It holds no state.
package procfs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
)

// Processes lists all that the caller can see.
func Processes() []int { return numbersIn("/proc") }

// Threads lists those of a process.
func Threads(pid int) []int { return numbersIn(fmt.Sprintf("/proc/%d/task", pid)) }

// Descriptors lists those that a process has open. Unlike /proc/PID/fd, its source
// can be read by the owner of the process's user namespace.
func Descriptors(pid int) []int { return numbersIn(fmt.Sprintf("/proc/%d/fdinfo", pid)) }

// ChildrenByParent lists all processes under the ids of their parents.
func ChildrenByParent() map[int][]int {
	children := map[int][]int{}
	for _, pid := range Processes() {
		_, parent := readStat(pid)
		children[parent] = append(children[parent], pid)
	}
	return children
}

// State is a thread's letter as ps shows it, or 0 if it has ended.
func State(thread int) rune {
	state, _ := readStat(thread)
	return state
}

// Runs reports whether a thread is neither stopped nor ended.
func Runs(thread int) bool {
	state := State(thread)
	return state == 'R' || state == 'S' || state == 'D'
}

func readStat(thread int) (state rune, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
	// The second field is the process's own choice of name, in parentheses.
	_, _ = fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d", &state, &parent)
	return state, parent
}

func numbersIn(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir) // as many as can be read
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
