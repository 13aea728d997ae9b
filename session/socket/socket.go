// Package socket connects one user's processes through unix sockets, and passes
// open files between them. It holds no state and starts no goroutines.
package socket

import (
	"errors"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const (
	// maxPath is the shortest limit that a system puts on sun_path.
	maxPath = 103
	// maxFiles is the most descriptors that are sent at once: stdin, stdout, stderr.
	maxFiles = 3
)

// at calls use with an address for path, however long its folder's name is.
func at[T any](path string, use func(*net.UnixAddr) (T, error)) (result T, err error) {
	if len(path) > maxPath {
		folder, err := hostfs.Pin(hostfs.FollowLinks(filepath.Dir(path)))
		if err != nil {
			return result, err
		}
		defer folder.Close()
		path = filepath.Join(folder.Path, filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}

// Dial connects to a process of this user's.
func Dial(path string) (*net.UnixConn, error) {
	conn, err := at(path, func(addr *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix("unix", nil, addr)
	})
	if err != nil {
		return nil, err
	}
	// The client checks too, since it hands over secrets and its terminal.
	if err := CheckPeer(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// Listen replaces whatever is at path. Closing the listener leaves the socket's file.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	listener, err := at(path, func(addr *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix("unix", addr)
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // The address may name a descriptor that is now closed.
	return listener, nil
}

// CheckPeer refuses a process of another user, root included.
func CheckPeer(conn *net.UnixConn) error {
	return hostfs.Control(conn, func(fd int) error {
		uid, err := peerUID(fd)
		if err == nil && uid != os.Getuid() {
			return problem.New("the other end of the daemon's socket belongs to user %d", uid).Hint("Run cohort as that user, or set COHORT_HOME to a folder of your own")
		}
		return err
	})
}

// SendFiles writes one byte, with the files' descriptors.
func SendFiles(conn *net.UnixConn, files []*os.File) error {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil)
	return err
}

// ReceiveFiles returns non-blocking files, so that closing one ends its reads
// and writes.
func ReceiveFiles(conn *net.UnixConn) ([]*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		err = errors.Join(err, unix.SetNonblock(fd, true))
		files[i] = os.NewFile(uintptr(fd), "a passed file")
	}
	return files, err
}
