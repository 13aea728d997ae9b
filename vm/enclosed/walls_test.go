//go:build linux

package enclosed

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/vmtest"
)

// podSecret is in the pod's own files.
const podSecret = "only-the-pod-has-this"

// programs brings this one into a sandbox, where it runs one of guestPrograms.
var programs = vm.Volume{Dir: "/cohort", At: "/opt/programs"}

var guestPrograms = map[string]func() any{
	// The classic way out of a chroot.
	"climb": func() any {
		err := errors.Join(os.Chdir("/"), os.MkdirAll("/inner", 0o755), unix.Chroot("/inner"), os.Chdir(strings.Repeat("../", 64)), unix.Chroot("."))
		if _, outside := os.Stat("/disk"); outside == nil {
			return "out"
		}
		return err
	},
	"abstract": func() any { return dial("unix", "@"+podSecret) },
	"vsock": func() any {
		_, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
		return err
	},
	"trace-guest": func() any { return unix.PtraceSeize(1) },
	"map":         writeThroughMemory,
}

func dial(network, address string) string {
	conn, err := net.Dial(network, address)
	if err != nil {
		return "refused"
	}
	conn.Close()
	return "reached"
}

func TestWalls(t *testing.T) { inPod(t, testWalls) }

func testWalls(t *testing.T, b backend) {
	tcp, err := net.Listen("tcp", ":0")
	must(t, err)
	defer tcp.Close()
	abstract, err := net.Listen("unix", "@"+podSecret)
	must(t, err)
	defer abstract.Close()
	port := tcp.Addr().(*net.TCPAddr).Port
	if dial("tcp", fmt.Sprint("127.0.0.1:", port)) != "reached" || dial("unix", "@"+podSecret) != "reached" {
		t.Fatal("the pod cannot reach its own listeners")
	}
	if _, err := net.InterfaceByName("eth0"); err == nil && dial("tcp", fmt.Sprint(podAddress, ":", port)) != "reached" {
		t.Fatal("the pod cannot reach its own address")
	}
	// A server may have inherited anything.
	inherited, err := unix.Open("/disk", unix.O_RDONLY, 0)
	must(t, err)
	defer unix.Close(inherited)
	writable := vm.Volume{Dir: "/disk/volume", At: "/mnt/volume"}
	must(t, errors.Join(os.MkdirAll(writable.Dir, 0o755), os.WriteFile(writable.Dir+"/file", []byte("same"), 0o644)))

	s := vmtest.Boot(t, b, vmtest.Small)
	// What a guest can leave where the next start mounts.
	s.Shell("ln -s /disk /mnt; ln -s ../../../.. /opt")
	s.Stop()
	s.StartWith(programs, writable)
	refused := func(scripts ...string) {
		t.Helper()
		for _, script := range scripts {
			s.Expect(fmt.Sprintf("if (%s) >/dev/null 2>&1; then echo done; else echo $? | grep -cvx 127; fi", script), "1") // 127 is a missing tool
		}
	}

	s.Expect("id -u; grep : /proc/net/dev | grep -v ' lo:' | wc -l", "0\n0")
	s.Expect("/opt/programs/test abstract; /opt/programs/test vsock", "refused\nfunction not implemented")
	refused(fmt.Sprintf("bash -c 'echo >/dev/tcp/127.0.0.1/%d'", port), "ip link set lo down", "echo 1 2 >/proc/sys/net/ipv4/ip_local_port_range")
	s.Expect(fmt.Sprintf("timeout 60 bash -c 'head -n 1 </dev/tcp/%s/%d'", podAddress, port), fmt.Sprint(podAddress, ":", port)) // The link answers that.

	s.Expect("/opt/programs/test climb; /opt/programs/test trace-guest", "<nil>\noperation not permitted")
	s.Expect("cat /proc/[0-9]*/cmdline | grep -c 'test[.]run' || true", "0")
	refused("ls /disk", "ls /proc/1/root/disk", "ls /proc/[0-9]*/fd/*/state", "grep -r "+podSecret+" /etc")
	refused("unshare -U true", "unshare -m true", "unshare -n true", "mount -t tmpfs none /data", "umount /mnt/volume", "mount -o remount,rw /mnt/volume")
	refused("echo changed >/mnt/volume/file", "chmod 0 /mnt/volume/file", "ln /mnt/volume/file /link", "touch /.cohort/cohort-guest", ": >/.cohort/cohort-guest")
	s.Expect("test -s /.cohort/cohort-guest; ls /.cohort; cat /mnt/volume/file", "cohort-guest\nsame")
	if left, _ := os.ReadDir("/disk"); len(left) != 2 {
		t.Errorf("a mount has followed the guest's symlink: %v", left)
	}

	// With no other user to be, these do nothing.
	s.Expect("touch mine; chown 5:5 mine; stat -c %u:%g mine; echo 'app:x:7:7::/:/bin/sh' >>/etc/passwd; su app -c 'id -u'", "0:0\n0")
}
