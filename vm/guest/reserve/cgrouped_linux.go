package reserve

import (
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Cgrouped keeps programs to their levels with cgroups. It holds their files open, so
// it needs neither a path to them nor a free descriptor.
type Cgrouped struct {
	files map[File][]*os.File // by use and level
	// folders has each level's cgroup where a process can be born in one.
	folders []*os.File

	freezing sync.RWMutex // shared by starts, and taken to change frozen
	frozen   bool
}

func (c *Cgrouped) add(f File, open *os.File) {
	if f.Path = ""; c.files == nil {
		c.files = map[File][]*os.File{}
	}
	c.files[f] = append(c.files[f], open)
}

// top is a virtual machine's root cgroup.
const top = "/sys/fs/cgroup"

// Freeze pauses a virtual machine's programs, but for those at the last level, or lets them go on.
func (c *Cgrouped) Freeze(on bool) {
	c.freezing.Lock()
	defer c.freezing.Unlock()
	c.frozen = on
	const group = top + "/" + middleGroup
	state := map[bool]string{true: "1", false: "0"}[on]
	if Write(group+"/cgroup.freeze", state) != nil { // Root has rearranged the cgroups.
		return
	}
	for start := time.Now(); on && Number(readFile(group+"/cgroup.events"), "frozen") == 0 && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
}

// terminalBytes is the memory of a terminal that no cgroup counts, so it comes out of the reserve.
const terminalBytes = 24 << 10

// InMachine makes the levels in a virtual machine that has just booted.
func InMachine() (*Cgrouped, error) {
	// The reserve shrinks with a small machine. Of three steps, one is the guest's.
	available := Number(readFile("/proc/meminfo"), "MemAvailable:") << 10
	step := min(available/24, MemoryStep)
	// Half of the kernel's limit is what it would give one user.
	tasks := Number(readFile("/proc/sys/kernel/threads-max"), "") / 2
	cgroups := Cgroups{Folders: map[string]string{"cpu": top, "memory": top, "pids": top}, Unified: true}
	err := errors.Join(
		cgroups.MakeLevels(Limits{Tasks: tasks, Memory: available - 3*step, MemoryStep: step}),
		Write("/proc/sys/kernel/pty/max", strconv.FormatInt(step/terminalBytes, 10)),
		Write("/proc/sys/kernel/pty/reserve", "0"), // else a container would get none
		// The kernel's own limits know no levels, so none of them may come first.
		Write("/proc/sys/kernel/threads-max", strconv.FormatInt(2*tasks+4*TaskStep, 10)),
		Write("/proc/sys/kernel/pid_max", "4194304"),
		Write("/proc/sys/fs/file-max", strconv.Itoa(math.MaxInt32)),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
	)
	// The kernel's count of kills includes those in containers, which are in no level.
	files := slices.DeleteFunc(cgroups.Files(), func(f File) bool { return f.Joins() || f.Use == useKills })
	c := &Cgrouped{}
	for _, f := range append(files, File{useKills, 0, "/proc/vmstat"}) {
		open, failure := f.Open()
		c.add(f, open)
		err = errors.Join(err, failure)
	}
	for _, l := range levels {
		folder, failure := os.Open(top + "/" + l.member)
		c.folders, err = append(c.folders, folder), errors.Join(err, failure)
	}
	return c, err
}

// Start is syscall.ForkExec at the first level that has room, or if own, at the last.
// If that is full too, one that is own starts beside the guest.
func (c *Cgrouped) Start(path string, argv []string, attr *syscall.ProcAttr, own bool) (int, error) {
	at := 0
	for at < len(levels)-1 && (own || !c.hasRoom(at)) {
		at++
	}
	if own && !c.hasRoom(at) {
		return syscall.ForkExec(path, argv, attr)
	} else if c.folders == nil {
		return startThroughHelper(c.files[File{Use: useJoin, Level: at}], path, argv, attr)
	}
	c.freezing.RLock()
	defer c.freezing.RUnlock()
	if !c.frozen {
		return c.startIn(at, path, argv, attr)
	}
	// A child that is frozen before its exec holds this thread, and with it Go's whole runtime.
	pid, err := c.startIn(len(levels)-1, path, argv, attr)
	if err == nil {
		_ = Write(top+"/"+levels[at].member+"/cgroup.procs", strconv.Itoa(pid)) // It has ended, or stays where it is.
	}
	return pid, err
}

func (c *Cgrouped) startIn(level int, path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(c.folders[level].Fd())
	pid, err := syscall.ForkExec(path, argv, attr)
	// The last level is full too, or root has rearranged the cgroups, as docker in docker does.
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		attr.Sys.UseCgroupFD = false
		return syscall.ForkExec(path, argv, attr)
	}
	return pid, err
}

func (c *Cgrouped) hasRoom(level int) bool {
	if most := c.sum(useMaxTasks, level, ""); most > 0 && most-c.sum(useTasks, level, "") < TaskStep/2 {
		return false
	}
	most := c.sum(useMaxMemory, level, "")
	wanted := (c.sum(useMaxMemory, 1, "") - c.sum(useMaxMemory, 0, "")) * 2 / 3
	free := most - c.sum(useMemory, level, "")
	if most == 0 || free >= wanted {
		return true
	}
	// The cache of files gives way. Version 1 counts that of a group's children apart.
	cache := max(c.sum(useMemoryStat, level, "total_active_file", "total_inactive_file"),
		c.sum(useMemoryStat, level, "active_file", "inactive_file", "slab_reclaimable"))
	return free+cache >= wanted
}

// Hits counts the programs killed for want of memory, and the refused processes and threads.
func (c *Cgrouped) Hits() (kills, refusals int64) {
	for level := range levels {
		kills += c.sum(useKills, level, "oom_kill")
		refusals += c.sum(useRefusals, level, "max")
	}
	return kills, refusals
}

// MissesRefusals is false, as the kernel counts each.
func (*Cgrouped) MissesRefusals() bool { return false }

// sum adds up the numbers that have these names in the files of one use.
func (c *Cgrouped) sum(use string, level int, names ...string) (total int64) {
	for _, file := range c.files[File{Use: use, Level: level}] {
		var text [8 << 10]byte
		n, _ := file.ReadAt(text[:], 0) // A cgroup that is gone counts nothing.
		for _, name := range names {
			total += Number(string(text[:n]), name)
		}
	}
	return total
}

// Number returns the one that follows name at the start of a line, or with no name, the first.
func Number(text, name string) int64 {
	if name != "" {
		_, text, _ = strings.Cut("\n"+text, "\n"+name+" ")
	}
	for field := range strings.FieldsSeq(text) {
		n, _ := strconv.ParseInt(field, 10, 64) // "max" is no limit
		return n
	}
	return 0
}

func readFile(path string) string {
	text, _ := os.ReadFile(path) // It then has no numbers.
	return string(text)
}
