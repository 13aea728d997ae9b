package daemon

import "cohort/vm/remote"

// Other machines, by their names for ssh.
var (
	CheckHost = define("check-host", func(c *call, name string) (remote.Installation, error) {
		return c.manager.Hosts.Check(c.reporting(), name)
	})
	InstallHost = action("install-host", func(c *call, name string) error { return c.manager.Hosts.Install(c.reporting(), name) })
)
