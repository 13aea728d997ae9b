package contain

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"cohort/vm/guest"
	"cohort/vm/guest/capture"
	"cohort/vm/guest/upper"
	"cohort/vm/link"
)

// sandbox implements guest.System. The clock and the random pool are the host's.
type sandbox struct {
	kind
	names *capture.Names
	// uncaptured is why connections are not redirected, if they are not.
	uncaptured error
	started    bool
	env        []string // for every program, whatever the CA
	// broken is why Setup cannot work again.
	broken error
}

func (s *sandbox) Setup(setup link.Setup) (prepared guest.Prepared, err error) {
	if s.broken == nil && !s.started {
		s.started, prepared.FreshBoot = true, true
		prepared.Warning = s.prepare(guest.Hostname(setup.Hostname))
		s.broken = s.dropCapabilities()
	}
	if s.broken != nil {
		return guest.Prepared{}, s.broken
	}
	trust := guest.Etc("").Trust
	if s.hostTools {
		trust = guest.Etc("").TrustOverHost
	}
	prepared.Env, prepared.Trusts, prepared.Warning = s.env, len(setup.CA) > 0, errors.Join(prepared.Warning, trust(setup.CA))
	return prepared, nil
}

// prepare does what is needed once. No failure here keeps the user from the files.
func (s *sandbox) prepare(name string) error {
	if s.engine {
		for _, file := range []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"} {
			_ = unix.Unmount(file, unix.MNT_DETACH) // if it stays, writing it fails below
		}
	}
	s.names.SetHostname(strings.ToLower(name))
	const etc = guest.Etc("")
	err := errors.Join(unix.Sethostname([]byte(name)), etc.SetHostname(name), etc.SetResolver(capture.Self.String()), raiseFileLimit())
	if s.engine { // whose root lets the workspace be removed
		err = errors.Join(err, upper.MakeFolder(workspace))
	}
	if !s.hostTools && !s.asRoot {
		err = errors.Join(err, os.Chown(workspace, userID, userID))
	}
	if s.rootAlone && exists("/etc/apt") { // apt checks that it has become _apt, and gives up otherwise.
		err = errors.Join(err, etc.Provide("/etc/apt/apt.conf.d/00cohort-root", "APT::Sandbox::User \"root\";\n", 0o644))
	}
	if s.hostTools {
		s.env = []string{"PATH=" + os.Getenv("PATH")}
	} else {
		var mendErr error
		s.env, mendErr = statxWorkaround()
		err = errors.Join(err, mendErr, etc.KeepPath(), etc.KeepLocalBin(), os.MkdirAll("/run/lock", 0o755), os.Chmod("/run/lock", os.ModeSticky|0o777))
	}
	if s.uncaptured != nil {
		s.env = append(s.env, proxyEnv()...)
		err = errors.Join(err, fmt.Errorf("only programs that obey HTTPS_PROXY reach the network, as this kernel cannot redirect connections: %w", s.uncaptured))
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// raiseFileLimit gives programs what they have in a VM, as far as the host allows.
func raiseFileLimit() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = min(65536, limit.Max)
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
}

func proxyEnv() (env []string) {
	proxy := fmt.Sprint("http://127.0.0.1:", link.ProxyPort)
	for name, value := range map[string]string{"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1"} {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	return append(env, "NODE_USE_ENV_PROXY=1")
}

// dropCapabilities gives up, for this process and all that it will start, the capabilities
// that set the sandbox up. They reach far into the host's kernel.
func (k kind) dropCapabilities() error {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	// The single user can gain nothing by exec, so it just empties its sets.
	if !k.hostTools {
		if err := unix.Capget(&header, &sets[0]); err != nil {
			return os.NewSyscallError("capget", err)
		}
		for _, power := range []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE} {
			if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, power, 0); errno != 0 {
				return os.NewSyscallError("prctl", errno)
			}
			if power != unix.CAP_SYS_PTRACE { // Package rename needs it, where the host has given it. No exec keeps it.
				sets[0].Permitted &^= 1 << power
			}
		}
		sets[0].Effective, sets[0].Inheritable = sets[0].Permitted, 0
	}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets[0])), 0); errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	// Programs of the same user can then neither trace this one nor take its link.
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

func (s *sandbox) Shutdown() error {
	s.broken = errors.New("the sandbox is shutting down")
	guest.EndPrograms()
	return nil
}

func (s *sandbox) Halt() { os.Exit(0) }
