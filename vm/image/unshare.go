package image

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// confine is the shell script around every command of a build.
//
// It mounts the current folder on /tmp, out of the host's sight. The build thus
// uses the cache's disk, under a name that apt can parse and with no private
// folder above it.
//
// It dies when its standard input ends, as that does when Cohort dies in any
// way. The kernel then ends the PID namespace with every process and mount.
const confine = `set -e
exec 3<&0 </dev/null
(read -r _ <&3 || kill -KILL $$) >/dev/null 2>&1 &
mount --make-rprivate /
mount --no-canonicalize --bind . /tmp
cd /tmp
sh -c "$1" 3<&-`

// unshared runs a shell command as root in new mount and PID namespaces, with
// dir as its /tmp. An ordinary user becomes root through the subuid range.
// mmdebstrap makes the namespaces, because Ubuntu lets only listed programs do so.
func unshared(ctx context.Context, dir, command string, stdout, stderr io.Writer) error {
	cmd := exec.CommandContext(ctx, "mmdebstrap", "--unshare-helper", "sh", "-c", confine, "sh", command)
	cmd.Dir, cmd.Env = dir, buildEnv()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // no terminal to prompt on or take signals from
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel = lifeline.Close
	cmd.WaitDelay = 30 * time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("mmdebstrap: %w", err)
	}
	return nil
}

// emptyAsRoot removes what a build left in dir under other users' ids.
func emptyAsRoot(dir string) error {
	return unshared(context.Background(), dir, "find /tmp -mindepth 1 -delete", io.Discard, io.Discard)
}

// buildEnv passes on nothing of the user's but the way to the network.
func buildEnv() []string {
	env := []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp", "LC_ALL=C.UTF-8"}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
