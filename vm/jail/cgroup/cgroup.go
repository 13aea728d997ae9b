//go:build linux

// Package cgroup limits a sandbox's CPU time, memory and processes, with either
// version of cgroups. Its only state is the folders that it makes in their file
// system, and it starts no goroutines.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/fault"
)

// MaxTasks is how many processes and threads a sandbox may have.
const MaxTasks = 8192

// A controller enforces one limit.
type controller struct{ name, limit string }

var controllers = []controller{{"cpu", "CPU"}, {"memory", "memory"}, {"pids", "processes"}}

// A Group is one sandbox's cgroups: the folder for each controller that this
// user can have. Under version 2 they are all the same.
type Group struct {
	Folders map[string]string `json:"folders"`
	Unified bool              `json:"unified"`
}

// Place finds where the group called name would go. It makes nothing, so that
// the caller can record the result first.
func Place(name string) Group {
	if fault.Weak("cgroup") {
		return Group{}
	}
	own, _ := os.ReadFile("/proc/self/cgroup") // without it, there is no place
	return place("/sys/fs/cgroup", string(own), name)
}

func place(mount, own, name string) Group {
	g := Group{Folders: map[string]string{}}
	var unified string
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		} else if fields[1] == "" {
			unified = filepath.Join(mount, fields[2])
		}
		for _, c := range controllers {
			parent := filepath.Join(mount, c.name, fields[2])
			if slices.Contains(strings.Split(fields[1], ","), c.name) && unix.Access(parent, unix.W_OK) == nil {
				g.Folders[c.name] = filepath.Join(parent, name)
			}
		}
	}
	if len(g.Folders) > 0 {
		return g
	}
	// A version 2 cgroup with processes in it hands no controller down, so the
	// group goes under the nearest ancestor that hands down the most.
	for parent := unified; strings.HasPrefix(parent, mount); parent = filepath.Dir(parent) {
		enabled, _ := os.ReadFile(filepath.Join(parent, "cgroup.subtree_control")) // else it has none
		folders := map[string]string{}
		for _, c := range controllers {
			if slices.Contains(strings.Fields(string(enabled)), c.name) {
				folders[c.name] = filepath.Join(parent, name)
			}
		}
		if len(folders) > len(g.Folders) && unix.Access(filepath.Join(parent, "cgroup.procs"), unix.W_OK) == nil {
			g = Group{Folders: folders, Unified: true}
		}
	}
	return g
}

// Unenforced names, for people, the limits that g cannot set.
func (g Group) Unenforced() (limits []string) {
	for _, c := range controllers {
		if g.Folders[c.name] == "" {
			limits = append(limits, c.limit)
		}
	}
	return limits
}

type setting struct {
	controller, file string
	value            any
	optional         bool // a kernel that does not count swap lacks the file
}

func (g Group) settings(size vm.Resources) []setting {
	const period = 100_000 // microseconds, and the kernel's default
	tasks := setting{"pids", "pids.max", MaxTasks, false}
	if g.Unified {
		return []setting{
			{"cpu", "cpu.max", fmt.Sprint(size.CPUs*period, period), false},
			{"memory", "memory.max", size.MemoryBytes, false},
			{"memory", "memory.swap.max", 0, true},
			tasks,
		}
	}
	return []setting{
		{"cpu", "cpu.cfs_quota_us", size.CPUs * period, false},
		{"memory", "memory.limit_in_bytes", size.MemoryBytes, false},
		{"memory", "memory.memsw.limit_in_bytes", size.MemoryBytes, true},
		tasks,
	}
}

// Create makes the group with its limits.
func (g Group) Create(size vm.Resources) error {
	for _, s := range g.settings(size) {
		folder := g.Folders[s.controller]
		if folder == "" {
			continue
		}
		if err := os.Mkdir(folder, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		err := write(filepath.Join(folder, s.file), fmt.Sprint(s.value))
		// Version 1 refuses a quota above the parent's, which then binds instead.
		tighter := s.file == "cpu.cfs_quota_us" && errors.Is(err, unix.EINVAL)
		if absent := s.optional && errors.Is(err, fs.ErrNotExist); err != nil && !absent && !tighter {
			return err
		}
	}
	return nil
}

func write(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// Add moves a process into the group.
func (g Group) Add(pid int) error {
	for _, folder := range g.Folders {
		if err := write(filepath.Join(folder, "cgroup.procs"), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes a group whose processes have ended, whole or half made.
func (g Group) Remove() error {
	for _, folder := range g.Folders {
		err := unix.Rmdir(folder)
		// The last task leaves its cgroup a moment after it is seen to end.
		for start := time.Now(); errors.Is(err, unix.EBUSY) && time.Since(start) < 10*time.Second; err = unix.Rmdir(folder) {
			time.Sleep(time.Millisecond)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return &fs.PathError{Op: "remove", Path: folder, Err: err}
		}
	}
	return nil
}
