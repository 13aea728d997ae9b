package reserve

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// HandoverFD is where a guest that cannot see its cgroups gets their files.
const HandoverFD = 4

// Pack returns a socket in which the open files wait for Unpack.
func Pack(files []File, open []*os.File) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	var uses []File
	var fds []int
	for i, f := range files {
		uses, fds = append(uses, File{Use: f.Use, Level: f.Level}), append(fds, int(open[i].Fd()))
	}
	list, err := json.Marshal(uses)
	return pair[1], errors.Join(err, os.NewSyscallError("sendmsg", unix.Sendmsg(pair[0], list, unix.UnixRights(fds...), nil, 0)))
}

// Unpack takes the files from HandoverFD, and closes that.
func Unpack() (*Cgrouped, error) {
	defer unix.Close(HandoverFD)
	list, rights := make([]byte, 8<<10), make([]byte, 1<<10)
	n, rightsLength, _, _, err := unix.Recvmsg(HandoverFD, list, rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return nil, os.NewSyscallError("recvmsg", err)
	}
	var files []File
	var fds []int
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLength])
	if len(messages) == 1 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	if err = errors.Join(err, json.Unmarshal(list[:n], &files)); err != nil {
		return nil, err
	} else if len(fds) != len(files) {
		return nil, fmt.Errorf("%d of %d files came", len(fds), len(files))
	}
	c := &Cgrouped{}
	for i, f := range files {
		c.add(f, os.NewFile(uintptr(fds[i]), f.Use))
	}
	return c, nil
}
