package daemon

import (
	"cohort/session/hosts"
	"cohort/vm/remote"
)

// Other machines and clusters, by their names for --host.
var (
	CheckHost = define("check-host", func(c *call, name string) (remote.Installation, error) {
		return c.manager.Hosts.Check(c.reporting(), name)
	})
	InstallHost = action("install-host", func(c *call, options hosts.InstallOptions) error {
		return c.manager.Hosts.Install(c.reporting(), options)
	})
)
