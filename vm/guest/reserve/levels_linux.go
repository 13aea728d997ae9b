package reserve

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// The cgroups under a sandbox's own. Only those without children hold processes.
const (
	// GuestGroup is for the guest, where it cannot stay in the sandbox's own.
	GuestGroup = "guest"
	// ProgramsGroup holds all levels.
	ProgramsGroup = "programs"
	middleGroup   = ProgramsGroup + "/more"
)

// A level's programs are in the cgroup member, and its limits are on the cgroup limited.
type level struct{ limited, member string }

var levels = []level{
	{middleGroup + "/main", middleGroup + "/main"},
	{middleGroup, middleGroup + "/spare"},
	{ProgramsGroup, ProgramsGroup + "/own"},
}

// Groups lists the cgroups of the levels, parents first.
var Groups = []string{ProgramsGroup, middleGroup, levels[0].member, levels[1].member, levels[2].member}

// How much more each level has than the one before it.
const (
	TaskStep   = 128
	MemoryStep = 24 << 20
)

// Cgroups says where a sandbox's own cgroup is.
type Cgroups struct {
	// Folders has one for each of "cpu", "memory" and "pids" that is to be had.
	// Under version 2 they are all the same.
	Folders map[string]string `json:"folders"`
	Unified bool              `json:"unified"`
}

// Limits is what the first level has, and how much more memory each later one.
type Limits struct{ Tasks, Memory, MemoryStep int64 }

// MakeLevels makes the Groups.
func (c Cgroups) MakeLevels(first Limits) error {
	mode := fs.FileMode(0o755) // Runtimes such as Java's read their limits there.
	if !c.Unified {
		mode = 0o700 // Some files in it are for all to write.
	}
	for controller, top := range c.Folders {
		for _, group := range Groups {
			folder := filepath.Join(top, group)
			if c.Unified {
				if err := Write(filepath.Dir(folder)+"/cgroup.subtree_control", "+"+controller); err != nil {
					return err
				}
			}
			if err := os.Mkdir(folder, mode); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
	for i, l := range slices.Backward(levels) {
		if err := c.Limit(l.limited, first.Tasks+int64(i)*TaskStep, first.Memory+int64(i)*first.MemoryStep); err != nil {
			return err
		}
	}
	return nil
}

// Limit bounds the tasks and the memory of a group, or with "." of the whole sandbox.
func (c Cgroups) Limit(group string, tasks, memory int64) error {
	set := func(controller, file string, value int64) error {
		if c.Folders[controller] == "" {
			return nil
		}
		return Write(filepath.Join(c.Folders[controller], group, file), strconv.FormatInt(value, 10))
	}
	limit, swap, withSwap := "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", memory
	if c.Unified {
		limit, swap, withSwap = "memory.max", "memory.swap.max", 0
	}
	if err := errors.Join(set("pids", "pids.max", tasks), set("memory", limit, memory)); err != nil {
		return err
	}
	if err := set("memory", swap, withSwap); !errors.Is(err, fs.ErrNotExist) { // A kernel may not count swap.
		return err
	}
	return nil
}

// Write sets a file of the kernel's.
func Write(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// What a File is for.
const (
	useJoin       = "join" // the only ones that are written
	useTasks      = "tasks"
	useMaxTasks   = "max-tasks"
	useMemory     = "memory"
	useMaxMemory  = "max-memory"
	useMemoryStat = "memory-stat"
	useKills      = "kills"
	useRefusals   = "refusals"
)

// A File is one of a cgroup's that the guest needs.
type File struct {
	Use   string
	Level int
	Path  string
}

// Joins reports whether the file is written, by a process that enters its level.
func (f File) Joins() bool { return f.Use == useJoin }

// Files lists what a Cgrouped needs of the levels.
func (c Cgroups) Files() (files []File) {
	// Version 1 can move one thread, which unlike a process takes no machine-wide lock.
	join, usage, limit, events := "tasks", "memory.usage_in_bytes", "memory.limit_in_bytes", "memory.oom_control"
	if c.Unified {
		join, usage, limit, events = "cgroup.procs", "memory.current", "memory.max", "memory.events"
	}
	for i, l := range levels {
		add := func(use, controller, group, name string) {
			if f := (File{use, i, filepath.Join(c.Folders[controller], group, name)}); c.Folders[controller] != "" && !slices.Contains(files, f) {
				files = append(files, f)
			}
		}
		for controller := range c.Folders {
			add(useJoin, controller, l.member, join)
		}
		add(useTasks, "pids", l.limited, "pids.current")
		add(useMaxTasks, "pids", l.limited, "pids.max")
		add(useMemory, "memory", l.limited, usage)
		add(useMaxMemory, "memory", l.limited, limit)
		add(useMemoryStat, "memory", l.limited, "memory.stat")
		add(useKills, "memory", l.member, events)
		// Kernels differ in which of the two they count a refusal for.
		add(useRefusals, "pids", l.member, "pids.events")
		add(useRefusals, "pids", l.limited, "pids.events")
	}
	return files
}

// Open opens the file for its use.
func (f File) Open() (*os.File, error) {
	mode := os.O_RDONLY
	if f.Joins() {
		mode = os.O_WRONLY
	}
	file, err := os.OpenFile(f.Path, mode, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the sandbox's cgroup: %w", err)
	}
	return file, nil
}
