package kube

import (
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Dial opens a TCP connection from the node's network. The address must be numeric.
func (c *Cluster) Dial(address string) (net.Conn, error) {
	node, err := os.Open("/proc/" + c.nodePID + "/ns/net")
	if err != nil {
		return nil, err
	}
	defer node.Close()

	// A socket stays in the namespace of the thread that made it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer home.Close()
	if err := unix.Setns(int(node.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, os.NewSyscallError("setns", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic("a thread is stuck in the node's network: " + err.Error())
		}
	}()
	return net.DialTimeout("tcp", address, 10*time.Second)
}
