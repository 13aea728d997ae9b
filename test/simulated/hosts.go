// Package simulated is other hosts whose machines are goroutines, so that one computer
// can give a real daemon a thousand sandboxes. The daemon reaches them as it would any
// host, through a program named ssh, and their guests speak the real link. They run in
// the test's process, with a few goroutines for each, and outlive any daemon.
package simulated

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/remote"
)

// Backend is the name of the only back end that the hosts have.
const Backend = "firecracker"

// socketEnv makes the test's binary stand in for ssh.
const socketEnv = "COHORT_SIMULATED_HOSTS"

// Hosts answers to any host's name.
type Hosts struct {
	dir, binaries string
	images        *image.Cache
	backend       *backend
}

// Start puts an ssh on the user's PATH that leads to simulated hosts. Call it before
// the daemon starts. Each new terminal shows greeting, and then echoes.
func Start(u *rig.User, greeting string) *Hosts {
	dir, err := os.MkdirTemp("", "hosts")
	rig.Must(u.T, err)
	self, err := os.Executable()
	rig.Must(u.T, err)
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	rig.Must(u.T, err)
	rig.Must(u.T, os.WriteFile(filepath.Join(dir, "ssh"), fmt.Appendf(nil, "#!/bin/sh\n%s='%s' exec '%s' \"$@\"\n", socketEnv, socket, self), 0o755))
	u.Env = append(u.Env, "PATH="+strings.Join([]string{dir, rig.Bin(u.T), os.Getenv("PATH")}, ":"))

	h := &Hosts{dir: dir, binaries: rig.Bin(u.T), images: image.NewCache(rig.Cache(u.T)), backend: &backend{dir: dir, greeting: []byte(greeting), machines: map[vm.ID]*machine{}}}
	ctx, end := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { h.serve(ctx, conn) })
		}
	})
	stopDaemon := u.Command("cohort", "daemon", "stop")
	u.T.Cleanup(func() {
		// With its home gone, the user has no sandboxes to remove one by one.
		rig.Must(u.T, stopDaemon.Run())
		rig.Must(u.T, os.RemoveAll(u.Home))
		end()
		listener.Close()
		serving.Wait()
		for _, m := range h.backend.running() {
			_ = m.Kill() // It never fails.
		}
		rig.Must(u.T, os.RemoveAll(dir))
	})
	return h
}

func (h *Hosts) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	var name string
	if _, err := fmt.Fscanln(conn, &name); err == nil {
		// The daemon reports a host that hangs up.
		_ = remote.Serve(ctx, conn, conn, remote.Local{Dir: filepath.Join(h.dir, name), Backends: []vm.Backend{h.backend}, Images: h.images, Binaries: h.binaries})
	}
}

// Programs returns one for each guest that runs.
func (h *Hosts) Programs() (programs []Program) {
	for _, m := range h.backend.running() {
		programs = append(programs, newProgram(m))
	}
	return programs
}

// Attached counts the terminals that a daemon is reading.
func (h *Hosts) Attached() int { return int(h.backend.attached.Load()) }

// ActAsSSH relays a connection to the hosts and exits, if the process was started for that. Call it from TestMain.
func ActAsSSH() {
	socket := os.Getenv(socketEnv)
	if socket == "" {
		return
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Fprintln(conn, os.Args[slices.Index(os.Args, "--")+1])
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		conn.Close()
	}()
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(0)
}
