package daemon

import "context"

// suspendAll keeps its name and shape in every version: at a shutdown, the binary
// that systemd runs may be newer than the daemon.
var suspendAll = action("suspend-all", func(c *call, _ None) error { return c.manager.Sandboxes.SuspendAll(c.reporting()) })

// SuspendAll suspends or shuts down this machine's sandboxes. It starts no daemon.
func (c Client) SuspendAll(ctx context.Context) error {
	_, err := suspendAll.call(ctx, c, None{}, c.dialRunning)
	return err
}
