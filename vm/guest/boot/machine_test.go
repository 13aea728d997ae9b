//go:build linux

package boot_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"cohort/vm/link"
)

// TestMachine boots once for all its parts, each of which builds on the last.
func TestMachine(t *testing.T) {
	s := newSandbox(t)
	_ = t.Run("system", s.testSystem) &&
		t.Run("shell", s.testShell) &&
		t.Run("network", s.testNetwork) &&
		t.Run("trust", s.testTrust) &&
		t.Run("files", s.testFiles) &&
		t.Run("redial", s.testRedial) &&
		t.Run("new epoch", s.testNewEpoch) &&
		t.Run("full disk", s.testStartDuringALoan) &&
		t.Run("shutdown", s.testShutdown) &&
		t.Run("power cut", s.testPowerCut)
}

func (s *sandbox) testSystem(t *testing.T) {
	s.expect(t, `echo $USER $UID $HOME $PWD $HOSTNAME $LANG $TERM $COLORTERM`, "dev 1000 /home/dev /workspace api C.UTF-8 xterm-256color truecolor")
	s.expect(t, `sudo id -u`, "0")
	s.expect(t, `stat -f -c %T / /workspace /tmp /run /dev/shm /sys/fs/cgroup; stat -c %U /workspace; stat -c %a /tmp`,
		"overlayfs\noverlayfs\next2/ext3\ntmpfs\ntmpfs\ncgroup2fs\ndev\n1777")
	s.expect(t, `echo out >/dev/stdout; cat <(echo fd)`, "out\nfd")
	s.expect(t, `ulimit -n; cat /proc/self/oom_score_adj /proc/1/oom_score; grep SigIgn /proc/self/status`, "65536\n0\n0\nSigIgn:\t0000000000000000")
	// mv would hide a failure to rename a folder of the image, by copying it.
	s.expect(t, `sudo perl -e 'rename "/usr/share/doc", "/usr/share/moved" or die $!'`, "")
	s.expect(t, `orphan=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.1; done`, "")
	s.expect(t, `sudo sh -c 'kill -TERM 1; kill -INT 1; modprobe loop'; echo alive`, "alive")

	before := time.Now().Unix()
	out, _ := s.try(t, `echo $EPOCHSECONDS`)
	const slack = 20 // the clock is set before the disks are mounted, on a busy host
	if now, _ := strconv.ParseInt(out, 10, 64); now < before-slack || now > time.Now().Unix()+slack {
		t.Errorf("the guest's clock says %s at %d", out, before)
	}
}

func (s *sandbox) testShell(t *testing.T) {
	must(t, s.StartPTY(within(t), link.PTY{ID: "shell", Cols: 100, Rows: 30}))
	p := s.attach(t, "shell")
	p.press(t, "", "dev@api")
	p.press(t, "echo $0 $(stty size) $(stat -c %U:%G $(tty))\r", "-bash 30 100 dev:tty")
	p.press(t, "sh -c 'echo $((6*7)); exec cat'\r", "42\r\n")
	p.press(t, "\x1a", "Stopped")
	p.press(t, "", "dev@api")
	p.press(t, "fg\r", "exec cat'\r\n")
	p.press(t, "é\x7fagain\r", "again\r\nagain\r\n")
	p.press(t, "\x03", "dev@api")
	p.press(t, "echo status $?\r", "status 130")
	must(t, s.ResizePTY(within(t), "shell", 120, 40))
	p.press(t, "sudo stty size\r", "40 120")
	p.press(t, "", "dev@api")
}

func (s *sandbox) testNetwork(t *testing.T) {
	s.expect(t, `curl -sS http://Docs.Example.test:8080/a http://203.0.113.9/b`, "docs.example.test 8080 /a\n203.0.113.9 80 /b")
	s.expect(t, fmt.Sprintf(`curl -sS -x 127.0.0.1:%d 'http://a.test/x?y' https://example.com/z`, link.ProxyPort), "a.test 80 /x?y\nexample.com 443 /z")
	s.expect(t, `getent ahostsv4 localhost api app.localhost | awk '/STREAM/ {print $1}' | uniq`, "127.0.0.1\n127.0.1.1\n127.0.0.1")
	s.expect(t, fmt.Sprintf(`python3 -c '
import socket
s = socket.create_connection(("echo.test", %d))
s.sendall(b"x" * 1000000)
s.shutdown(socket.SHUT_WR)
print(len(s.makefile("rb").read()))'`, echoPort), "1000000")
	s.expectFailure(t, fmt.Sprintf(`cat </dev/tcp/refused.test/%d`, resetPort), "Connection reset by peer")
	s.expectFailure(t, `echo x >/dev/udp/203.0.113.9/53`, "Operation not permitted")
	s.expectFailure(t, `echo x >/dev/tcp/2001:db8::1/80`, "Network is unreachable")
	s.expectFailure(t, `perl -MSocket -e 'socket S, AF_INET, SOCK_DGRAM, 1 or die "socket";
		send S, pack("Cx7", 8), 0, pack_sockaddr_in(0, inet_aton("203.0.113.9")) or die $!'`, "Operation not permitted")
}

func (s *sandbox) testTrust(t *testing.T) {
	s.expect(t, `curl -sS https://example.com/; sudo -i curl -sS https://example.com/root`, "example.com 443 /\nexample.com 443 /root")
	s.expect(t, `sudo /usr/lib/apt/apt-helper download-file https://example.com/apt /tmp/apt &>/dev/null; cat /tmp/apt`, "example.com 443 /apt")
	s.expect(t, `sudo -i printenv NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO`, "/etc/cohort/ca.pem\n/etc/ssl/certs/ca-certificates.crt")
}

func (s *sandbox) testFiles(t *testing.T) {
	packed := s.Pack(within(t), "/etc/sudoers.d")
	defer packed.Close()
	must(t, s.Unpack(within(t), "/mnt/new", packed))
	s.expect(t, `cd /mnt/new; stat -c '%U %a' . sudoers.d/dev`, "dev 755\ndev 440")
}

func (s *sandbox) testRedial(t *testing.T) {
	sent := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var got bytes.Buffer
	_, err := s.Exec(within(t), link.Command{Argv: []string{"cat"}, Stdin: bytes.NewReader(sent), Stdout: writerFunc(func(p []byte) (int, error) {
		const cutEvery = 256 << 10
		if got.Len()/cutEvery != (got.Len()+len(p))/cutEvery {
			s.cut()
		}
		return got.Write(p)
	})})
	must(t, err)
	if !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("got %d bytes that differ from the %d sent", got.Len(), len(sent))
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (s *sandbox) testNewEpoch(t *testing.T) {
	// The old epoch ends in the middle of a flood, which leaves bytes in the port.
	must(t, s.StartPTY(within(t), link.PTY{ID: "flood", Argv: []string{"yes"}}))
	_, err := io.CopyN(io.Discard, s.attach(t, "flood"), 100<<10)
	must(t, err)
	s.expect(t, `echo '192.0.2.1 mine' | sudo tee -a /etc/hosts >/dev/null; sudo date -s 2001-01-01 >/dev/null`, "")
	s.cut()

	status := s.connect(t, "fork")
	if status.FreshBoot || len(status.PTYs) != 2 || status.PTYs[1].ID != "shell" {
		t.Errorf("the second Setup reports %+v", status)
	}
	must(t, s.KillPTY(within(t), "flood"))
	p := s.attach(t, "shell")
	p.press(t, "", "status 130")
	p.press(t, "uname -n\r", "fork\r\n")
	s.expect(t, `grep -v localhost /etc/hosts; [ $EPOCHSECONDS -gt 1500000000 ]`, "127.0.1.1\tfork\n192.0.2.1 mine")
	s.expect(t, `grep -cxF "$(sed -n 2p $NODE_EXTRA_CA_CERTS)" $SSL_CERT_FILE`, "1")
}

// Programs are paused while one of Cohort's own commands has a full disk's reserve.
func (s *sandbox) testStartDuringALoan(t *testing.T) {
	s.expectFailure(t, `fallocate -l 2G ~/big || cat /dev/zero >~/rest`, "No space left")
	input, release := io.Pipe()
	lent, ended := make(chan struct{}), make(chan error, 1)
	announce := sync.OnceFunc(func() { close(lent) })
	go func() {
		defer announce()
		_, err := s.Exec(within(t), link.Command{
			Argv: []string{"sh", "-c", "echo; cat"}, Own: true, Stdin: input,
			Stdout: writerFunc(func(p []byte) (int, error) { announce(); return len(p), nil }),
		})
		ended <- err
	}()
	defer release.Close()
	<-lent
	must(t, s.StartPTY(within(t), link.PTY{ID: "late", Argv: []string{"sh", "-c", "read _; cat /proc/self/cgroup"}}))
	must(t, release.Close())
	must(t, <-ended)
	s.attach(t, "late").press(t, "\r", "/programs/more/main")
	must(t, s.KillPTY(within(t), "late"))
	s.expect(t, `rm ~/big ~/rest`, "")
}

func (s *sandbox) testShutdown(t *testing.T) {
	p := s.attach(t, "shell")
	p.press(t, "unset PROMPT_COMMAND\r", "unset PROMPT_COMMAND\r\n")
	p.press(t, "echo last $((6*7)) >kept; cat kept\r", "last 42")
	s.expect(t, `touch /tmp/stale; sudo touch /usr/bin/installed; mkfifo ready
		(trap 'echo asked >term; exit' TERM; echo >ready; sleep 1000 & wait) &
		read <ready`, "")
	must(t, s.Shutdown(within(t)))
	select {
	case <-s.machine.Done():
	case <-time.After(patience):
		t.Fatal("the machine did not end")
	}
	s.machine.Release()

	s.size.DiskBytes *= 2
	s.boot(t)
	s.expect(t, `cat kept term; ls /usr/bin/installed /usr/share/moved -d; ls /tmp; tail -1 ~/.bash_history`,
		"last 42\nasked\n/usr/bin/installed\n/usr/share/moved\necho last $((6*7)) >kept; cat kept")
	s.expect(t, `[ $(($(stat -f -c '%b*%S' .) >> 20)) -gt 1800 ]`, "")
	if log, _ := s.try(t, `sudo dmesg`); strings.Contains(log, "recovery") || !strings.Contains(log, "EXT4-fs") {
		t.Errorf("the disk was not clean:\n%s", log)
	}
}

func (s *sandbox) testPowerCut(t *testing.T) {
	s.expect(t, `echo synced >new; echo synced >~/new`, "")
	must(t, s.Sync(within(t)))
	must(t, s.machine.Kill())
	s.machine.Release()
	s.boot(t)
	s.expect(t, `cat new ~/new`, "synced\nsynced")
}
