package egress

import (
	"errors"
	"net/netip"
	"slices"
	"time"
)

// errWithdrawn ends a request whose rule or lease is gone.
var errWithdrawn = errors.New("the rule or the lease that allowed it has ended")

// A permit is traffic under way, which a change of the rules may have to end.
type permit struct {
	target        target
	kind          permitKind
	route         route
	addrs         []netip.Addr
	once          bool // allowed by the user's answer
	end           func()
	bodyProtocols bodyProtocols // of a request
}

type permitKind int

const (
	forRequest   permitKind = iota
	forHTTP                 // a connection whose requests are decided one by one
	forTunnel               // bytes that the gateway does not read
	forTLSTunnel            // the same, until the host gains a credential
	forUnreadWeb            // the same, and only while a rule has inspect = false
)

// watchPermit watches p until unwatchPermit. decidedUnder is the policy that allowed it.
func (g *Gateway) watchPermit(p *permit, decidedUnder *activePolicy) {
	g.mu.Lock()
	g.permits[p] = struct{}{}
	g.mu.Unlock()
	if now := g.activePolicy.Load(); now != decidedUnder && !g.stillAllowed(p, now) {
		p.end()
	}
}

func (g *Gateway) unwatchPermit(p *permit) {
	g.mu.Lock()
	delete(g.permits, p)
	g.mu.Unlock()
}

func (g *Gateway) stillAllowed(p *permit, activePolicy *activePolicy) bool {
	r := activePolicy.decide(p.target)
	allowed := r.Verdict == Allow || p.once && r.unlisted()
	switch {
	case p.kind == forHTTP:
		return allowed || r.Reason == ReasonRequest
	case !allowed, r.route.via != p.route.via, p.route.private && !r.route.private:
		return false
	case p.kind != forRequest && activePolicy.inspects(p.target):
		return false
	case p.kind >= forTLSTunnel && g.config.Leases.Covers(p.target.sandbox, p.target.host):
		return false
	case p.kind == forUnreadWeb && !activePolicy.policy.unread(p.target, time.Now()):
		return false
	case p.kind == forRequest && activePolicy.policy.bodyProtocols(p.target, "").exceeds(p.bodyProtocols):
		return false // its body or its messages would go on unjudged
	}
	return !slices.ContainsFunc(p.addrs, func(addr netip.Addr) bool {
		return activePolicy.policy.deniesAddress(addr, p.target.port, time.Now()) != nil
	})
}
