package service

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strings"
)

// Logout says what systemd does to the daemon and its sandboxes when the user leaves.
type Logout struct {
	// Ends is true if they do not run on.
	Ends bool `json:"ends"`
	// Text has the fact and, on later lines, what to do. It is empty without systemd.
	Text string `json:"text"`
}

// logoutFacts is all that decides a Logout.
type logoutFacts struct {
	user      string
	installed bool
	lingers   bool
	logind    string // its config files, in the order in which they apply
	cgroup    string // of this process, which a daemon that it starts would share
}

// AtLogout looks only at files, so it works where the bus does not.
func (u Unit) AtLogout(ctx context.Context) Logout {
	account, err := user.Current()
	if !exists("/run/systemd/system") || err != nil {
		return Logout{}
	}
	// What cannot be read counts as systemd's default.
	logind, _ := exec.CommandContext(ctx, "systemd-analyze", "cat-config", "systemd/logind.conf").Output()
	cgroup, _ := os.ReadFile("/proc/self/cgroup")
	return logoutFacts{
		user: account.Username, installed: u.Installed(), lingers: exists("/var/lib/systemd/linger/" + account.Username),
		logind: string(logind), cgroup: string(cgroup),
	}.logout()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (c logoutFacts) logout() Logout {
	const install = "\nRun `cohort daemon install`, and `loginctl enable-linger`"
	underUserManager := strings.Contains(c.cgroup, "/user@")
	switch {
	case c.installed && c.lingers:
		return Logout{Text: "sandboxes outlive a logout, and a shutdown suspends them"}
	case c.installed:
		return Logout{true, "your last logout suspends every sandbox\nTo keep them running: loginctl enable-linger"}
	case underUserManager && !c.lingers:
		return Logout{true, "your last logout kills the daemon and every sandbox, along with this terminal's other programs" + install}
	case !underUserManager && c.killsSessions():
		return Logout{true, "logging out kills the daemon and every sandbox, as logind has KillUserProcesses=yes" + install +
			"\nTo serve another machine's --host, add " + c.user + " to KillExcludeUsers in logind.conf"}
	}
	return Logout{Text: "sandboxes outlive a logout, but a shutdown switches them off\nWith `cohort daemon install`, it suspends them"}
}

// killsSessions follows logind.conf(5).
func (c logoutFacts) killsSessions() bool {
	// The shipped file shows in a comment what the distribution built in.
	builtIn, set, lists := "yes", "", map[string][]string{}
	for line := range strings.Lines(c.logind) {
		key, value, _ := strings.Cut(line, "=")
		switch key, value = strings.TrimSpace(key), strings.TrimSpace(value); key {
		case "#KillUserProcesses":
			builtIn = value
		case "KillUserProcesses":
			set = value
		case "KillExcludeUsers", "KillOnlyUsers":
			if lists[key] = append(lists[key], strings.Fields(value)...); value == "" {
				lists[key] = nil
			}
		}
	}
	switch excluded, named := lists["KillExcludeUsers"]; {
	case slices.Contains(excluded, c.user), !named && c.user == "root":
		return false
	case len(lists["KillOnlyUsers"]) > 0:
		return slices.Contains(lists["KillOnlyUsers"], c.user)
	}
	return slices.Contains([]string{"yes", "y", "true", "t", "on", "1"}, strings.ToLower(cmp.Or(set, builtIn)))
}
