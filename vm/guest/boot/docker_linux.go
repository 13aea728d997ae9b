package boot

import (
	_ "embed" // for the script
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"cohort/vm/guest"
)

const (
	// DockerCommand is the guest program's argument for StartDocker.
	DockerCommand = "docker"
	// dockerMark has the daemon started at each boot.
	dockerMark   = "/etc/cohort/start-docker"
	dockerSocket = "/run/docker.sock"
	dockerLog    = "/var/log/docker.log"
)

//go:embed docker.sh
var dockerScript string

// StartDocker starts Docker's daemon, unless it runs, and has later boots do so too. As
// under systemd, the daemon is handed its socket: no boot waits for it, and no client finds it missing.
func StartDocker(start func(path string, argv []string, attr *syscall.ProcAttr) (int, error)) error {
	if err := startDocker(start); err != nil {
		return fmt.Errorf("cannot start docker: %w", err)
	}
	return nil
}

func startDocker(start func(path string, argv []string, attr *syscall.ProcAttr) (int, error)) error {
	if err := guest.Etc("").Provide(dockerMark, "While this file exists, docker starts at each boot.\n", 0o644); err != nil {
		return err
	} else if running, err := net.Dial("unix", dockerSocket); err == nil {
		return running.Close()
	}
	_ = os.Remove(dockerSocket) // Listening says if it is still there.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: dockerSocket})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	socket, socketErr := listener.File()
	none, noneErr := os.Open(os.DevNull)
	log, logErr := os.Create(dockerLog)
	defer func() { _, _, _ = socket.Close(), none.Close(), log.Close() }()
	// Programs that ran before the user joined the group docker are not in it. So the user owns the socket.
	var project syscall.Stat_t
	if err := errors.Join(socketErr, noneErr, logErr, syscall.Stat(workspace, &project), os.Chown(dockerSocket, int(project.Uid), -1), os.Chmod(dockerSocket, 0o660)); err != nil {
		return err
	}
	_, err = start("/bin/sh", []string{"sh", "-c", dockerScript}, &syscall.ProcAttr{
		Dir: "/", Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		Files: []uintptr{none.Fd(), log.Fd(), log.Fd(), socket.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	return err
}
