// Package access is what each sandbox may reach: its policy, its gateway, its
// certificate authority and its leases. Access owns these under its locks, and
// implements sandbox.Access. Its only goroutines are those of vm/egress and vm/lease.
package access

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

// SignIns is the credentials that live in guests, and so have no lease.
type SignIns interface {
	// Adopt looks for one that the gateway did not see being issued.
	Adopt(*sandbox.Sandbox)
	// AsLeases lists them for the panel.
	AsLeases() []lease.Lease
}

// Access is one session's ways out.
type Access struct {
	Home      home.Home
	DB        *store.DB
	Events    *events.Hub
	Broker    *lease.Broker
	Log       *egress.Log
	Approvals *egress.Approvals
	Projects  *project.Projects
	Sandboxes *sandbox.Sandboxes
	SignIns   SignIns
	// Models returns what hears of a sandbox's requests to models.
	Models func(*sandbox.Sandbox) egress.Models
	// Forgetting hears of a removed sandbox's decisions, before they are deleted.
	Forgetting func(sandbox string, decisions []egress.Decision)

	states sandbox.Slot[*state]
	// policyMu makes gateways get policies in the order they were made.
	policyMu sync.Mutex
	caMu     sync.Mutex // guards the authorities' files
}

// state is what one sandbox may do.
type state struct {
	// These are guarded by policyMu.
	policy    *egress.Policy
	testRules egress.Rules    // Cohort's own, for as long as it tests the sandbox
	gateway   *egress.Gateway // the latest, which may be closed

	cutOff atomic.Bool // written under policyMu
	hidden atomic.Bool

	leasing sync.Mutex // makes the broker hear of credentials in order
	tokens  atomic.Pointer[map[string]string]
}

func (a *Access) of(sb *sandbox.Sandbox) *state {
	if s := a.states.Get(sb); s != nil {
		return s
	}
	return a.states.GetOrSet(sb, &state{})
}

// Load reads what is stored of the sandboxes, and deletes what belongs to none.
func (a *Access) Load() error {
	var users, cutOff []string
	if err := a.DB.View(func(tx *store.Tx) (err error) {
		if users, err = store.NetworkUsers(tx); err == nil {
			cutOff, err = store.CutOff.List(tx, "")
		}
		return err
	}); err != nil {
		return err
	}
	for _, sb := range a.Sandboxes.All() {
		a.of(sb).cutOff.Store(slices.Contains(cutOff, sb.Name))
		a.Events.Report(sb.Name, a.Log.Load(sb.Name))
	}
	for _, name := range slices.DeleteFunc(users, a.Sandboxes.Has) {
		a.Events.Report("", a.forgetName(name))
	}
	a.Events.Report("", errors.Join(a.removeDraftKeys(), a.collectAuthorities()))
	return nil
}

// Forget deletes what a removed sandbox had.
func (a *Access) Forget(sb *sandbox.Sandbox) error {
	s := a.of(sb)
	s.leasing.Lock()
	defer s.leasing.Unlock()
	return errors.Join(a.forgetName(sb.Name), a.collectAuthorities())
}

func (a *Access) forgetName(name string) error {
	decisions, err := a.Log.History(name)
	a.Forgetting(name, decisions)
	return errors.Join(err, a.Broker.Remove(name), a.Log.Remove(name), a.storeCutOff(name, false))
}

// Open implements sandbox.Access. From here on the gateway hears of every change to the policy.
func (a *Access) Open(sb *sandbox.Sandbox) (*egress.Gateway, []byte, error) {
	authority, err := a.openAuthority(sb)
	if err != nil {
		return nil, nil, err
	}
	// The guest's programs may call out as soon as the link is up.
	a.Events.Report(sb.Name, a.Broker.Activate(sb.Name))
	s, settings := a.of(sb), sb.Settings()
	a.policyMu.Lock()
	defer a.policyMu.Unlock()
	s.gateway = egress.NewGateway(egress.Config{
		Sandbox: sb.Name, Policy: s.policy, Authority: authority, Leases: a.Broker, Log: a.Log, Approvals: a.Approvals, Network: settings.Network,
		Models: a.Models(sb), CheckSignIn: func() { a.SignIns.Adopt(sb) },
	})
	s.gateway.SetCutOff(s.cutOff.Load())
	return s.gateway, slices.Concat(authority.PEM(), privateRoots(), settings.Roots), nil
}

// Inherit implements sandbox.Access.
func (a *Access) Inherit(parent, fork *sandbox.Sandbox) error {
	return errors.Join(a.Broker.Fork(parent.Name, fork.Name), a.CutOff(fork.Name, a.IsCutOff(parent)))
}

// SettleModels returns once every reply that a sandbox has had from a model is counted.
func (a *Access) SettleModels(ctx context.Context, sb *sandbox.Sandbox) {
	a.policyMu.Lock()
	gateway := a.of(sb).gateway
	a.policyMu.Unlock()
	if gateway != nil {
		gateway.SettleModels(ctx)
	}
}

// Hide keeps a sandbox's decisions and leases out of the panel, or ends that.
func (a *Access) Hide(sb *sandbox.Sandbox, on bool) { a.of(sb).hidden.Store(on) }

// shownNames leaves out the sandboxes that are hidden, and those that are being removed.
func (a *Access) shownNames() map[string]bool {
	sandboxes := a.Sandboxes.All()
	shown := make(map[string]bool, len(sandboxes))
	for _, sb := range sandboxes {
		shown[sb.Name] = !a.of(sb).hidden.Load()
	}
	return shown
}
