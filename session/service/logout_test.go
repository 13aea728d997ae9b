package service

import (
	"strings"
	"testing"
)

func TestLogout(t *testing.T) {
	const (
		debian  = "[Login]\n#KillUserProcesses=no\n#KillOnlyUsers=\n#KillExcludeUsers=root\n"
		kills   = debian + "# /etc/systemd/logind.conf.d/a.conf\nKillUserProcesses = True\n"
		desktop = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn.scope\n"
	)
	for name, test := range map[string]struct {
		logoutFacts
		ends bool
		says string
	}{
		"Debian":                   {logoutFacts{user: "ann", logind: debian}, false, "shutdown switches them off"},
		"systemd's own default":    {logoutFacts{user: "ann"}, true, "KillUserProcesses=yes"},
		"a drop-in":                {logoutFacts{user: "ann", logind: kills}, true, "cohort daemon install"},
		"lingering does not help":  {logoutFacts{user: "ann", logind: kills, lingers: true}, true, "KillUserProcesses=yes"},
		"a later drop-in":          {logoutFacts{user: "ann", logind: kills + "KillUserProcesses=no\n"}, false, "outlive"},
		"root":                     {logoutFacts{user: "root", logind: kills}, false, "outlive"},
		"root, no longer excluded": {logoutFacts{user: "root", logind: kills + "KillExcludeUsers=\n"}, true, "kills"},
		"excluded":                 {logoutFacts{user: "ann", logind: kills + "KillExcludeUsers=bob ann\n"}, false, "outlive"},
		"only others":              {logoutFacts{user: "ann", logind: kills + "KillOnlyUsers=bob\n"}, false, "outlive"},
		"only this user":           {logoutFacts{user: "ann", logind: debian + "KillOnlyUsers=ann\n"}, true, "kills"},
		"a desktop's terminal":     {logoutFacts{user: "ann", logind: debian, cgroup: desktop}, true, "last logout kills"},
		"the same, lingering":      {logoutFacts{user: "ann", logind: kills, cgroup: desktop, lingers: true}, false, "outlive"},
		"the unit":                 {logoutFacts{user: "ann", logind: kills, installed: true}, true, "enable-linger"},
		"the unit, lingering":      {logoutFacts{user: "ann", logind: kills, installed: true, lingers: true}, false, "shutdown suspends"},
	} {
		if got := test.logout(); got.Ends != test.ends || !strings.Contains(got.Text, test.says) {
			t.Errorf("%s: got %+v, want %v and %q", name, got, test.ends, test.says)
		}
	}
}
