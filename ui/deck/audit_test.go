package deck

import (
	"context"
	"errors"
	"testing"

	"cohort/session/trial/audit"
	"cohort/session/trial/report"
)

func TestAnAuditShowsWhatDidNotPassAndRunsAgain(t *testing.T) {
	u := newWorld(t, "api").attach(t, 100, 30)
	runs := 0
	u.ui.Session.Audit = func(_ context.Context, sandbox string, observer audit.Observer) error {
		if runs++; runs > 1 {
			return errors.New("cannot start a copy of " + sandbox)
		}
		observer.Result(report.Result{Group: "egress", Name: "http", Status: report.Pass})
		observer.Result(report.Result{Group: "egress", Name: "tcp", Status: report.Fail, Detail: "it arrived\x1b]52;c;x\a"})
		return nil
	}
	u.send(prefix + "I")
	u.sees("audit of api", "1 passed, 1 failed", "egress         ✓✗", "fail egress/tcp", "it arrived\uFFFD]52")
	u.send("q" + prefix + "I")
	u.sees("1 passed, 1 failed")
	u.send("r")
	u.sees("cannot start a copy of api")
}
