//go:build linux

// Package process runs a sandbox on the host's own tools (tier 1): the system's
// folders, read-only, in a root that holds nothing else, under Landlock and seccomp.
// It needs no image and no runtime, holds no state and starts no goroutines.
package process

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/jail"
	"cohort/vm/jail/stage"
)

// system is what the sandbox sees of the host, beside its settings.
var system = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix/store", "/gnu/store"}

const (
	// hostEtc is where the host's /etc is. It is as deep, so relative symlinks hold.
	hostEtc   = "/.etc"
	guestPath = "/.cohort/cohort-guest"
)

// New returns the `process` back end. Folders in private stay out of sight even
// where they lie among the system's, as homes do on some hosts.
func New(options jail.Options, private ...string) *jail.Backend {
	runtime := jail.Runtime{Name: "the sandbox", Plan: func(boot jail.Boot) (stage.Plan, error) { return plan(boot, private) }}
	return jail.New(options, jail.Driver{
		Name: "process", Tier: vm.TierProcess, HostTools: true,
		Runtimes: func() ([]jail.Runtime, error) { return []jail.Runtime{runtime}, nil },
	})
}

func plan(boot jail.Boot, private []string) (stage.Plan, error) {
	p := stage.Plan{
		Files: settings(),
		Links: map[string]string{
			"dev/ptmx": "pts/ptmx", "dev/fd": "/proc/self/fd", "dev/stdin": "fd/0", "dev/stdout": "fd/1", "dev/stderr": "fd/2",
			"var/tmp": "/tmp", "var/run": "/run",
		},
		Writable: []string{stage.Workspace, stage.Home, "/tmp", "/run", "/dev", "/etc"},
		// The guest gives these up before it starts any program.
		Capabilities: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_ADMIN},
		Args:         []string{guestPath, "process"},
		Env:          []string{"PATH=" + searchPath()},
	}
	if boot.Trial {
		p.Args = append(p.Args, "trial")
	}
	// The root is on the disk, which must keep nothing of these.
	p.Mounts = []stage.Mount{
		{Kind: "tmpfs", Target: "etc", Options: "mode=755,size=4m,nr_inodes=4k"},
		{Kind: "tmpfs", Target: "dev", Options: "mode=755,size=4m,nr_inodes=1k"},
		{Kind: "tmpfs", Target: "run", Options: "mode=755,size=56m,nr_inodes=8k"},
	}
	v := view{plan: &p}
	for _, dir := range private {
		if dir, err := filepath.EvalSymlinks(dir); err == nil && !slices.Contains(system, dir) {
			v.gaps = append(v.gaps, dir)
		}
	}
	for _, volume := range boot.Volumes {
		v.gaps = append(v.gaps, volume.At)
	}
	for _, dir := range system {
		v.show(dir, dir)
	}
	err := v.showSettings()
	p.Mounts = append(p.Mounts,
		stage.Mount{Kind: "proc", Target: "proc"},
		stage.Mount{Kind: "sysfs", Target: "sys"},
		stage.Mount{Kind: "devpts", Target: "dev/pts", Options: "newinstance,mode=600,ptmxmode=666," + jail.MaxPTYs},
		stage.Mount{Kind: "tmpfs", Target: "dev/shm", Options: fmt.Sprint("mode=1777,size=", boot.MemoryBytes/4, ",nr_inodes=", boot.MemoryBytes>>14)},
		stage.Mount{Kind: stage.Bind, Source: stage.Tmp, Target: "tmp"},
		stage.Mount{Kind: stage.BindReadOnly, Source: boot.Guest, Target: guestPath},
	)
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		p.Mounts = append(p.Mounts, stage.Mount{Kind: stage.Bind, Source: device, Target: device})
	}
	for _, volume := range boot.Volumes {
		p.Mounts = append(p.Mounts, stage.Mount{Kind: stage.BindReadOnly, Source: volume.Dir, Target: volume.At})
	}
	return p, err
}

// settings are the files of /etc that are the sandbox's own.
func settings() map[string]string {
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	return map[string]string{
		"/etc/passwd":        fmt.Sprintf("dev:x:%d:%[1]d::%s:%s\nroot:x:0:0::%[2]s:%s\nnobody:x:65534:65534::/:/bin/false\n", jail.UserID, stage.Home, shell),
		"/etc/group":         fmt.Sprintf("dev:x:%d:\nnogroup:x:65534:\n", jail.UserID),
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"/etc/hosts":         "127.0.0.1\tlocalhost\n::1\tlocalhost\n",
		"/etc/hostname":      "",
		"/etc/resolv.conf":   "",
	}
}

// A view adds the host's files to a plan.
type view struct {
	plan *stage.Plan
	// gaps are left out: private folders, and the places of volumes, for which a
	// read-only mount would have no room.
	gaps []string
}

// show puts the host's path at the sandbox's, whole unless it has a gap in it.
func (v view) show(path, at string) {
	info, err := os.Lstat(path)
	switch {
	case err != nil || slices.Contains(v.gaps, path):
	case info.Mode()&fs.ModeSymlink != 0:
		if target, err := os.Readlink(path); err == nil {
			v.plan.Links[at] = target
		}
	case slices.ContainsFunc(v.gaps, func(gap string) bool { return hostfs.Within(path, gap) }):
		entries, _ := os.ReadDir(path) // what cannot be listed stays out
		for _, entry := range entries {
			v.show(filepath.Join(path, entry.Name()), filepath.Join(at, entry.Name()))
		}
	default:
		v.plan.Mounts = append(v.plan.Mounts, stage.Mount{Kind: stage.BindReadOnly, Source: path, Target: at})
	}
}

// showSettings fills /etc with links to the host's files, where it has none of its own.
func (v view) showSettings() error {
	v.show("/etc", hostEtc)
	entries, err := os.ReadDir("/etc")
	for _, entry := range entries {
		path := "/etc/" + entry.Name()
		if _, own := v.plan.Files[path]; !own && !slices.Contains(v.gaps, path) {
			v.plan.Links[path] = filepath.Join(hostEtc, entry.Name())
		}
	}
	return err
}

// searchPath is as much of the daemon's PATH as the sandbox can see, and the usual.
func searchPath() string {
	dirs := []string{stage.Home + "/.local/bin"}
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin") {
		if slices.ContainsFunc(system, func(top string) bool { return hostfs.Within(top, dir) }) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
