package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Host is another machine: a home without Cohort, and a real sshd in a network
// namespace. Its one cable leads to a second namespace, in which the user's ssh runs.
type Host struct {
	// User is the account there. Its commands are not run through ssh.
	*User
	SSH          string // the program that reaches it as "devbox"
	client, sshd int    // a process in each namespace
}

// Host makes a machine that this user's ssh knows as "devbox". Call it before the
// daemon starts. env is added to its sessions' environment.
func (u *User) Host(env ...string) *Host {
	u.T.Helper()
	if os.Getuid() != 0 {
		u.T.Skip("sshd needs root to run in a network namespace")
	}
	h := &Host{User: NewUser(u.T)}
	// The sandboxes must go while the host is still there.
	defer u.T.Cleanup(u.removeSandboxes)
	h.client, h.sshd = u.newNetwork(), u.newNetwork()
	u.T.Cleanup(func() { // A session that lost its connection while unplugged would never hear of it.
		for _, pid := range append(h.processes(h.sshd, "sshd\n"), h.processes(h.sshd, "sshd-session\n")...) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	h.ip(h.client, "link add cable type veth peer name cable netns "+strconv.Itoa(h.sshd))
	for pid, address := range map[int]string{h.client: "192.0.2.1/24", h.sshd: "192.0.2.2/24"} {
		h.ip(pid, "address add dev cable "+address)
		h.ip(pid, "link set cable up")
	}
	env = append([]string{"PATH=/usr/local/bin:/usr/bin:/bin"}, env...)
	config := h.serveSSH("192.0.2.2", 22, env, enter(h.sshd), enter(h.client))

	h.SSH = filepath.Join(u.Project("own-bin", "ssh", fmt.Sprintf("#!/bin/sh\nexec %s /usr/bin/ssh -F %s \"$@\"\n", strings.Join(enter(h.client), " "), config)), "ssh")
	Must(u.T, os.Chmod(h.SSH, 0o755))
	u.Env = append(u.Env, "PATH="+filepath.Dir(h.SSH)+":"+Bin(u.T)+":"+os.Getenv("PATH"))
	return h
}

// newNetwork returns a process in an empty network namespace, which ends with the test.
func (u *User) newNetwork() (pid int) {
	u.T.Helper()
	holder := exec.Command("unshare", "--net", "sh", "-c", "echo; exec cat")
	hold, err := holder.StdinPipe()
	Must(u.T, err)
	ready, err := holder.StdoutPipe()
	Must(u.T, err)
	Must(u.T, holder.Start())
	u.T.Cleanup(func() { hold.Close(); _ = holder.Wait() })
	_, err = ready.Read(make([]byte, 1))
	Must(u.T, err)
	return holder.Process.Pid
}

func enter(pid int) []string { return []string{"nsenter", "--net", "--target", strconv.Itoa(pid)} }

func (h *Host) in(pid int, args ...string) string {
	h.T.Helper()
	argv := append(enter(pid), args...)
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		h.T.Fatalf("%q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (h *Host) ip(pid int, command string) {
	h.T.Helper()
	h.in(pid, append([]string{"ip"}, strings.Fields(command)...)...)
}

// Unplug makes the host drop every packet, with no word to either side.
func (h *Host) Unplug() { h.ip(h.sshd, "address flush dev cable") }

// Plug undoes Unplug.
func (h *Host) Plug() { h.ip(h.sshd, "address add dev cable 192.0.2.2/24") }

// Listening lists the host's TCP and UDP ports that are open.
func (h *Host) Listening() (addresses []string) {
	h.T.Helper()
	for line := range strings.Lines(h.in(h.sshd, "ss", "-Hltun")) {
		addresses = append(addresses, strings.Fields(line)[4])
	}
	return addresses
}

// Clients returns the ids of the ssh processes that lead to the host.
func (h *Host) Clients() []int { return h.processes(h.client, "ssh\n") }

// Servers returns the ids of the processes that serve Cohort's sessions there.
func (h *Host) Servers() []int { return h.processes(h.sshd, "cohort\n") }

func (h *Host) processes(beside int, comm string) (pids []int) {
	network, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", beside))
	Must(h.T, err)
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range all {
		name, _ := os.ReadFile(process + "/comm")
		if own, _ := os.Readlink(process + "/ns/net"); own == network && string(name) == comm {
			pid, _ := strconv.Atoi(filepath.Base(process))
			pids = append(pids, pid)
		}
	}
	return pids
}
