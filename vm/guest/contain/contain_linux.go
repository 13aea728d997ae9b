package contain

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm/guest"
	"cohort/vm/guest/capture"
	"cohort/vm/guest/rename"
	"cohort/vm/guest/reserve"
	"cohort/vm/link"
	"cohort/vm/problem"
)

const (
	userID    = 1000
	workspace = "/workspace"
	// ownFolder holds the mount point of this program.
	ownFolder = "/.cohort"
	// engineSocket is where Relay finds the guest. An engine keeps nothing of /dev.
	engineSocket = "/dev/cohort-link"
)

// A kind is what differs between the sandboxes. The host names one as the first argument.
type kind struct {
	// socket is where to listen for the host; empty if descriptor 3 already does.
	socket string
	// socketMode lets the host in, where it is another user than the sandbox's root.
	socketMode os.FileMode
	// asRoot is for a kernel that ignores setuid, where sudo could not work.
	asRoot bool
	// gVisor is as in guest.Config.
	gVisor bool
	// hostTools means a read-only system with a single user.
	hostTools bool
	// cgrouped means that the host hands over the files of the programs' cgroups.
	cgrouped bool
	// engine means that a container engine has mounted its own files over some in /etc.
	engine bool
	// layered means that the sandbox's own files lie in lower layers of an overlay.
	layered bool
	// rootAlone means that its namespace has no other user.
	rootAlone bool
}

var kinds = map[string]kind{
	"container": {cgrouped: true},
	"layered":   {cgrouped: true, layered: true},
	"gvisor":    {socket: "/.cohort/link/link", socketMode: 0o666, asRoot: true, gVisor: true},
	"process":   {hostTools: true, cgrouped: true},
	"engine":    {socket: engineSocket, socketMode: 0o600, engine: true},
	// These two are in a pod.
	"enclosed":        {asRoot: true, rootAlone: true},
	"enclosed-gvisor": {asRoot: true, rootAlone: true, gVisor: true},
}

// Run is the life of the sandbox, given the program's arguments after its name. With
// "trial" as the second, it prints its kernel's boot id in place of serving.
func Run(args []string) error {
	name, trial := strings.CutSuffix(strings.Join(args, " "), " trial")
	k, ok := kinds[name]
	if !ok {
		return problem.New("there is no kind of sandbox %q", name).Hint("Install the cohort-guest that came with this cohort")
	}
	// Go would exit on these. Ignoring them instead would be passed on to every program.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
	listener, err := k.listen()
	if err != nil {
		return fmt.Errorf("cannot listen for the host: %w", err)
	}
	if k.layered {
		if err := rename.Serve(ownFolder); err != nil {
			return fmt.Errorf("cannot make folders renameable: %w", err)
		}
	}
	s := &sandbox{kind: k, names: capture.NewNames()}
	config := guest.Config{UID: userID, Workspace: workspace, FixedUser: k.asRoot, GVisor: k.gVisor}
	if k.asRoot {
		config.UID = 0
	}
	if config.Levels, err = k.levels(); err != nil {
		return fmt.Errorf("cannot keep a reserve: %w", err)
	}
	server := link.NewServer(guest.New(config, s))
	err = capture.Start(s.names, server.Dial, server.Lookup, func(port int) error {
		if err := capture.RouteToLoopback(); err != nil {
			return err
		}
		s.uncaptured = capture.RedirectLoopback(port)
		return nil
	})
	if err != nil {
		return fmt.Errorf("cannot set up the network: %w", err)
	}
	if trial {
		bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // gVisor's may have none
		_, err := os.Stdout.Write(bootID)
		return errors.Join(err, k.dropCapabilities())
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // a shortage that will pass
			continue
		}
		go server.Serve(conn)
	}
}

func (k kind) levels() (guest.Levels, error) {
	reserve.Threads()
	if k.cgrouped {
		return reserve.Unpack()
	} else if memory, err := strconv.ParseInt(os.Getenv(reserve.MemoryEnv), 10, 64); err == nil {
		return reserve.Watch(memory), nil
	}
	return nil, nil
}

func (k kind) listen() (net.Listener, error) {
	if k.socket == "" {
		inherited := os.NewFile(3, "link")
		defer inherited.Close()
		return net.FileListener(inherited)
	}
	// The host may connect as soon as the name is there, so the mode cannot come later.
	defer unix.Umask(unix.Umask(int(0o777 &^ k.socketMode)))
	return net.Listen("unix", k.socket)
}

// Relay joins standard input and output to the guest that runs in this sandbox.
func Relay() error {
	conn, err := net.Dial("unix", engineSocket)
	for start := time.Now(); err != nil && time.Since(start) < time.Minute; conn, err = net.Dial("unix", engineSocket) {
		time.Sleep(5 * time.Millisecond) // it is still starting
	}
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() { _, err := io.Copy(conn, os.Stdin); ended <- err }()
	go func() { _, err := io.Copy(os.Stdout, conn); ended <- err }()
	return <-ended
}
