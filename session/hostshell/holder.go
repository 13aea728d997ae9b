package hostshell

import (
	"context"
	"io"
	"net"
	"os"

	"cohort/session/socket"
)

// Hold is the holder's whole life, for `cohort daemon hold PATH`. Start has given
// it the listener for path and the terminal. The shell is hung up when it ends.
func Hold(ctx context.Context, path string) error {
	listener, err := net.FileListener(os.NewFile(3, path))
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- serveTerminal(listener.(*net.UnixListener), path, os.NewFile(4, "the terminal")) }()
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	return err
}

// serveTerminal serves one daemon after another, for as long as the socket's file is there.
func serveTerminal(listener *net.UnixListener, path string, terminal *os.File) error {
	var screen []byte
	for {
		daemon, err := listener.AcceptUnix()
		if err != nil {
			return err
		}
		if socket.CheckPeer(daemon) == nil && socket.SendFiles(daemon, []*os.File{terminal}) == nil {
			// A daemon that is killed costs the screen, and nothing else.
			_, _ = daemon.Write(screen)
			_ = daemon.CloseWrite()
			screen, _ = io.ReadAll(daemon)
		}
		daemon.Close()
		if _, err := os.Stat(path); os.IsNotExist(err) {
			return nil
		}
	}
}
