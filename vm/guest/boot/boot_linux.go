package boot

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cohort/vm/guest"
	"cohort/vm/guest/capture"
	"cohort/vm/guest/reserve"
	"cohort/vm/link"
	"cohort/vm/problem"
)

const (
	userID    = 1000
	workspace = "/workspace"
	// dummy is the interface that the driver of that name makes when it loads.
	dummy = "dummy0"
)

// Run is the life of the machine, and does not return. A failure is the console's
// last line, where a kernel panic would bury it.
func Run() {
	fmt.Fprintln(os.Stderr, "cohort-guest:", problem.Text(run()))
	halt()
}

func run() error {
	// Go would exit on these, and the kernel panic. Ignoring them instead would
	// be passed on to every program.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
	if err := mountAll(kernelMounts); err != nil {
		return err
	}
	if err := errors.Join(loadModules("/modules"), addDevices(), tune()); err != nil {
		return err
	}
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return err
	}
	reserve.Threads()
	levels, err := reserve.InMachine()
	if err != nil {
		return fmt.Errorf("cannot keep a reserve: %w", err)
	}
	m := &machine{names: capture.NewNames(), random: random, levels: levels, disk: reserve.Disk{Hold: levels.Freeze}}
	server := link.NewServer(guest.New(guest.Config{UID: userID, Workspace: workspace, Levels: levels, Disk: &m.disk}, m))
	if err := capture.Start(m.names, server.Dial, server.Lookup, func(port int) error { return capture.Redirect(dummy, port) }); err != nil {
		return err
	}
	if err := capture.ServeForwarded(dummy, m.names, server.Dial); err != nil {
		return err
	}
	switch carrier := kernelArgument("cohort.link"); carrier {
	case "serial":
		return serveSerial(server)
	case "vsock":
		return serveVsock(server)
	default:
		return fmt.Errorf("the kernel's command line has cohort.link=%q, not serial or vsock", carrier)
	}
}

// halt restarts the machine, which both VMMs take as its end. Neither need have a
// way to power it off.
func halt() {
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // if it returns, exiting does the same
	os.Exit(1)
}

func kernelArgument(key string) string {
	line, _ := os.ReadFile("/proc/cmdline") // the caller reports a missing value
	for argument := range strings.FieldsSeq(string(line)) {
		if value, ok := strings.CutPrefix(argument, key+"="); ok {
			return value
		}
	}
	return ""
}

// loadModules loads the files in dir in the order of their names, and deletes them
// to free their memory.
func loadModules(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := loadModule(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}

func loadModule(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	err = unix.FinitModule(int(file.Fd()), "", 0)
	// ENODEV is a driver for hardware, or a CPU feature, that is not here.
	if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("cannot load the kernel module %s: %w", filepath.Base(path), err)
	}
	return nil
}

// tune sets what programs inherit. PID 1 needs no shield from the OOM killer, which
// they would inherit too: the kernel never picks it.
func tune() error {
	for name, value := range map[string]string{
		// A machine may be killed at any moment, so data is written within 1.5 s.
		"vm/dirty_expire_centisecs":    "100",
		"vm/dirty_writeback_centisecs": "50",
		// A program that takes too much is killed, as on other tiers. A refusal would leave no trace to report.
		"vm/overcommit_memory": "1",
		// File watchers of editors and bundlers need far more than the default.
		"fs/inotify/max_user_watches":   "524288",
		"fs/inotify/max_user_instances": "1024",
		// ping works without root, and the dummy sends no router solicitations.
		"net/ipv4/ping_group_range":                "0 2147483647",
		"net/ipv6/conf/" + dummy + "/disable_ipv6": "1",
		// A burst of short connections must not fill the table that redirects them.
		"net/netfilter/nf_conntrack_max":                   "262144",
		"net/netfilter/nf_conntrack_tcp_timeout_time_wait": "10",
	} {
		// A kernel that lacks a setting lacks the feature too.
		if err := os.WriteFile("/proc/sys/"+name, []byte(value), 0); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 65536, Max: 524288})
}
