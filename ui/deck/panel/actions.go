package panel

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/access"
	"cohort/session/config"
	"cohort/session/layout"
	"cohort/ui/deck/agents"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/safetext"
)

// Actions are the panel's keys.
func (m *Model) Actions() []*keys.Action {
	move := func(name, defaults, family string, rows int) *keys.Action {
		return &keys.Action{Name: "panel-" + name, Keys: defaults, Help: family, Family: family, OnlyLooks: true, Run: view.Instant(func() { m.move(rows) })}
	}
	on := func(run func(entry) tea.Cmd) func() tea.Cmd {
		return func() tea.Cmd {
			if e := m.selection(); e.id != nil {
				return run(e)
			}
			return m.ui.Flash("Nothing is selected.")
		}
	}
	grant := func(g access.Grant) func() tea.Cmd { return on(func(e entry) tea.Cmd { return m.grant(e, g) }) }
	return []*keys.Action{
		move("up", "Up k", "select", -1), move("down", "Down j", "select", +1),
		move("page-up", "PgUp C-u", "select by tens", -10), move("page-down", "PgDn C-d", "select by tens", +10),
		move("first", "g Home", "select the first, the last", math.MinInt32), move("last", "G End", "select the first, the last", math.MaxInt32),
		{Name: "panel-section", Keys: "Tab", Help: "go to the next section", OnlyLooks: true, Run: view.Instant(m.nextSection)},
		{Name: "panel-detail", Keys: "Enter", Help: "show the detail and the rule", OnlyLooks: true, Run: on(m.openDetail)},
		{Name: "panel-once", Keys: "o", Help: "allow once", Run: on(func(e entry) tea.Cmd { return m.answer(e, true) })},
		{Name: "panel-hour", Keys: "h", Help: "allow for an hour", Run: grant(access.Grant{For: time.Hour})},
		{Name: "panel-always", Keys: "a", Help: "always allow in this project", Run: grant(access.Grant{})},
		{Name: "panel-everywhere", Keys: "A", Help: "always allow in all projects", Run: grant(access.Grant{AllProjects: true})},
		{Name: "panel-deny", Keys: "d", Help: "deny", Run: on(m.deny)},
		{Name: "panel-deny-always", Keys: "D", Help: "always deny in this project", Run: grant(access.Grant{Deny: true})},
		{Name: "panel-unread", Keys: "u", Help: "pass the host's TLS unread", Run: on(m.passUnread)},
		{Name: "panel-revoke", Keys: "r", Help: "revoke the lease", Run: func() tea.Cmd { return m.withLease(m.confirmRevoke) }},
		{Name: "panel-renew", Keys: "n", Help: "renew the lease", Run: func() tea.Cmd { return m.withLease(m.renew) }},
		{Name: "panel-cut-off", Keys: "x", Help: "cut a sandbox off or back on", Run: m.toggleCutOff},
		{Name: "panel-filter", Keys: "/", Help: "filter by text", OnlyLooks: true, Run: view.Instant(func() { m.filter, m.typing = *dialog.NewField("", ""), true })},
		{Name: "panel-sandbox", Keys: "s", Help: "filter by sandbox", OnlyLooks: true, Run: view.Instant(m.filterNextSandbox)},
		{Name: "panel-verdict", Keys: "v", Help: "filter by verdict", OnlyLooks: true, Run: view.Instant(m.filterNextVerdict)},
		{Name: "panel-leave", Keys: "Esc q", Help: "go back to the panes", OnlyLooks: true, Run: view.Instant(func() { m.markReviewed(); m.Blur() })},
	}
}

func (m *Model) filterNextSandbox() {
	names := []string{""}
	for _, sb := range m.ui.State.Sandboxes {
		names = append(names, sb.Name)
	}
	m.sandbox = layout.Step(names, m.sandbox, 1)
	m.reload()
	slices.SortStableFunc(m.all, func(a, b egress.Decision) int { return a.Time.Compare(b.Time) }) // Its older rows may only now have come.
	m.refilter()
}

func (m *Model) filterNextVerdict() {
	m.verdict = layout.Step([]egress.Verdict{"", egress.Deny, egress.Allow}, m.verdict, 1)
	m.refilter()
}

func (m *Model) answer(e entry, allow bool) tea.Cmd {
	q := e.question
	if q == nil {
		return m.ui.Flash("Only a connection that is being held can be allowed once.")
	}
	m.selectQuestionAfter(e)
	done := fmt.Sprintf("%s %s once.", map[bool]string{true: "Allowed", false: "Denied"}[allow], subject(q.Host, q.Port, q.GrantTool()))
	return m.ui.Await(view.Attempt(done, func(context.Context) error { return m.ui.Session.Access.Answer(q.ID, allow) }))
}

// selectQuestionAfter moves on to a question that was in view with the one just answered.
func (m *Model) selectQuestionAfter(answered entry) {
	if answered.question != nil && m.isSelected(answered) {
		m.selected = view.Find(m.questions, func(e entry) bool { return e.id != answered.id }).id
	}
}

func (m *Model) deny(e entry) tea.Cmd {
	if e.question != nil {
		return m.answer(e, false)
	}
	return m.grant(e, access.Grant{Deny: true})
}

// grant adds a rule about an entry's host.
func (m *Model) grant(e entry, g access.Grant) tea.Cmd {
	g.Sandbox = e.sandbox
	switch d := e.decision; {
	case e.question != nil:
		g.Host, g.Port, g.Tool = e.question.Host, e.question.Port, e.question.GrantTool()
	case d == nil || d.Host == "":
		return m.ui.Flash("Select a row that names a host.")
	case !g.Deny && d.Verdict == egress.Deny && !d.Grantable():
		return m.ui.Flash("An allow would not change this: %s.", d.Why())
	case !g.Deny && d.Verdict == egress.Allow && d.Reason != egress.ReasonAnswered:
		return m.ui.Flash("That is allowed already.") // A grant could be wider than the rule that allows it.
	default:
		g.Host, g.Port, g.Tool = d.Host, d.Port, d.GrantTool()
	}
	target := subject(g.Host, g.Port, g.Tool)
	if g.Port == 80 || g.Port == 443 {
		g.Port = 0
	}
	add := func() tea.Cmd {
		m.selectQuestionAfter(e)
		return view.Attempt(describeGrant(g, target), func(context.Context) error { return m.ui.Session.Access.Grant(g) })
	}
	switch {
	case g.Deny:
		return dialog.Confirm(m.ui, "Always deny "+target+"?", "In the project of "+g.Sandbox+" this beats every allow, until you delete it from "+config.GrantsFile+".", "deny", add)
	case e.decision != nil && e.decision.Reason == egress.ReasonRequest:
		return dialog.Confirm(m.ui, "Allow all of "+target+"?", "A rule limits this host to some methods and paths. This allows every one.", "allow", add)
	}
	return add()
}

// subject names what a grant or an answer is about.
func subject(host string, port int, tool string) string {
	if tool != "" {
		return safetext.Line(tool) + " at " + hostPort(host, port)
	}
	return hostPort(host, port)
}

// passUnread sets inspect = false for a host whose TLS failed when it was read.
func (m *Model) passUnread(e entry) tea.Cmd {
	d := e.decision
	if d == nil || d.Reason != egress.ReasonCertificate {
		return m.ui.Flash("Select a row that is marked CERT.")
	}
	return view.Attempt("All of "+hostPort(d.Host, d.Port)+" now passes unread for "+d.Sandbox+".", func(context.Context) error {
		return m.ui.Session.Access.Grant(access.Grant{Sandbox: d.Sandbox, Host: d.Host, Port: d.Port, Unread: true})
	})
}

func describeGrant(g access.Grant, target string) string {
	switch {
	case g.Deny:
		return "Denied " + target + " for " + g.Sandbox + "."
	case g.AllProjects:
		return "Allowed " + target + " for all projects."
	case g.For > 0:
		return "Allowed " + target + " for " + g.Sandbox + ", for an hour."
	}
	return "Allowed " + target + " for " + g.Sandbox + "."
}

// withLease acts on the lease that is selected, that the selected request used,
// or that is the only one. Otherwise it goes to the leases.
func (m *Model) withLease(run func(lease.Lease) tea.Cmd) tea.Cmd {
	if len(m.leases) == 0 {
		return m.ui.Flash("There are no leases.")
	}
	selected := m.selection()
	i := slices.IndexFunc(m.leases, func(e entry) bool {
		return e.id == selected.id || selected.decision != nil && e.id == selected.decision.Lease || len(m.leases) == 1
	})
	if m.selected = m.leases[max(i, 0)].id; i < 0 {
		return m.ui.Flash("Select the lease, and press the key again.")
	}
	return run(*m.leases[i].lease)
}

func (m *Model) confirmRevoke(l lease.Lease) tea.Cmd {
	if l.IsSignIn() {
		return agents.SignOut(m.ui, m.ui.Sandbox(l.Sandbox))
	}
	revoke := view.Attempt("Revoked "+l.Secret+" from "+l.Sandbox+".", func(context.Context) error { return m.ui.Session.Access.Revoke(l.ID) })
	return dialog.Confirm(m.ui, "Revoke "+l.Secret+" from "+l.Sandbox+"?", "Its token stops working at once, also on open connections, until you renew the lease.", "revoke", dialog.Then(revoke))
}

func (m *Model) renew(l lease.Lease) tea.Cmd {
	return view.Attempt("Renewed "+l.Secret+" for "+l.Sandbox+".", func(context.Context) error { return m.ui.Session.Access.Renew(l.ID) })
}

// target is the sandbox of the selected entry, or else of the focused pane.
func (m *Model) target() session.Sandbox {
	return m.ui.Sandbox(cmp.Or(m.selection().sandbox, m.sandbox, m.ui.Focused().Sandbox))
}

// toggleCutOff cuts at once, and asks before it connects again.
func (m *Model) toggleCutOff() tea.Cmd {
	sb := m.target()
	toggle := func(context.Context) error { return m.ui.Session.Access.CutOff(sb.Name, !sb.CutOff) }
	switch {
	case sb.Name == "":
		return m.ui.Flash("Nothing is selected.")
	case sb.CutOff:
		return dialog.Confirm(m.ui, "Connect "+sb.Name+" again?", "Its rules and leases then apply as before.", "connect", dialog.Then(view.Attempt(sb.Name+" is connected again.", toggle)))
	}
	return view.Attempt(sb.Name+" is cut off from the network.", toggle)
}

// openDetail shows all that is known of an entry, with the keys that act on it.
func (m *Model) openDetail(e entry) tea.Cmd {
	const labelWidth = 9
	l := &m.ui.Look
	p := dialog.NewPage(m.ui, "detail", dialog.ListWidth+4, func(width int) (lines []string) {
		for _, fact := range m.facts(m.selection()) {
			lines = append(lines, look.Hanging(l.Muted.Render(look.Fit(fact[0], labelWidth)), look.Wrap(l.Text, fact[1], width-labelWidth))...)
		}
		return lines
	})
	p.Valid = func() bool { return m.selection().id == e.id }
	for _, hint := range m.entryHints(e) {
		h := hint.Help()
		a := view.Find(m.ui.Keys.Actions, func(a *keys.Action) bool { return a.Scope == keys.InPanel && m.ui.Keys.Key(a.Name) == h.Key })
		p.On(h.Key, h.Desc, func() tea.Cmd { return m.ui.Do(a) })
	}
	return m.ui.Open(p.On("Enter", "close", nil))
}

// facts describes an entry as labels and values. Empty values do not show.
func (m *Model) facts(e entry) [][2]string {
	request := func(method, host string, port int, path string) string {
		if host == "" {
			return ""
		}
		return egress.Decision{Method: method, Host: host, Port: port, Path: path}.Request()
	}
	facts := [][2]string{{"sandbox", e.sandbox}}
	switch d, q, le := e.decision, e.question, e.lease; {
	case d != nil:
		_, wayOut, _ := strings.Cut(d.Explain(), "\n")
		if d.Grantable() {
			wayOut = ""
		}
		var latest string
		if paths := m.paths[identity(*d)]; len(paths) > 1 {
			latest = strings.Join(paths[:min(len(paths), pathsInDetail)], "\n")
		}
		return append(facts, [][2]string{
			{"request", request(d.Method, d.Host, d.Port, d.Path)}, {"latest", latest}, {"asks", d.Describe()}, {"verdict", string(d.Verdict) + ": " + d.Why()}, {"rule", d.Rule},
			{"lease", view.Find(m.ui.State.Leases, func(l lease.Lease) bool { return l.ID == d.Lease }).Secret},
			{"seen", fmt.Sprintf("%s, last at %s", look.Count(int(d.Count), "time"), d.Time.Local().Format(time.TimeOnly))}, {"", wayOut},
		}...)
	case q != nil:
		return append(facts, [][2]string{
			{"request", request(q.Method, q.Host, q.Port, q.Path)}, {"asks", q.Describe()}, {"verdict", "no rule lists it; denied in " + countdown(q.Deadline.Sub(m.ui.Now)) + " unless you answer"},
		}...)
	case le != nil && le.IsSignIn():
		return append(facts, [][2]string{{"secret", le.Secret}, {"state", string(le.State)}, {"hosts", strings.Join(le.Hosts, ", ")}, {"", le.Problem}}...)
	case le != nil:
		term := le.TTL.String()
		if le.Renew {
			term += ", renewed while the sandbox runs"
		}
		return append(facts, [][2]string{
			{"secret", le.Secret}, {"token in", le.Env}, {"hosts", strings.Join(le.Hosts, ", ")}, {"state", string(le.State)},
			{"term", term}, {"used", look.Count(int(le.Uses), "time")}, {"id", le.ID}, {"problem", le.Problem},
		}...)
	}
	return nil
}
