// Package hostshell keeps a shell on the host alive from one daemon to the next.
//
// Each shell has a holder: a process that keeps its terminal open, and never reads
// or writes it. A daemon connects to the holder's socket, and gets a byte with the
// terminal's descriptor and then the screen that the last daemon left. It stays
// connected, and writes the screen back as it stops. So no output is missed, and
// none reaches a disk. Holders outlast upgrades, so this exchange must not change.
package hostshell

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/creack/pty"

	"cohort/session/socket"
)

// holderTimeout keeps a holder that is frozen from holding up the daemon for ever.
const holderTimeout = 30 * time.Second

// ErrGone means that a holder has ended, as at a reboot, and its shell with it.
var ErrGone = errors.New("it has ended")

// A Shell is one daemon's use of a held terminal. End it with Leave or HangUp.
type Shell struct {
	// Terminal does not block, so closing it ends its reads and writes.
	Terminal *os.File

	path   string
	holder *net.UnixConn
}

// Start runs a shell on a new terminal, whose holder listens at path.
func Start(path string, shell *exec.Cmd, cols, rows uint16) (*Shell, error) {
	terminal, err := pty.StartWithSize(shell, &pty.Winsize{Cols: cols, Rows: rows})
	if err != nil {
		return nil, err
	}
	defer terminal.Close()
	go func() { _ = shell.Wait() }() // The end of its output is what closes the pane.
	if err := startHolder(path, terminal); err != nil {
		return nil, errors.Join(err, os.RemoveAll(path))
	}
	s, _, err := Attach(path)
	return s, err
}

func startHolder(path string, terminal *os.File) error {
	listener, err := socket.Listen(path)
	if err != nil {
		return err
	}
	defer listener.Close()
	listening, err := listener.File()
	if err != nil {
		return err
	}
	defer listening.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	holder := exec.Command(self, "daemon", "hold", path)
	holder.ExtraFiles, holder.SysProcAttr = []*os.File{listening, terminal}, &syscall.SysProcAttr{Setsid: true}
	if err := holder.Start(); err != nil {
		return err
	}
	go func() { _ = holder.Wait() }()
	return nil
}

// Attach takes up the shell at path. screen is what Leave was last given, or is
// empty if the last daemon was killed.
func Attach(path string) (_ *Shell, screen []byte, err error) {
	holder, err := socket.Dial(path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, nil, cmp.Or(os.Remove(path), ErrGone)
	} else if err != nil {
		return nil, nil, err
	}
	_ = holder.SetDeadline(time.Now().Add(holderTimeout)) // It fails only once closed.
	files, err := socket.ReceiveFiles(holder)
	if len(files) == 0 {
		holder.Close()
		return nil, nil, fmt.Errorf("its holder does not answer: %w", cmp.Or(err, io.EOF))
	}
	screen, _ = io.ReadAll(holder) // The shell matters more than its screen.
	return &Shell{files[0], path, holder}, screen, nil
}

// Leave lets the shell run on, and keeps its screen for the next daemon.
func (s *Shell) Leave(screen []byte) {
	_ = s.holder.SetDeadline(time.Now().Add(holderTimeout))
	_, _ = s.holder.Write(screen) // The next daemon says so if it has none.
	s.holder.Close()
}

// HangUp ends the holder. Once Terminal is closed too, the kernel hangs up the shell.
func (s *Shell) HangUp() error { return errors.Join(os.RemoveAll(s.path), s.holder.Close()) }
