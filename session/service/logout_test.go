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
		circumstances
		ends bool
		says string
	}{
		"Debian":                   {circumstances{user: "ann", logind: debian}, false, "shutdown switches them off"},
		"systemd's own default":    {circumstances{user: "ann"}, true, "KillUserProcesses=yes"},
		"a drop-in":                {circumstances{user: "ann", logind: kills}, true, "cohort daemon install"},
		"lingering does not help":  {circumstances{user: "ann", logind: kills, lingers: true}, true, "KillUserProcesses=yes"},
		"a later drop-in":          {circumstances{user: "ann", logind: kills + "KillUserProcesses=no\n"}, false, "outlive"},
		"root":                     {circumstances{user: "root", logind: kills}, false, "outlive"},
		"root, no longer excluded": {circumstances{user: "root", logind: kills + "KillExcludeUsers=\n"}, true, "kills"},
		"excluded":                 {circumstances{user: "ann", logind: kills + "KillExcludeUsers=bob ann\n"}, false, "outlive"},
		"only others":              {circumstances{user: "ann", logind: kills + "KillOnlyUsers=bob\n"}, false, "outlive"},
		"only this user":           {circumstances{user: "ann", logind: debian + "KillOnlyUsers=ann\n"}, true, "kills"},
		"a desktop's terminal":     {circumstances{user: "ann", logind: debian, cgroup: desktop}, true, "last logout kills"},
		"the same, lingering":      {circumstances{user: "ann", logind: kills, cgroup: desktop, lingers: true}, false, "outlive"},
		"the unit":                 {circumstances{user: "ann", logind: kills, installed: true}, true, "enable-linger"},
		"the unit, lingering":      {circumstances{user: "ann", logind: kills, installed: true, lingers: true}, false, "shutdown suspends"},
	} {
		if got := test.logout(); got.Ends != test.ends || !strings.Contains(got.Text, test.says) {
			t.Errorf("%s: got %+v, want %v and %q", name, got, test.ends, test.says)
		}
	}
}
