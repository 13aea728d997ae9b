//go:build linux

package confine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// The confined program is this binary, given the argument "try".
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "try" {
		pid, _ := strconv.Atoi(os.Args[3])
		port, _ := strconv.Atoi(os.Args[4])
		all := attempts(os.Args[2], pid, port)
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if all[name]() == nil {
				fmt.Println(name)
			}
		}
		return
	}
	goleak.VerifyTestMain(m)
}

// attempts are aimed at what the test has set up: the files and sockets in the
// folder outside, the process pid and the loopback port.
func attempts(outside string, pid, port int) map[string]func() error {
	open := func(path string, flag int) func() error {
		return func() error { _, err := unix.Open(path, flag, 0o600); return err }
	}
	connect := func(family int, to unix.Sockaddr) func() error {
		return func() error {
			fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			return errors.Join(err, unix.Connect(fd, to))
		}
	}
	secret := outside + "/secret"
	return map[string]func() error{
		"own: read":   open("layer", unix.O_RDONLY),
		"own: write":  open("disk", unix.O_RDWR),
		"own: signal": func() error { return unix.Tgkill(os.Getpid(), unix.Gettid(), 0) },
		"own: listen": func() error {
			fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			return errors.Join(err, unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprint("socket", os.Getpid())}), unix.Listen(fd, 1))
		},

		"write a layer":      open("layer", unix.O_WRONLY),
		"chmod a layer":      func() error { return os.Chmod("layer", 0o666) },
		"make a symlink":     func() error { return os.Symlink(secret, fmt.Sprint("link", os.Getpid())) },
		"read a secret":      open(secret, unix.O_RDONLY),
		"truncate a secret":  func() error { return os.Truncate(secret, 0) },
		"list a folder":      open(outside, unix.O_RDONLY|unix.O_DIRECTORY),
		"create a file":      open(outside+"/new", unix.O_WRONLY|unix.O_CREAT),
		"connect to a path":  connect(unix.AF_UNIX, &unix.SockaddrUnix{Name: outside + "/stream"}),
		"connect abstractly": connect(unix.AF_UNIX, &unix.SockaddrUnix{Name: "@" + outside}),
		"connect over TCP":   connect(unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}),
		"send a datagram": func() error {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
			return errors.Join(err, unix.Sendto(pair[0], []byte{0}, 0, &unix.SockaddrUnix{Name: outside + "/datagram"}))
		},
		"signal a process": func() error { return unix.Kill(pid, 0) },
		"signal a thread":  func() error { return unix.Tgkill(pid, pid, 0) },
		"aim SIGIO":        func() error { _, err := unix.FcntlInt(1, unix.F_SETOWN, pid); return err },
		"read its limits":  func() error { return unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, new(unix.Rlimit)) },
		"read its environ": open(fmt.Sprintf("/proc/%d/environ", pid), unix.O_RDONLY),
		"call ptrace": func() error {
			// Whether tracing is allowed depends on Yama. ESRCH shows that the call is there.
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETEVENTMSG, uintptr(pid), 0, uintptr(unsafe.Pointer(new(uint64))), 0, 0)
			if errno == unix.ESRCH {
				return nil
			}
			return errno
		},
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// scene returns a command whose user owns, and could reach, everything it tries.
func scene(t *testing.T) Command {
	user := UserFor(t.Name())
	top := must(os.MkdirTemp("", "confine"))
	t.Cleanup(func() { os.RemoveAll(top) })
	jail, outside, program := top+"/jail", top+"/outside", top+"/program"
	err := errors.Join(
		os.Mkdir(jail, 0o700), os.Mkdir(outside, 0o700),
		os.WriteFile(jail+"/layer", nil, 0o600), os.WriteFile(jail+"/disk", nil, 0o600), os.WriteFile(outside+"/secret", nil, 0o600),
		os.WriteFile(program, must(os.ReadFile(must(os.Executable()))), 0o700),
	)
	tcp := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	for _, socket := range []interface{ Close() error }{
		tcp, must(net.Listen("unix", outside+"/stream")), must(net.Listen("unix", "@"+outside)), must(net.ListenPacket("unixgram", outside+"/datagram")),
	} {
		t.Cleanup(func() { socket.Close() })
	}
	err = errors.Join(err, filepath.WalkDir(top, func(path string, _ os.DirEntry, err error) error { return errors.Join(err, user.Give(path)) }))

	neighbour := exec.Command("cat")
	neighbour.SysProcAttr = &syscall.SysProcAttr{Credential: user.credential(false)}
	hold := must(neighbour.StdinPipe())
	if err := errors.Join(err, neighbour.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { hold.Close(); _ = neighbour.Wait() })
	return Command{
		Args: []string{program, "try", outside, strconv.Itoa(neighbour.Process.Pid), strconv.Itoa(tcp.Addr().(*net.TCPAddr).Port)},
		Dir:  jail, User: user, Write: []string{jail + "/disk"},
	}
}

func TestOnlyItsOwnIsInReach(t *testing.T) {
	c := scene(t)
	free := exec.Command(c.Args[0], c.Args[1:]...)
	free.Dir, free.SysProcAttr = c.Dir, &syscall.SysProcAttr{Credential: c.User.credential(false)}
	if got, all := string(must(free.Output())), attempts("", 0, 0); strings.Count(got, "\n") != len(all) {
		t.Fatalf("unconfined, only these of %d attempts work:\n%s", len(all), got)
	}

	// Every older Landlock is a subset of this kernel's.
	for _, abi := range []int{1, abiTruncate, abiScopes} {
		for bind, want := range map[bool]string{false: "", true: "own: listen\n"} {
			c.Bind, c.Output = bind, must(os.Create(filepath.Join(t.TempDir(), "output")))
			var child int
			if err := start(c, min(abi, must(landlockABI())), func(pid int) error { child = pid; return nil }); err != nil {
				t.Fatal(err)
			}
			must(unix.Wait4(child, nil, 0, nil))
			c.Output.Close()
			if got := string(must(os.ReadFile(c.Output.Name()))); got != want+"own: read\nown: signal\nown: write\n" {
				t.Errorf("Landlock %d, bind %v: these work:\n%s", abi, bind, got)
			}
		}
	}
}

func TestTheCallerStaysFree(t *testing.T) {
	c := Command{Args: []string{shell, "-c", "exit 3"}, Dir: "/"}
	for range 4 * runtime.GOMAXPROCS(0) {
		if _, status, err := Run(t.Context(), c); status != 3 || err != nil {
			t.Fatalf("status %d, %v", status, err)
		}
		must(0, os.WriteFile(filepath.Join(t.TempDir(), "file"), nil, 0o600))
	}
}

func TestNothingRunsUnlessAdmitted(t *testing.T) {
	output := must(os.Create(filepath.Join(t.TempDir(), "output")))
	defer output.Close()
	refused := errors.New("not recorded")
	err := Start(Command{Args: []string{shell, "-c", "echo ran"}, Dir: "/", Output: output}, func(int) error { return refused })
	if got := must(os.ReadFile(output.Name())); !errors.Is(err, refused) || len(got) > 0 {
		t.Errorf("output %q, %v", got, err)
	}
}

func TestRunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := Run(ctx, Command{Args: []string{shell, "-c", "while :; do :; done"}, Dir: "/"}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
