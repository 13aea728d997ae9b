// Package sshserver is the far end of `ssh NAME.cohort`. It runs in ssh's ProxyCommand, on the
// host, and turns each channel into a call to the daemon. So the sandbox never speaks the ssh
// protocol, and cannot open a channel toward the user. Each channel has goroutines of its own.
package sshserver

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"cohort/session/daemon"
	"cohort/vm/pipe"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// A Server leads to one sandbox.
type Server struct {
	Daemon  daemon.Client
	Sandbox string
	Key     ssh.Signer
	// Env is ssh's own, which says what its terminal can do.
	Env []string
	// ToTerminal says that ssh prints on a terminal, which would obey a command's escape sequences.
	ToTerminal bool
}

// Serve speaks to one ssh until that leaves or ctx ends. It asks for no
// key, since whoever can start it can run `cohort shell` as well.
func (s *Server) Serve(ctx context.Context, in io.Reader, out io.WriteCloser) error {
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: "SSH-2.0-Cohort"}
	config.AddHostKey(s.Key)
	conn, channels, requests, err := ssh.NewServerConn(streams{Reader: in, WriteCloser: out}, config)
	if errors.Is(err, io.EOF) {
		return nil // ssh has said why.
	} else if err != nil {
		return err
	}
	defer conn.Close()
	go ssh.DiscardRequests(requests) // This refuses -R.

	var open sync.WaitGroup
	defer open.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		select {
		case channel, ok := <-channels:
			if !ok {
				return nil
			}
			open.Go(func() { s.serveChannel(ctx, channel) })
		case <-ctx.Done():
			return conn.Close()
		}
	}
}

func (s *Server) serveChannel(ctx context.Context, asked ssh.NewChannel) {
	switch asked.ChannelType() {
	case "session":
		if channel, requests, err := asked.Accept(); err == nil {
			(&session{Server: s, channel: channel, resized: make(chan struct{}, 1)}).serve(ctx, requests)
		}
	case "direct-tcpip":
		s.forward(ctx, asked)
	default:
		_ = asked.Reject(ssh.UnknownChannelType, "a sandbox offers only sessions, and ports of its own")
	}
}

// forward serves one connection of -L or -D.
func (s *Server) forward(ctx context.Context, asked ssh.NewChannel) {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	if err := ssh.Unmarshal(asked.ExtraData(), &to); err != nil || !isLoopback(to.Host) {
		_ = asked.Reject(ssh.Prohibited, "only the sandbox's own ports can be forwarded: name the host localhost")
		return
	}
	accepted := false
	err := s.Daemon.Relay(ctx, daemon.Port{Sandbox: s.Sandbox, Number: int(to.Port)}, func() (pipe.Duplex, error) {
		channel, requests, err := asked.Accept()
		if accepted = true; err == nil {
			go ssh.DiscardRequests(requests)
		}
		return channel, err
	})
	if !accepted {
		_ = asked.Reject(ssh.ConnectionFailed, safetext.Line(problem.Text(err)))
	}
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || address.IsLoopback()
}

// streams is as much of a net.Conn as the ssh package uses.
type streams struct {
	io.Reader
	io.WriteCloser
	net.Conn
}

func (s streams) Read(p []byte) (int, error)  { return s.Reader.Read(p) }
func (s streams) Write(p []byte) (int, error) { return s.WriteCloser.Write(p) }
func (s streams) Close() error                { return s.WriteCloser.Close() }
func (streams) LocalAddr() net.Addr           { return &net.UnixAddr{} }
func (streams) RemoteAddr() net.Addr          { return &net.UnixAddr{} }
