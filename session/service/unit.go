// Package service runs the daemon as a systemd user unit, and says what a logout
// does to it. It holds no state and starts no goroutines.
package service

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"cohort/session/home"
	"cohort/vm/problem"
)

// passedOn has the variables that bear on the daemon, which systemd would not give it.
var passedOn = []string{
	"PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "DOCKER_CONFIG",
	"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy",
}

const unitText = `# Written by "cohort daemon install". Put changes in a drop-in: systemctl --user edit %[1]s
[Unit]
Description=Cohort, terminals for coding agents
Documentation=man:cohort(1)
StartLimitBurst=20

[Service]
Type=notify
%[2]s
# With no daemon left, as after "cohort daemon stop", this does nothing.
ExecStop=%[3]s daemon stop --suspend
# systemd gives all of a user's units two minutes at a shutdown.
TimeoutStopSec=110
# Sandboxes outlive a daemon that is stopped, upgraded or killed.
KillMode=process
OOMPolicy=continue
Restart=on-failure
RestartPreventExitStatus=1
WorkingDirectory=/
StandardOutput=append:%[4]s
StandardError=inherit
%[5]s
[Install]
WantedBy=default.target
`

// Unit is the unit of one home's daemon, whether or not it is installed.
type Unit struct {
	Name, Path string
	home       home.Home
	program    string
}

// For names the unit of a home and of this program.
func For(h home.Home) (Unit, error) {
	u := Unit{Name: "cohort.service", home: h}
	if h.Moved {
		u.Name = fmt.Sprintf("cohort-%.4x.service", sha256.Sum256([]byte(h.State)))
	}
	config, configErr := os.UserConfigDir()
	program, err := os.Executable()
	u.Path, u.program = filepath.Join(config, "systemd", "user", u.Name), program
	return u, errors.Join(configErr, err)
}

func literal(text string) string { return strings.ReplaceAll(text, "%", "%%") }

func quote(word string) string { return literal(strconv.Quote(word)) }

func (u Unit) startLine() string { return "ExecStart=" + quote(u.program) + " daemon run" }

func (u Unit) text() string {
	var environment strings.Builder
	set := func(name, value string) { fmt.Fprintf(&environment, "Environment=%s\n", quote(name+"="+value)) }
	if u.home.Moved {
		set("COHORT_HOME", u.home.State)
	}
	set("COHORT_CACHE", u.home.Cache)
	for _, name := range passedOn {
		if value := os.Getenv(name); value != "" {
			set(name, value)
		}
	}
	return fmt.Sprintf(unitText, u.Name, u.startLine(), quote(u.program), literal(u.home.Log()), &environment)
}

// enablingLink is what `systemctl enable` would make, which needs systemd to be running.
func (u Unit) enablingLink() string {
	return filepath.Join(filepath.Dir(u.Path), "default.target.wants", u.Name)
}

// Write installs the unit and has it start at each login. It is private, as a proxy's URL may hold a password.
func (u Unit) Write() error {
	if strings.ContainsAny(u.program, "\"'\\\n") || strings.Contains(u.home.Log(), "\n") {
		return problem.New("systemd cannot run %q with the log %q", u.program, u.home.Log()).Hint("Use paths with no quote, backslash or line break")
	}
	if err := errors.Join(u.home.Create(), os.MkdirAll(filepath.Dir(u.enablingLink()), 0o755), u.Delete()); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(u.Path, []byte(u.text()), 0o600), os.Symlink(u.Path, u.enablingLink()))
}

// Delete undoes Write.
func (u Unit) Delete() error {
	return errors.Join(os.RemoveAll(u.enablingLink()), os.RemoveAll(u.Path))
}

// Exists reports whether the home has a unit, for whichever program.
func (u Unit) Exists() bool {
	_, err := os.Stat(u.Path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Installed reports whether the unit is there, and runs this program.
func (u Unit) Installed() bool {
	text, _ := os.ReadFile(u.Path) // One that cannot be read is of no use to systemd either.
	return strings.Contains(string(text), "\n"+u.startLine()+"\n")
}

// Reload makes the user's systemd read its units again.
func Reload(ctx context.Context) error { return systemctl(ctx, "daemon-reload") }

// Start returns once the daemon listens.
func (u Unit) Start(ctx context.Context) error { return systemctl(ctx, "start", u.Name) }

func systemctl(ctx context.Context, args ...string) error {
	said, err := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...).CombinedOutput()
	if err != nil && len(said) > 0 {
		return errors.New(strings.TrimSpace(string(said)))
	}
	return err
}

// NotifyReady tells systemd, if that started this process, that the daemon listens.
func NotifyReady() error {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	os.Unsetenv("NOTIFY_SOCKET") // A container runtime would hand it to a sandbox.
	conn, err := net.Dial("unixgram", socket)
	if err != nil {
		return err
	}
	_, err = conn.Write([]byte("READY=1"))
	return errors.Join(err, conn.Close())
}
