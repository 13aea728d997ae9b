package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"cohort/vm/egress/dnstest"
	"cohort/vm/link"
)

// lookupRig gives a rig a DNS server.
func lookupRig(t *testing.T, zone dnstest.Zone) (*rig, *Lookups, *dnstest.Server) {
	r, server := newRig(t), dnstest.Serve(t, "127.0.0.1:0", zone)
	r.config.Network.Records = server.Resolver()
	return r, NewLookups(r.Gateway), server
}

func TestLookupsReachTheResolverOnlyIfAllowed(t *testing.T) {
	r, lookups, server := lookupRig(t, nil)
	r.set(Rules{Ask: true, Allow: []Rule{
		{Host: "db.test", Ports: []int{27017}}, {Host: "*.wild.test"}, {Host: "narrow.test", Methods: []string{"GET"}},
		{Host: "_own._tcp.db.test"}, {Host: "old.test", Expires: time.Now().Add(-time.Hour)},
		{Host: "via.test", Via: "127.0.0.1:1"}, {Host: "*.via.test", Via: "127.0.0.1:1"},
	}, Deny: []Rule{
		{Host: "no.wild.test"}, {Host: "_ldap._tcp.db.test"}, {Host: "ssh.wild.test", Ports: []int{22}},
		{Host: "web.wild.test", Ports: []int{80, 443}}, {Host: "path.wild.test", Paths: []string{"/admin"}},
	}})
	for i, row := range strings.Split(strings.TrimSpace(`
		SRV _mongodb._tcp.db.test allow rule
		SRV _MongoDB._TCP.Db.Test allow rule
		TXT db.test allow rule
		TXT _grpc_config.db.test allow rule
		TXT narrow.test allow rule
		TXT via.test allow rule
		SRV _own._tcp.db.test allow rule
		SRV _any._tcp.a.wild.test allow rule
		TXT ssh.wild.test allow rule
		TXT path.wild.test allow rule
		TXT other.test deny unlisted
		TXT old.test deny unlisted
		TXT data.via.test deny unlisted
		TXT data.db.test deny unlisted
		SRV _data._tcp.db.test deny unlisted
		SRV _mongodb._data.db.test deny unlisted
		SRV _mongodb._tcp.data.db.test deny unlisted
		SRV _data._mongodb._tcp.db.test deny unlisted
		SRV _mongodb._tcp._mongodb._tcp.db.test deny unlisted
		TXT _mongodb._tcp.db.test deny unlisted
		SRV _mongodb._tcp deny unlisted
		TXT no.wild.test deny rule
		TXT web.wild.test deny rule
		SRV _mongodb._tcp.no.wild.test deny rule
		SRV _data._tcp.no.wild.test deny rule
		SRV _ldap._tcp.db.test deny rule
		TXT a..wild.test deny protocol
		TXT 192.0.2.1 deny protocol`), "\n") {
		words := strings.Fields(row)
		name, wantAsked := strings.ToLower(words[1]), ""
		if words[2] == "allow" {
			wantAsked = name + "."
		}
		_, err := lookups.Lookup(link.RecordType(words[0]), words[1])
		check(t, err)
		d := r.decisions(i + 1)[i]
		equal(t, "the log", fmt.Sprint(d.Method, " ", d.Host, " ", d.Verdict, " ", d.Reason), strings.Join([]string{words[0], name, words[2], words[3]}, " "))
		equal(t, "asked for "+name, server.Asked(), wantAsked)
	}
	r.SetCutOff(true)
	must(lookups.Lookup(link.TXT, "db.test"))
	equal(t, "reason", r.last().Reason, ReasonCutOff)
	equal(t, "asked while cut off", server.Asked(), "")
}

func TestLookupAnswers(t *testing.T) {
	line := strings.Repeat("x", 250)
	r, lookups, _ := lookupRig(t, dnstest.Zone{
		"_mongodb._tcp.a.test.": {dnstest.SRV("shard.a.test.", 27017)},
		"large.test.":           {dnstest.TXT(slices.Repeat([]string{line}, 40)...)},
		"huge.test.":            {dnstest.TXT(slices.Repeat([]string{line}, 140)...)},
	})
	r.allow(Rule{Host: "*.test"})
	equal(t, "SRV", fmt.Sprint(must(lookups.Lookup(link.SRV, "_mongodb._tcp.a.test")).SRV), "[{shard.a.test. 27017 1 2}]")
	equal(t, "TXT", string(must(lookups.Lookup(link.TXT, "large.test")).TXT[0]), strings.Repeat(line, 40))
	for name, why := range map[string]string{"huge.test": "larger than 32 KiB", "broken.test": "gave no answer"} {
		records, err := lookups.Lookup(link.TXT, name)
		contains(t, fmt.Sprint(err), why)
		contains(t, r.last().Why(), why)
		equal(t, "records", len(records.TXT), 0)
	}
}

func TestLookupsAreRateLimited(t *testing.T) {
	r, lookups, server := lookupRig(t, nil)
	r.allow(Rule{Host: "*.test"})
	lookups.limiter = rate.NewLimiter(0, 1)
	must(lookups.Lookup(link.TXT, "denied.example"))
	must(lookups.Lookup(link.TXT, "first.test"))
	_, err := lookups.Lookup(link.TXT, "second.test")
	contains(t, fmt.Sprint(err), "lookups a second")
	equal(t, "reason", r.last().Reason, ReasonLimit)
	equal(t, "asked", server.Asked(), "first.test.")
}

// stuckResolver heeds no context.
type stuckResolver struct {
	NoRecords
	entered, release chan struct{}
}

func (s stuckResolver) LookupTXT(context.Context, string) ([]string, error) {
	s.entered <- struct{}{}
	<-s.release
	return nil, nil
}

func TestStuckLookupsAreBoundedAndEndWithTheGateway(t *testing.T) {
	r, resolver := newRig(t), stuckResolver{entered: make(chan struct{}), release: make(chan struct{})}
	defer close(resolver.release)
	r.config.Network.Records = resolver
	r.allow(Rule{Host: "db.test"})
	lookups := NewLookups(r.Gateway)
	var waiting sync.WaitGroup
	for range maxLookups {
		waiting.Go(func() { _, _ = lookups.Lookup(link.TXT, "db.test") })
		<-resolver.entered
	}
	_, err := lookups.Lookup(link.TXT, "db.test")
	contains(t, fmt.Sprint(err), "32 lookups open")
	r.Close()
	waiting.Wait()
}

func TestAMadeUpNetworkHasNoRealResolver(t *testing.T) {
	madeUp := Network{Resolve: func(context.Context, string) ([]netip.Addr, error) { return nil, nil }}
	equal[Resolver](t, "a made-up network's", madeUp.withDefaults().Records, NoRecords{})
	equal[Resolver](t, "the host's", Network{}.withDefaults().Records, net.DefaultResolver)
}
