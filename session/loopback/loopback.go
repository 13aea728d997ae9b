// Package loopback has TCP ports on the host's loopback that serve one user. Any
// user can connect to such a port, so the kernel is asked who owns the other end.
//
// It holds no state. Serve runs a goroutine for each address and each connection.
package loopback

import (
	"context"
	"errors"
	"net"
	"os"
	"os/user"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"cohort/vm/fault"
	"cohort/vm/problem"
)

// errGone means that the other end is closed, and the kernel has forgotten its owner.
var errGone = errors.New("its other end is gone")

// A Port is one number on 127.0.0.1 and, if the host has IPv6, on ::1. Holding
// both keeps another user from answering for "localhost".
type Port struct{ listeners []*net.TCPListener }

// Listen takes a port, or any free one for 0. Call Serve, which closes it.
func Listen(number int) (Port, error) {
	for tries := 10; ; tries-- {
		v4, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: number})
		if err != nil {
			return Port{}, err
		}
		port := Port{[]*net.TCPListener{v4}}
		v6, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback, Port: port.Number()})
		if err == nil {
			port.listeners = append(port.listeners, v6)
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return port, nil
		}
		if v4.Close(); number != 0 || tries == 0 {
			return Port{}, err
		}
	}
}

// Number is the port's number.
func (p Port) Number() int { return p.listeners[0].Addr().(*net.TCPAddr).Port }

// Serve gives each connection of this process's user to serve, and closes it
// afterwards. It resets any other, root's too, and tells refused why. It returns
// nil when ctx ends, and in any case only once every serve has returned.
func (p Port) Serve(ctx context.Context, serve func(context.Context, *net.TCPConn), refused func(error)) error {
	var serving sync.WaitGroup
	defer serving.Wait()
	accepting, ctx := errgroup.WithContext(ctx)
	for _, listener := range p.listeners {
		context.AfterFunc(ctx, func() { listener.Close() })
		accepting.Go(func() error {
			for {
				conn, err := listener.AcceptTCP()
				if err != nil && ctx.Err() != nil {
					return nil
				} else if err != nil {
					return err
				}
				// One at a time, so that a stranger's flood holds no descriptors.
				if err := checkOwner(conn); err != nil && !fault.Weak("port-owner") {
					if !errors.Is(err, errGone) { // The user's own probes of the port look like that.
						refused(err)
					}
					_ = conn.SetLinger(0) // It is closed either way.
					conn.Close()
					continue
				}
				serving.Go(func() {
					defer conn.Close()
					serve(ctx, conn)
				})
			}
		})
	}
	return accepting.Wait()
}

// checkOwner refuses root as well, as some ssh servers forward for every user as root.
func checkOwner(conn *net.TCPConn) error {
	uid, err := owner(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
	if err != nil {
		return problem.New("the system does not say whose it is: %w", err).Hint("Reach the port from inside the sandbox, with `cohort exec`")
	}
	if uid == os.Geteuid() {
		return nil
	}
	who := "user " + strconv.Itoa(uid)
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		who += " (" + account.Username + ")"
	}
	return problem.New("it came from %s", who).Hint("The port serves only you. From another machine, use `ssh -L` and log in as yourself")
}
