package daemon

import (
	"cohort/session/trial/record"
	"cohort/session/trial/replay"
)

// Replays.
var (
	Replay = define("replay", func(c *call, in replay.Options) (replay.Outcome, error) {
		return replay.Run(c.reporting(), c.manager, in, c.step)
	})
	Recording = define("recording", func(c *call, in SnapshotName) ([]record.Entry, error) {
		return replay.Inputs(c.ctx, c.manager, in.Sandbox, in.Label)
	})
	ForgetRecording = action("forget-recording", func(c *call, name string) error {
		sb, err := c.manager.Sandboxes.Get(name)
		if err != nil {
			return err
		}
		return c.manager.History.Forget(sb)
	})
)
