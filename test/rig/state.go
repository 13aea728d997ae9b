package rig

import (
	"encoding/json"
	"fmt"
	"strings"
)

// These types spell the JSON fields out afresh, so that renaming one in the
// product fails a test.

// Sandbox is one entry of `ls --json`.
type Sandbox struct {
	Name, Project, State, Backend string
	Paused                        string
	Tier                          int
	Emulated                      bool
}

// Lease is one entry of `lease ls --json`.
type Lease struct {
	ID, Sandbox, Secret, Expires, State string
	Hosts                               []string
	Uses                                int
}

// Decision is one line of `egress log --json`.
type Decision struct {
	Time, Sandbox, Verdict, Host, Method, Path, Rule, Lease string
	Port, Count                                             int
	Leak                                                    bool
}

// Sandboxes returns the sandboxes by name.
func (u *User) Sandboxes() map[string]Sandbox {
	u.T.Helper()
	var list []Sandbox
	u.JSON(&list, "ls")
	byName := map[string]Sandbox{}
	for _, sandbox := range list {
		byName[sandbox.Name] = sandbox
	}
	return byName
}

// WaitState waits until a sandbox has the state.
func (u *User) WaitState(sandbox, state string) {
	u.T.Helper()
	Eventually(u.T, func() error {
		if now := u.Sandboxes()[sandbox].State; now != state {
			return fmt.Errorf("%s is %q, not %s", sandbox, now, state)
		}
		return nil
	})
}

// Lease returns a sandbox's only lease.
func (u *User) Lease(sandbox string) Lease {
	u.T.Helper()
	var leases []Lease
	if u.JSON(&leases, "lease", "ls", sandbox); len(leases) != 1 {
		u.T.Fatalf("%s has the leases %+v, want one", sandbox, leases)
	}
	return leases[0]
}

// Decisions returns a sandbox's log.
func (u *User) Decisions(sandbox string) (log []Decision) {
	u.T.Helper()
	for line := range strings.Lines(u.Run("egress", "log", sandbox, "--json")) {
		var decision Decision
		Must(u.T, json.Unmarshal([]byte(line), &decision))
		log = append(log, decision)
	}
	return log
}

// Panes returns the ids of a sandbox's panes.
func (u *User) Panes(sandbox string) (ids []string) {
	u.T.Helper()
	var panes []struct {
		ID      int
		Sandbox string
	}
	u.JSON(&panes, "pane", "ls")
	for _, pane := range panes {
		if pane.Sandbox == sandbox {
			ids = append(ids, fmt.Sprint(pane.ID))
		}
	}
	return ids
}

// WaitPane waits until a pane's screen or history has text, and returns them both.
func (u *User) WaitPane(id, text string) (all string) {
	u.T.Helper()
	Eventually(u.T, func() error {
		if all = u.Run("pane", "capture", id, "--history"); !strings.Contains(all, text) {
			return fmt.Errorf("waited for %q, but pane %s shows:\n%s", text, id, all)
		}
		return nil
	})
	return all
}

// SetSecret stores a secret, and pins it to the hosts, if there are any.
func (u *User) SetSecret(name, value string, hosts ...string) {
	u.T.Helper()
	if result := u.Pipe(value+"\n", "secret", "set", name, "--host="+strings.Join(hosts, ",")); result.Status != 0 {
		u.T.Fatalf("secret set: %+v", result)
	}
}

// WaitPaused waits until a sandbox is paused for a reason that has the text, or with "" until it is not paused.
func (u *User) WaitPaused(sandbox, reason string) {
	u.T.Helper()
	Eventually(u.T, func() error {
		if now := u.Sandboxes()[sandbox].Paused; !strings.Contains(now, reason) || reason == "" && now != "" {
			return fmt.Errorf("the reason why %s is paused is %q, not %q", sandbox, now, reason)
		}
		return nil
	})
}
