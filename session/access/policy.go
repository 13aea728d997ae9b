package access

import (
	"context"
	"errors"
	"slices"
	"time"

	"cohort/session/config"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm/egress"
	"cohort/vm/problem"
)

// SetPolicy implements sandbox.Access.
func (a *Access) SetPolicy(sb *sandbox.Sandbox, settings project.Settings) error {
	a.policyMu.Lock()
	defer a.policyMu.Unlock()
	s, rules := a.of(sb), settings.Rules
	rules.Allow, rules.Deny = slices.Concat(s.testRules.Allow, rules.Allow), slices.Concat(s.testRules.Deny, rules.Deny)
	policy, err := egress.Compile(rules)
	if err == nil {
		err = a.Broker.SetSignInHosts(sb.Name, settings.Profile.GuardedHosts())
	}
	if err != nil {
		return err
	}
	if s.policy = policy; s.gateway != nil {
		s.gateway.SetPolicy(policy)
	}
	return nil
}

// SetTestRules puts rules of Cohort's own before a sandbox's, or with none takes them away.
func (a *Access) SetTestRules(sb *sandbox.Sandbox, rules egress.Rules) (err error) {
	a.Events.Edit(&a.policyMu, func() {
		if s := a.of(sb); len(s.testRules.Allow) > 0 && len(rules.Allow) > 0 {
			err = problem.New("%s is being tested already", sb.Name).Hint("Wait for that test to end")
		} else {
			s.testRules = rules
		}
	})
	if err != nil {
		return err
	}
	return sb.ApplyPolicy()
}

// CutOff closes all of a sandbox's connections and refuses new ones, or ends that.
func (a *Access) CutOff(name string, on bool) error {
	sb, err := a.Sandboxes.Get(name)
	if err != nil {
		return err
	}
	a.policyMu.Lock()
	defer a.policyMu.Unlock()
	s := a.of(sb)
	if s.cutOff.Store(on); s.gateway != nil {
		s.gateway.SetCutOff(on)
	}
	a.Events.Changed()
	return a.storeCutOff(name, on)
}

func (a *Access) storeCutOff(name string, on bool) error {
	return a.DB.Update(func(tx *store.Tx) error {
		if on {
			return store.CutOff.Put(tx, name, name)
		}
		return store.CutOff.Delete(tx, name)
	})
}

// IsCutOff reports whether a sandbox may reach nothing.
func (a *Access) IsCutOff(sb *sandbox.Sandbox) bool { return a.of(sb).cutOff.Load() }

// Grant is a rule that the user adds from the panel or the command line.
type Grant struct {
	Sandbox string `json:"sandbox"`
	Host    string `json:"host"`
	Port    int    `json:"port"` // 0 means the default ports
	Deny    bool   `json:"deny"`
	// Tool narrows it to some MCP tools, and Unread passes the host's TLS as it is.
	Tool   string `json:"tool"`
	Unread bool   `json:"unread"`
	// For limits the rule's life. 0 means always.
	For         time.Duration `json:"for"`
	AllProjects bool          `json:"all_projects"`
}

// Grant adds a rule of the user's own, and settles the questions that it covers.
func (a *Access) Grant(g Grant) error {
	sb, err := a.Sandboxes.Get(g.Sandbox)
	if err != nil {
		return err
	}
	grant := config.Grant{Verdict: egress.Allow, Host: g.Host, Port: g.Port, Tool: g.Tool}
	if g.Unread {
		grant.Inspect = new(false)
	}
	if g.Deny {
		grant.Verdict = egress.Deny
	}
	if !g.AllProjects {
		grant.Project = sb.Project.Dir
	}
	if g.For > 0 {
		grant.Expires = time.Now().Add(g.For)
	}
	if err := a.Projects.AddGrant(grant); err != nil {
		return err
	}
	for _, sb := range a.Sandboxes.Where((*sandbox.Sandbox).HasSettings) {
		err = errors.Join(err, sb.ApplyPolicy())
	}
	return err
}

// Check says what the gateway would decide about a URL. It sends nothing.
func (a *Access) Check(ctx context.Context, name, method, url string) (egress.Decision, error) {
	sb, err := a.Sandboxes.Get(name)
	if err != nil {
		return egress.Decision{}, err
	}
	policy, err := egress.Compile(sb.ReadSettings(ctx).Rules)
	if err != nil {
		return egress.Decision{}, err
	}
	decision, err := policy.Check(name, method, url, time.Now())
	if a.IsCutOff(sb) {
		decision = decision.CutOff()
	}
	return decision, err
}

// Answer allows what a question holds, this once, or denies it.
func (a *Access) Answer(question int, allow bool) error { return a.Approvals.Answer(question, allow) }

// Decisions is egress.Log.Recent without the sandboxes that are hidden.
func (a *Access) Decisions(whole ...string) []egress.Decision {
	recent, shown := a.Log.Recent(whole...), a.shownNames()
	return slices.DeleteFunc(recent, func(d egress.Decision) bool { return !shown[d.Sandbox] })
}

// ReadLog gives emit a sandbox's decisions, oldest first. With follow it goes on until ctx ends.
func (a *Access) ReadLog(ctx context.Context, name string, follow bool, emit func(egress.Decision) error) error {
	if _, err := a.Sandboxes.Get(name); err != nil {
		return err
	}
	if follow {
		return a.Log.Follow(ctx, name, emit)
	}
	history, err := a.Log.History(name)
	for _, decision := range history {
		if err := emit(decision); err != nil {
			return err
		}
	}
	return err
}
