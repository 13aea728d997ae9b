//go:build long

package test

import (
	"os"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

func TestLongAShellInAVM(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Run("up", u.Project("app", "README", ""), "--backend", "qemu")
	term := u.Terminal(80, 24)
	term.Line("cohort exec -t app -- sh -c 'echo $((6*7)); exec sed s/ping/pong/'")
	term.Wait("42")
	u.Run("suspend", "app")
	term.Wait("app is suspended")
	term.Keys("Enter")
	term.Line("ping 1")
	term.Wait("pong 1")

	u.Run("fork", "app", "copy")
	rig.Eventually(t, func() error { return expect(u.Sh("copy", "echo left $(pgrep -cx sed)"), "left 0") })
	term.Line("ping 2")
	term.Wait("pong 2")
	checkSFTP(u, "app")
}

func TestLongSSHToAnotherHostsSandbox(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Host("PATH=" + rig.Bin(t) + ":" + os.Getenv("PATH"))
	u.Run("up", u.Project("app", "README", ""), "--backend", "container", "--host", "devbox")
	checkSFTP(u, "app")
}

func checkSFTP(u *rig.User, sandbox string) {
	u.Write(filepath.Join(u.Dir, "ssh-config"), u.Run("ssh-config")+"\n")
	u.Script(u.Dir, "echo sent >file; scp -F ssh-config file "+sandbox+".cohort:/tmp/")
	rig.Equal(u.T, "the copy", u.Sh(sandbox, "cat /tmp/file"), "sent")
}
