package preset

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"cohort/vm/egress"
	"cohort/vm/egress/match"
	"cohort/vm/problem"
)

const retryAdvice = "Once that is put right, run: cohort trust"

var readOnly = rule{Methods: []string{http.MethodGet, http.MethodHead}, Paths: []string{"/**"}}

// learnRegistry adds the rules for m's indexes and their downloads. With an
// error, p still has all that could be learnt.
func (p *Preset) learnRegistry(ctx context.Context, h host, m manager, templates []rule) error {
	found, mirrored, err := m.find(ctx, h)
	if err != nil {
		return m.cannotLearn(err)
	}
	var failure error
	var inGuest []*url.URL
	for i, address := range slices.Concat(found.indexes, found.others) {
		index, ok := parseSite(address)
		if !ok {
			continue // a folder on the host, which no guest can use
		}
		err := index.locate(ctx, h, m.name)
		p.allow(index, templates...)
		if i >= len(found.indexes) {
			continue // an index can stand in for these, so they need not resolve
		}
		inGuest = append(inGuest, index.inGuest())
		if err == nil && m.downloads != nil {
			err = p.allowDownloads(ctx, m, index)
		}
		failure = cmp.Or(failure, err)
	}
	if len(inGuest) == 0 {
		return problem.New("%s names no HTTP registry", m.name).Hint("Allow the hosts that it needs with [[egress.allow]]")
	}
	if mirrored {
		m.useMirror(p, inGuest, found)
	}
	return failure
}

func (m manager) cannotLearn(cause error) error {
	return problem.New("cannot learn which registry %s uses: %w", m.name, cause).
		Hint("Set it up there, and run `cohort trust`. Or remove the preset, run a build, and give each host that `cohort egress log` shows as denied an [[egress.allow]] for GET and HEAD")
}

// find asks the host's copy of m, or else the image's. mirrored means that a
// guest would not use these indexes by itself.
func (m manager) find(ctx context.Context, h host) (found answer, mirrored bool, err error) {
	if m.ask != nil {
		if found, err = m.ask(ctx, h); err == nil && m.unconfigured == nil {
			return found, m.alwaysMirrored || found.mirrorOf != "", nil
		} else if err == nil {
			standard, _ := m.ask(ctx, m.unconfigured(h)) // if unknown, the settings do no harm
			return found, !reflect.DeepEqual(found, standard), nil
		}
	}
	// A manager that is there but fails may have a mirror, which the image lacks.
	if m.inImage == nil || err != nil && !errors.Is(err, errNotInstalled) {
		return answer{}, false, err
	}
	registries, err := h.image()
	return answer{indexes: m.inImage(registries)}, m.alwaysMirrored, err
}

func (p *Preset) allowDownloads(ctx context.Context, m manager, index site) error {
	folders, err := probeIndex(ctx, index.url, m.downloads)
	for _, address := range folders {
		folder, ok := parseSite(address)
		switch {
		case !ok:
		case folder.host == index.host && folder.port == index.port:
			folder.alias, folder.private = index.alias, index.private
			if !strings.HasPrefix(folder.base()+"/", index.base()+"/") {
				p.allow(folder, readOnly)
			}
		case folder.isLoopback(), folder.host.Addr.IsLinkLocalUnicast():
			// An index may send a guest to its neighbours, but never to the host.
		case index.private || !folder.host.Addr.IsValid() || !IsPrivate(folder.host.Addr):
			folder.private = index.private
			p.allow(folder, readOnly)
		}
	}
	return err
}

// allow adds each template as a rule below s.
func (p *Preset) allow(s site, templates ...rule) {
	for _, template := range templates {
		r := egress.Rule{Host: s.host.Name, Ports: []int{s.port}, Methods: template.Methods, Private: s.private}
		if s.alias != "" {
			r.Host, r.Via = s.alias, net.JoinHostPort(s.host.Name, strconv.Itoa(s.port))
		}
		for _, path := range template.Paths {
			if path = s.base() + path; path != "/**" {
				r.Paths = append(r.Paths, path)
			}
		}
		if r.Validate() == nil && !slices.ContainsFunc(p.Allow, func(other egress.Rule) bool { return reflect.DeepEqual(r, other) }) {
			p.Allow = append(p.Allow, r)
		}
	}
}

// A site is a folder on a web server, and the way to it.
type site struct {
	url     *url.URL // may hold a password
	host    match.Host
	port    int
	private bool
	// alias is the guest's name for the host's loopback, where its own would be in the way.
	alias string
}

func parseSite(address string) (site, bool) {
	u, err := url.Parse(address)
	if err != nil {
		return site{}, false
	}
	defaultPort := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	host, hostErr := match.ParseHost(u.Hostname())
	port, portErr := strconv.Atoi(cmp.Or(u.Port(), defaultPort))
	return site{url: u, host: host, port: port}, defaultPort != "" && hostErr == nil && portErr == nil
}

func (s site) base() string { return strings.TrimRight(s.url.EscapedPath(), "/") }

func (s site) isLoopback() bool {
	return s.host.Name == "localhost" || s.host.Addr.IsLoopback() || s.host.Addr.IsUnspecified()
}

// locate finds whether the gateway needs leave to reach s.
func (s *site) locate(ctx context.Context, h host, manager string) error {
	if s.isLoopback() {
		s.alias = manager + ".host.internal"
		return nil
	}
	if s.host.Addr.IsValid() {
		s.private = IsPrivate(s.host.Addr)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	addrs, err := h.lookup(ctx, "ip", s.host.Name)
	s.private = slices.ContainsFunc(addrs, IsPrivate)
	// Behind a proxy it is usual that only the proxy can resolve a name.
	if proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: s.url}); err != nil && proxy == nil {
		return problem.New("cannot resolve %s", s.host.Name).Hint("Check the network or the VPN. %s", retryAdvice)
	}
	return nil
}

// inGuest is s's URL as a guest may know it.
func (s site) inGuest() *url.URL {
	u := url.URL{Scheme: s.url.Scheme, Host: s.url.Host, Path: s.url.Path, RawPath: s.url.RawPath}
	if s.alias != "" {
		u.Host = net.JoinHostPort(s.alias, strconv.Itoa(s.port))
	}
	return &u
}

var anyPublicHost = sync.OnceValue(func() *egress.Policy {
	policy, _ := egress.Compile(egress.Rules{Allow: []egress.Rule{{Host: "*"}}}) // the rule is valid
	return policy
})

// IsPrivate reports whether the gateway keeps addr from a rule that does not
// ask for it: a private address by the gateway's own list, or one of the host's.
func IsPrivate(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if anyPublicHost().Decide(egress.Request{Host: addr.String(), Port: 443}, time.Time{}).Reason == egress.ReasonPrivate {
		return true
	}
	own, _ := net.InterfaceAddrs() // without them, the list alone decides
	return slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), addr.String()+"/") })
}
