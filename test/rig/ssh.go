package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// SSH starts a real sshd on loopback whose sessions have this user's
// environment. It returns a config file in which that server is "devbox".
func (u *User) SSH() (config string) {
	u.T.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(u.T, err)
	Must(u.T, listener.Close())
	return u.serveSSH("127.0.0.1", listener.Addr().(*net.TCPAddr).Port, nil, nil, nil)
}

// serveSSH adds env to the sessions' environment. The commands of the server and of
// the client that tries it start with the words in atServer and atClient.
func (u *User) serveSSH(address string, port int, env, atServer, atClient []string) (config string) {
	u.T.Helper()
	dir := u.Project(".ssh")
	key := filepath.Join(dir, "key")
	Must(u.T, u.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	if os.Getuid() == 0 {
		Must(u.T, os.MkdirAll("/run/sshd", 0o755))
	}
	environment := map[string]string{}
	for _, pair := range slices.Concat(u.Env, env) {
		name, _, _ := strings.Cut(pair, "=")
		environment[name] = `"` + pair + `"`
	}
	var setEnv string
	for _, pair := range environment {
		setEnv += " " + pair
	}
	u.Write(filepath.Join(dir, "sshd_config"), fmt.Sprintf(
		"ListenAddress %s:%d\nHostKey %s\nAuthorizedKeysFile %[3]s.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none\nSetEnv%s\n",
		address, port, key, setEnv))
	config = filepath.Join(dir, "config")
	u.Write(config, fmt.Sprintf(
		"Host devbox\nHostName %s\nPort %d\nIdentityFile %s\nIdentitiesOnly yes\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n",
		address, port, key))

	command := func(before []string, args ...string) *exec.Cmd {
		argv := slices.Concat(before, args)
		return exec.Command(argv[0], argv[1:]...)
	}
	sshd := command(atServer, "/usr/sbin/sshd", "-D", "-e", "-f", filepath.Join(dir, "sshd_config"))
	Must(u.T, sshd.Start())
	u.T.Cleanup(func() {
		_ = sshd.Process.Kill()
		_ = sshd.Wait() // It reports the kill.
	})
	Eventually(u.T, func() error {
		if out, err := command(atClient, "ssh", "-F", config, "devbox", "true").CombinedOutput(); err != nil {
			return fmt.Errorf("ssh: %w: %s", err, out)
		}
		return nil
	})
	return config
}
