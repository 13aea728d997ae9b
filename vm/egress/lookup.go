package egress

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// The limits of one sandbox's SRV and TXT lookups.
const (
	maxLookups       = 32
	lookupsPerSecond = 10
	lookupBurst      = 100
	lookupTimeout    = 10 * time.Second
	maxAnswer        = 32 << 10
	recordOverhead   = 64 // what a record counts toward maxAnswer beside its text
)

// serviceLabels may stand before an allowed name. They are listed, and not
// matched by their form, because any label that the guest may choose carries
// data to the domain's DNS servers. Another one needs a rule for the whole name.
var serviceLabels = map[link.RecordType][]string{
	link.SRV: {
		"_mongodb._tcp", "_mysql._tcp", "_mysqlx._tcp", "_postgresql._tcp", "_redis._tcp", "_couchbase._tcp", "_couchbases._tcp",
		"_etcd-client._tcp", "_etcd-client-ssl._tcp", "_amqp._tcp", "_amqps._tcp", "_mqtt._tcp", "_secure-mqtt._tcp", "_grpclb._tcp",
		"_ldap._tcp", "_ldaps._tcp", "_kerberos._tcp", "_kerberos._udp", "_sip._tcp", "_sips._tcp",
		"_xmpp-client._tcp", "_xmpps-client._tcp", "_xmpp-server._tcp", "_matrix._tcp", "_matrix-fed._tcp", "_minecraft._tcp",
		"_submission._tcp", "_submissions._tcp", "_imap._tcp", "_imaps._tcp", "_caldavs._tcp", "_carddavs._tcp",
	},
	link.TXT: {"_grpc_config", "_kerberos", "_dmarc", "_acme-challenge"},
}

// Lookups answers the SRV and TXT lookups of a gateway's sandbox.
type Lookups struct {
	gateway *Gateway
	limiter *rate.Limiter
	open    int // guarded by gateway.mu
}

// NewLookups returns lookups that end when the gateway is closed.
func NewLookups(gateway *Gateway) *Lookups {
	return &Lookups{gateway: gateway, limiter: rate.NewLimiter(lookupsPerSecond, lookupBurst)}
}

// Lookup decides and logs one lookup, and asks the resolver only if it is allowed.
// It never asks the user. A denied name has no records, which a program that
// merely tries for some takes in its stride. An error means that it may try again.
func (l *Lookups) Lookup(kind link.RecordType, name string) (link.Records, error) {
	g := l.gateway
	host, err := match.ParseHost(name)
	t := target{sandbox: g.config.Sandbox, host: host, method: string(kind)}
	if err != nil || host.Addr.IsValid() {
		t.host = match.Host{Name: name}
		g.record(t.decision(time.Now()).denied(ReasonProtocol, "the name is not valid"))
		return link.Records{}, nil
	}
	if !g.enter(&l.open, maxLookups) {
		return l.fail(g.overLimit(t, maxLookups, "lookups"))
	}
	defer g.leave(&l.open)
	rules := g.activePolicy.Load()
	d := rules.policy.decideLookup(t, time.Now())
	if rules.cutOff && !fault.Weak("cut-off") {
		d = d.denied(ReasonCutOff, "")
	}
	if d.Verdict == Deny && !fault.Weak("lookups") {
		g.record(d)
		return link.Records{}, nil
	}
	if !l.limiter.Allow() {
		return l.fail(d.denied(ReasonLimit, fmt.Sprintf("the sandbox makes more than %d lookups a second\nTry again in a moment.", lookupsPerSecond)))
	}
	records, err := l.ask(kind, host.Name)
	if err != nil {
		d.Reason, d.Detail = ReasonUnreachable, problem.Text(err)
		return l.fail(d)
	}
	g.record(d)
	return records, nil
}

func (l *Lookups) fail(d Decision) (link.Records, error) {
	l.gateway.record(d)
	return link.Records{}, errors.New(d.Why())
}

// ask does not wait for the resolver once the gateway closes: Go's own heeds only a deadline.
func (l *Lookups) ask(kind link.RecordType, name string) (link.Records, error) {
	ctx, cancel := context.WithTimeout(l.gateway.closing, lookupTimeout)
	defer cancel()
	var records link.Records
	done := make(chan error, 1)
	go func() {
		var err error
		// The final dot keeps the host's search domains out of it.
		records, err = findRecords(ctx, l.gateway.config.Network.Records, kind, name+".")
		done <- err
	}()
	select {
	case err := <-done:
		return records, err
	case <-ctx.Done():
		return link.Records{}, errNoAnswer
	}
}

var errNoAnswer = errors.New("the host's resolver gave no answer")

func findRecords(ctx context.Context, resolver Resolver, kind link.RecordType, name string) (records link.Records, err error) {
	size := 0
	if kind == link.SRV {
		var found []*net.SRV
		_, found, err = resolver.LookupSRV(ctx, "", "", name)
		for _, srv := range found {
			records.SRV, size = append(records.SRV, *srv), size+recordOverhead+len(srv.Target)
		}
	} else {
		var found []string
		found, err = resolver.LookupTXT(ctx, name)
		for _, text := range found {
			records.TXT, size = append(records.TXT, []byte(text)), size+recordOverhead+len(text)
		}
	}
	if size > maxAnswer {
		return link.Records{}, fmt.Errorf("the answer is larger than %d KiB", maxAnswer>>10)
	}
	// Records come with an error when the resolver has left malformed ones out.
	if failure, ok := errors.AsType[*net.DNSError](err); err != nil && size == 0 && (!ok || !failure.IsNotFound) {
		return link.Records{}, errNoAnswer
	}
	return records, nil
}

// decideLookup allows a lookup of a name to which some port is open, with or
// without known service labels before it. t's method is the type of record.
func (p *Policy) decideLookup(t target, now time.Time) Decision {
	d, names := t.decision(now), []match.Host{t.host}
	rest := t.host.Name
	for strings.HasPrefix(rest, "_") && strings.Contains(rest, ".") {
		_, rest, _ = strings.Cut(rest, ".")
		names = append(names, match.Host{Name: rest})
	}
	allowable := names[:1]
	if labels := strings.TrimSuffix(t.host.Name, "."+rest); slices.Contains(serviceLabels[link.RecordType(t.method)], labels) ||
		fault.Weak("lookup-labels") {
		allowable = []match.Host{names[len(names)-1], t.host}
	}
	for _, name := range allowable {
		for rule := range p.allow.allOf(name) {
			// What a via stands in for is never resolved, so its wildcard must not reach DNS here either.
			if !rule.live(now) || rule.route.via != "" && strings.HasPrefix(rule.host.Name, "*") {
				continue
			}
			for _, port := range rule.ports {
				deny := p.deniesAny(names, port, now)
				if deny == nil {
					d.Verdict, d.Reason, d.Rule = Allow, ReasonRule, rule.text
					return d
				}
				d.Reason, d.Rule = ReasonRule, deny.text
			}
		}
	}
	if deny := p.deniesAny(names, 0, now); deny != nil {
		d.Reason, d.Rule = ReasonRule, deny.text
	}
	return d
}

// deniesAny returns a rule that closes a port of one of the names. Port 0 finds only one that closes all.
func (p *Policy) deniesAny(names []match.Host, port int, now time.Time) *compiledRule {
	for _, name := range names {
		if rule := p.deny.find(target{host: name, port: port}, now, nil); rule != nil && !fault.Weak("deny") {
			return rule
		}
	}
	return nil
}

// allOf yields every rule whose pattern matches host, the closest first.
func (x *ruleIndex) allOf(host match.Host) iter.Seq[*compiledRule] {
	return func(yield func(*compiledRule) bool) {
		for rules := range x.of(host) {
			for _, rule := range slices.Concat(rules.whole, rules.narrow) {
				if !yield(rule) {
					return
				}
			}
		}
	}
}
