// Package audits runs a sandbox's audit and shows it on a page. Bubble Tea's
// goroutine owns the Model. An audit runs as a command, and reports through a channel.
package audits

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/trial/audit"
	"cohort/session/trial/report"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Model has each sandbox's latest audit. One goes on while its page is closed.
type Model struct {
	ui   *view.Common
	runs map[string]*run
}

type run struct {
	sandbox string
	page    *dialog.Page
	news    chan newsMsg
	report  report.Report
	step    vm.Step
	ended   bool
	err     error
}

// A newsMsg brings a step, a result, or the end.
type newsMsg struct {
	run    *run
	step   *vm.Step
	result *report.Result
	err    error
}

// New returns a model with no audits.
func New(ui *view.Common) *Model { return &Model{ui, map[string]*run{}} }

// Show opens the audit that a sandbox has, or else starts one.
func (m *Model) Show(sb session.Sandbox) tea.Cmd {
	if r := m.runs[sb.Name]; r != nil {
		return m.ui.Open(r.page)
	}
	return m.start(sb.Name)
}

func (m *Model) start(sandbox string) tea.Cmd {
	ctx, stop := context.WithCancel(context.Background())
	// The audit waits for no deck: news has room for all its results, and drops steps when it is half full.
	r := &run{sandbox: sandbox, news: make(chan newsMsg, 1024)}
	r.page = dialog.NewPage(m.ui, "audit of "+sandbox, 88, func(width int) []string { return r.lines(&m.ui.Look, width) })
	r.page.On("Esc", "hide", nil).On("x", "stop", view.Instant(func() { stop(); delete(m.runs, sandbox) }))
	m.runs[sandbox] = r
	work := func() tea.Msg {
		defer stop()
		r.news <- newsMsg{run: r, err: m.ui.Session.Audit(ctx, sandbox, audit.Observer{
			Step: func(step vm.Step) {
				if len(r.news) < cap(r.news)/2 {
					r.news <- newsMsg{run: r, step: &step}
				}
			},
			Result: func(result report.Result) { r.news <- newsMsg{run: r, result: &result} },
		})}
		return nil
	}
	return tea.Batch(m.ui.Open(r.page), work, r.next)
}

func (r *run) next() tea.Msg { return <-r.news }

// Update follows the audits, and forgets those of sandboxes that are gone.
func (m *Model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.StateMsg:
		maps.DeleteFunc(m.runs, func(sandbox string, _ *run) bool { return m.ui.Sandbox(sandbox).Name == "" })
	case newsMsg:
		switch r := msg.run; {
		case msg.step != nil:
			r.step = *msg.step
		case msg.result != nil:
			r.report.Results = append(r.report.Results, *msg.result)
		default:
			return m.end(r, msg.err)
		}
		return msg.run.next
	}
	return nil
}

func (m *Model) end(r *run, err error) tea.Cmd {
	r.ended, r.err = true, err
	r.page.ClearChoices().On("Esc", "close", nil).On("r", "run again", func() tea.Cmd { return m.start(r.sandbox) })
	failed := err != nil || r.report.Failed()
	if failed {
		r.page.Tone = &m.ui.Look.Danger
	}
	if errors.Is(err, context.Canceled) || slices.Contains(m.ui.Dialogs, view.Dialog(r.page)) {
		return nil
	}
	text := fmt.Sprintf("Its audit has ended: %s\n%s shows it", r.report.Summary(), m.ui.Keys.Label("audit"))
	return view.Send(view.NoticeMsg{Sandbox: r.sandbox, Text: text, Problem: failed})
}

// lines has the sum, a line for each family, and then all that did not pass, the gravest first.
func (r *run) lines(l *look.Look, width int) []string {
	lines := look.Wrap(l.Strong, r.report.Summary(), width)
	if r.err != nil {
		lines = look.Wrap(l.Danger, problem.Text(r.err), width)
	} else if !r.ended {
		lines = []string{look.Clip(l.Progress(l.Theme.Accent, r.step.Fraction, 24)+" "+l.Muted.Render(safetext.Line(r.step.Text)), width)}
	}
	lines = append(lines, "")
	for i, result := range r.report.Results {
		if i == 0 || result.Group != r.report.Results[i-1].Group {
			lines = append(lines, look.Fit(l.Text.Render(result.Group), 15))
		}
		lines[len(lines)-1] += statusTone(l, result.Status).Render(statusSigns[result.Status])
	}
	for _, status := range []report.Status{report.Fail, report.Unchecked, report.Exposed, report.Warn} {
		for _, result := range r.report.Results {
			if result.Status == status {
				heading := statusTone(l, status).Render(string(status)) + " " + l.Strong.Render(result.Group+"/"+result.Name) + " " + l.Muted.Render(result.Title)
				lines = slices.Concat(lines, []string{"", look.Clip(heading, width)}, look.Indent(l.Explain(result.Detail, width-2)))
			}
		}
	}
	return lines
}

func statusTone(l *look.Look, status report.Status) look.Tone {
	switch {
	case status.Fails():
		return l.Danger
	case status == report.Pass:
		return l.Good
	case status == report.Skip:
		return l.Muted
	}
	return l.Warning
}

var statusSigns = map[report.Status]string{report.Pass: "✓", report.Fail: "✗", report.Unchecked: "?", report.Exposed: "!", report.Warn: "!", report.Skip: "-"}
