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
	"cohort/vm/guest/reserve"
)

// MaxTasks is how many processes and threads a sandbox's programs may have.
const MaxTasks = 8192

// A controller enforces one limit.
type controller struct{ name, limit string }

var controllers = []controller{{"cpu", "CPU"}, {"memory", "memory"}, {"pids", "processes"}}

// A Group is one sandbox's cgroups: the folder for each controller that this
// user can have. Under version 2 they are all the same.
type Group struct{ reserve.Cgroups }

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
	g := Group{reserve.Cgroups{Folders: map[string]string{}}}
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
			g = Group{reserve.Cgroups{Folders: folders, Unified: true}}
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

// Ceiling is the memory of a whole sandbox whose programs have so much. The rest is
// for the later levels of package reserve, the guest and the runtime.
func Ceiling(memory int64) int64 { return memory + memory/16 + 4*reserve.MemoryStep }

// Create makes the group with its limits. If the programs are the host's processes, it
// also makes their levels. If they have a kernel of their own, that takes threads too.
func (g Group) Create(size vm.Resources, ownKernel bool) error {
	for _, folder := range g.Folders {
		if err := os.MkdirAll(filepath.Join(folder, reserve.GuestGroup), 0o755); err != nil {
			return err
		}
	}
	if top := g.Folders["memory"]; top != "" && g.Unified { // Killed needs the guest's own counts.
		if err := reserve.Write(top+"/cgroup.subtree_control", "+memory"); err != nil {
			return err
		}
	}
	tasks := int64(MaxTasks + 4*reserve.TaskStep)
	if ownKernel {
		tasks = 16 * reserve.MaxWatchedTasks
	}
	if err := errors.Join(g.limitCPU(size.CPUs), g.Limit(".", tasks, Ceiling(size.MemoryBytes))); err != nil || ownKernel {
		return err
	}
	if err := g.MakeLevels(reserve.Limits{Tasks: MaxTasks, Memory: size.MemoryBytes, MemoryStep: reserve.MemoryStep}); err != nil {
		return err
	}
	// Under version 1 the sandbox's root must open these itself. No path leads it or others there.
	for _, f := range g.Files() {
		if f.Joins() && !g.Unified {
			if err := os.Chmod(f.Path, 0o666); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g Group) limitCPU(cpus int) error {
	const period = 100_000 // microseconds, and the kernel's default
	folder := g.Folders["cpu"]
	if folder == "" {
		return nil
	} else if g.Unified {
		return reserve.Write(folder+"/cpu.max", fmt.Sprint(cpus*period, period))
	}
	// Version 1 refuses a quota above the parent's, which then binds instead.
	if err := reserve.Write(folder+"/cpu.cfs_quota_us", strconv.Itoa(cpus*period)); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// Add moves a sandbox's first process into the group.
func (g Group) Add(pid int) error {
	for _, folder := range g.Folders {
		if err := reserve.Write(filepath.Join(folder, reserve.GuestGroup, "cgroup.procs"), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Killed reports whether the OOM killer has taken the guest or its runtime, and whether the
// sandbox has been at its own ceiling. If it has not, it was the host that lacked memory.
func (g Group) Killed() (killed, atCeiling bool) {
	read := func(file, name string) int64 {
		text, _ := os.ReadFile(filepath.Join(g.Folders["memory"], file)) // One that is gone has counted nothing.
		return reserve.Number(string(text), name)
	}
	if g.Folders["memory"] == "" {
		return false, false
	} else if g.Unified {
		return read(reserve.GuestGroup+"/memory.events", "oom_kill") > 0, read("memory.events.local", "oom") > 0
	}
	return read(reserve.GuestGroup+"/memory.oom_control", "oom_kill") > 0, read("memory.max_usage_in_bytes", "") >= read("memory.limit_in_bytes", "")-1<<20
}

// Remove deletes a group whose processes have ended, whole or half made.
func (g Group) Remove() error {
	for _, folder := range g.Folders {
		for _, group := range slices.Backward(append([]string{".", reserve.GuestGroup}, reserve.Groups...)) {
			if err := remove(filepath.Join(folder, group)); err != nil {
				return err
			}
		}
	}
	return nil
}

func remove(folder string) error {
	err := unix.Rmdir(folder)
	// The last task leaves its cgroup a moment after it is seen to end.
	for start := time.Now(); errors.Is(err, unix.EBUSY) && time.Since(start) < 10*time.Second; err = unix.Rmdir(folder) {
		time.Sleep(time.Millisecond)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove", Path: folder, Err: err}
	}
	return nil
}
