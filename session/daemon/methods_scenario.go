package daemon

import (
	"cohort/session/pane"
	"cohort/session/trial/report"
	"cohort/session/trial/scenario"
)

// Scenarios. Test sends each result as an event.
var (
	Test = define("test", func(c *call, in scenario.Options) (scenario.Outcome, error) {
		return scenario.Runner{
			Manager: c.manager, Empty: c.manager.Trials.EmptyProject(), Progress: c.step,
			Emit: func(result report.Result) error { return c.emit(Event{Result: &result}) },
		}.Run(c.ctx, in)
	})
	ReviewScenario = define("review-scenario", func(c *call, in scenario.Review) (scenario.Request, error) { return in.Ask(c.reporting(), c.manager) })
	TrustScenario  = action("trust-scenario", func(c *call, in scenario.Request) error { return c.manager.Trials.TrustScenario(in.Path, in.Digest) })
	Reopen         = define("reopen", func(c *call, in SnapshotName) (pane.Info, error) {
		return c.manager.Launcher.Reopen(c.reporting(), in.Sandbox, in.Label)
	})
)
