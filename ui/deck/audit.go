package deck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"

	"cohort/session"
	"cohort/session/trial/audit"
	"cohort/session/trial/report"
	"cohort/ui/tty"
	"cohort/vm"
)

const auditWidth = 88

// An auditor runs an audit that ends with ctx, or with the deck.
type auditor func(ctx context.Context, sandbox string, observer audit.Observer) error

func newAuditor(deck context.Context, manager *session.Manager) auditor {
	return func(ctx context.Context, sandbox string, observer audit.Observer) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(deck, cancel)()
		_, err := audit.Run(ctx, manager, audit.Options{Sandbox: sandbox}, tty.Render, observer)
		return err
	}
}

// An auditing is a sandbox's latest audit. It goes on while its page is closed.
type auditing struct {
	page
	sandbox string
	run     report.Report
	step    vm.Step
	ended   bool
	err     error
}

// showAudit shows the audit that there is, or else starts one.
func (m *model) showAudit(sb session.Sandbox) {
	if a := m.audits[sb.Name]; a != nil {
		m.open(&a.page)
		return
	}
	m.startAudit(sb.Name)
}

func (m *model) startAudit(sandbox string) {
	ctx, stop := context.WithCancel(context.Background())
	a := &auditing{sandbox: sandbox}
	a.page = page{title: "audit of " + sandbox, tone: accent, width: auditWidth, body: a.lines, choices: []choice{
		{hint{"Esc", "hide"}, nil},
		{hint{"x", "stop"}, func(m *model) { stop(); delete(m.audits, sandbox) }},
	}}
	m.audits[sandbox] = a
	m.open(&a.page)

	// The audit waits for no deck: news has room for all its results, and drops steps when it is half full.
	news, auditor := make(chan effect, 1024), m.auditor
	m.later(func(context.Context) effect {
		defer stop()
		err := auditor(ctx, sandbox, audit.Observer{
			Step: func(step vm.Step) {
				if len(news) < cap(news)/2 {
					news <- func(*model) { a.step = step }
				}
			},
			Result: func(result report.Result) { news <- func(*model) { a.run.Results = append(a.run.Results, result) } },
		})
		news <- func(m *model) { a.end(m, err) }
		return func(*model) {}
	})
	a.follow(m, news)
}

// follow applies the news in order, until the audit has ended.
func (a *auditing) follow(m *model, news <-chan effect) {
	m.later(func(context.Context) effect {
		next := <-news
		return func(m *model) {
			if next(m); !a.ended {
				a.follow(m, news)
			}
		}
	})
}

func (a *auditing) end(m *model, err error) {
	a.ended, a.err = true, err
	a.choices = []choice{{hint{"Esc", "close"}, nil}, {hint{"r", "run again"}, func(m *model) { m.startAudit(a.sandbox) }}}
	failed := err != nil || a.run.Failed()
	if failed {
		a.tone = danger
	}
	if !errors.Is(err, context.Canceled) && !m.isOpen(&a.page) {
		text := fmt.Sprintf("Its audit has ended: %s\n%s shows it", a.run.Summary(), m.keymap.label("audit"))
		m.post(message{Notice: session.Notice{Time: m.now, Sandbox: a.sandbox, Text: text, Problem: failed}})
	}
}

// lines has the sum, a line for each family, and then all that did not pass, the gravest first.
func (a *auditing) lines(m *model, width int) []string {
	l := m.look
	lines := wrap(l.strong, a.run.Summary(), width)
	if a.err != nil {
		lines = wrap(l.danger, a.err.Error(), width)
	} else if !a.ended {
		lines = []string{clip(l.bar(l.accent, a.step.Fraction, 24)+" "+l.muted.Render(tty.Safe(a.step.Text)), width)}
	}
	lines = append(append(lines, ""), a.families(l, width)...)
	for _, status := range []report.Status{report.Fail, report.Unchecked, report.Exposed, report.Warn} {
		for _, result := range a.run.Results {
			if result.Status == status {
				heading := statusTone(l, status).Render(string(status)) + " " + l.strong.Render(result.Group+"/"+result.Name) + " " + l.muted.Render(result.Title)
				lines = slices.Concat(lines, []string{"", clip(heading, width)}, indent(l.explain(result.Detail, width-2)))
			}
		}
	}
	return lines
}

func statusTone(l look, status report.Status) lipgloss.Style {
	switch {
	case status.Fails():
		return l.danger
	case status == report.Pass:
		return l.good
	case status == report.Skip:
		return l.muted
	}
	return l.warning
}

var statusSigns = map[report.Status]string{report.Pass: "✓", report.Fail: "✗", report.Unchecked: "?", report.Exposed: "!", report.Warn: "!", report.Skip: "-"}

func (a *auditing) families(l look, width int) (lines []string) {
	var family string
	var signs strings.Builder
	for _, result := range a.run.Results {
		if result.Group != family {
			family, lines = result.Group, append(lines, "")
			signs.Reset()
		}
		signs.WriteString(statusTone(l, result.Status).Render(statusSigns[result.Status]))
		lines[len(lines)-1] = clip(fit(l.text.Render(family), 15)+signs.String(), width)
	}
	return lines
}
