//go:build linux

package container

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"cohort/vm/fault"
	"cohort/vm/guest/reserve"
	"cohort/vm/jail"
	"cohort/vm/jail/stage"
)

// Where the guest finds its own program, and the folder for the link's socket.
const (
	guestPath = "/.cohort/cohort-guest"
	linkPath  = "/.cohort/link"
)

// kept is what the sandbox's root can do: enough to install packages and run
// services. Each holds only inside the sandbox's user namespace.
var kept = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID",
	"CAP_SETPCAP", "CAP_SETFCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_AUDIT_WRITE",
}

// setupCapabilities is what the guest gives up for good before it starts any program.
var setupCapabilities = []string{"CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_SYS_ADMIN"}

// plan makes the jail's stage an OCI bundle, and runs it.
func (r runtime) plan(boot jail.Boot) (stage.Plan, error) {
	program, err := r.find()
	if err != nil {
		return stage.Plan{}, err
	}
	root := stage.Mount{Kind: stage.Overlay, Source: boot.Root, Target: "rootfs"}
	if boot.ThrowAway {
		root.Options = "volatile" // else its end would wait for all of the host's pending writes
	}
	// The sandbox's root may have no right to reach the runtime where it is.
	plan := stage.Plan{Mounts: []stage.Mount{root, {Kind: stage.BindReadOnly, Source: path.Dir(program), Target: "bin"}}}
	spec := r.spec(boot)
	bind := func(kind, source, at string) {
		staged := fmt.Sprint("mounts/", len(plan.Mounts))
		plan.Mounts = append(plan.Mounts, stage.Mount{Kind: kind, Source: source, Target: staged})
		// The staged mount's own flags carry over, and a runtime may not clear them.
		options := []string{"rbind"}
		if kind == stage.BindReadOnly {
			options = append(options, "ro", "nosuid", "nodev")
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: path.Join(stage.Dir, staged), Destination: at, Options: options})
	}
	bind(stage.Bind, stage.Tmp, "/tmp")
	bind(stage.BindReadOnly, boot.Guest, guestPath)
	for _, volume := range boot.Volumes {
		kind := stage.BindReadOnly
		if fault.Weak("read-only") {
			kind = stage.Bind
		}
		bind(kind, volume.Dir, volume.At)
	}
	run := []string{"run", "--bundle", stage.Dir}
	if r.gVisor {
		bind(stage.Bind, boot.LinkDir, linkPath)
		spec.Process.Env = append(spec.Process.Env, fmt.Sprint(reserve.MemoryEnv, "=", boot.MemoryBytes))
	} else {
		run = append(run, "--preserve-fds=2")
		if spec.Linux.Seccomp, err = filter(); err != nil {
			return stage.Plan{}, err
		}
	}
	config, err := json.Marshal(spec)
	plan.Files = map[string]string{"config.json": string(config)}
	plan.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	plan.Args = slices.Concat([]string{path.Join(stage.Dir, "bin", path.Base(program)), "--root", path.Join(stage.Dir, "state")}, r.flags, run, []string{"cohort"})
	return plan, err
}

func (r runtime) spec(boot jail.Boot) specs.Spec {
	args := []string{guestPath, "container"}
	if r.gVisor {
		args[1] = "gvisor"
	}
	if boot.Trial {
		args = append(args, "trial")
	}
	capabilities := slices.Concat(kept, setupCapabilities)
	if len(boot.Lower) > 0 {
		args[1] = "layered"
		capabilities = append(capabilities, "CAP_SYS_PTRACE") // for the guest alone, to read what a program renames
	}
	// What is in memory counts against the limit, and killing a program frees none of it.
	inMemory := fmt.Sprint("size=", boot.MemoryBytes/4)
	files := fmt.Sprint("nr_inodes=", boot.MemoryBytes>>14) // of about 1 KiB each
	mount := func(kind, at string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: at, Options: append(options, "nosuid")}
	}
	return specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: args, Cwd: "/", Env: []string{"HOME=/"},
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
		},
		Mounts: []specs.Mount{
			mount("proc", "/proc", "nodev", "noexec"),
			mount("sysfs", "/sys", "ro", "nodev", "noexec"),
			mount("tmpfs", "/dev", "mode=755", "size=1m", "nr_inodes=1k"),
			mount("devpts", "/dev/pts", "noexec", "newinstance", "gid=5", "mode=620", "ptmxmode=666", jail.MaxPTYs),
			mount("tmpfs", "/dev/shm", "nodev", "mode=1777", inMemory, files),
			mount("tmpfs", "/run", "nodev", "mode=755", inMemory, files),
		},
		Linux: &specs.Linux{
			// The jail has made the others.
			Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}},
			MaskedPaths: []string{
				"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
				"/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/sys/firmware", "/sys/devices/virtual/powercap",
			},
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
		},
	}
}

// filter is Docker's profile for the capabilities that programs keep. It refuses
// mounts, new namespaces, keys, BPF, perf and io_uring, among much else.
func filter() (*specs.LinuxSeccomp, error) {
	profile, err := seccomp.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: kept}}})
	if err != nil {
		return nil, err
	}
	profile.Architectures = nil // Only the host's own: each one more is attack surface, and slow to compile.
	profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{Names: []string{"sethostname"}, Action: specs.ActAllow})
	return profile, nil
}
