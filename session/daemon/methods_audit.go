package daemon

import (
	"cohort/session/trial/audit"
	"cohort/session/trial/report"
	"cohort/vm"
)

// Audit tests a sandbox's walls. Each result also comes as an event.
var Audit = define("audit", func(c *call, in audit.Options) (report.Report, error) {
	// A client that has gone has cancelled the call too.
	return audit.Run(c.ctx, c.manager, in, c.render, audit.Observer{
		Step:   func(step vm.Step) { _ = c.emit(Event{Step: &step}) },
		Result: func(result report.Result) { _ = c.emit(Event{Result: &result}) },
	})
})
