package detect

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"cohort/session/config"
	"cohort/session/config/preset"
	"cohort/vm/egress/match"
	"cohort/vm/lazy"
)

const (
	maxRegistries      = 16
	unreadableRegistry = "%s names a registry whose address cannot be read. Give it an [[egress.allow]]."
)

// A registry is a host that one of the project's files names, to install from.
type registry struct {
	Host string
	Port int
	File string
	// Secret and Env are empty if it gets no lease.
	Secret, Env string

	needsSignIn bool
	plainHTTP   bool
	authKey     string // such as "//host/path/", if the guest's npm must be given the token
}

// A site is what a registry's URL says.
type site struct {
	host             match.Host
	port             int
	plainHTTP        bool
	hasPort, hasUser bool
	// url has no password. It is empty if it may hold a token or is not safe in a command.
	url string
}

var plainURL = lazy.Compile(`^[\w.:/@%~+-]{1,300}$`)

func parseRegistry(address string) (site, bool) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		return site{}, false
	}
	host, err := match.ParseHost(u.Hostname())
	port, portErr := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	s := site{host: host, port: int(port), plainHTTP: u.Scheme == "http", hasPort: u.Port() != "", hasUser: u.User != nil}
	if s.url = (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String(); !plainURL().MatchString(s.url) || hasToken(address) {
		s.url = ""
	}
	return s, err == nil && portErr == nil && port != 0
}

// hasToken reports whether a URL's path holds a token, as some registries want.
func hasToken(address string) bool {
	u, err := url.Parse(address)
	return err == nil && slices.ContainsFunc(strings.Split(u.Path, "/"), config.LooksLikeSecret)
}

// registry finds or adds the one at s. It is nil if there are too many, or if s is private.
func (d *draft) registry(s site, file string) *registry {
	if s.host.Name == "localhost" || s.host.Addr.IsValid() && preset.IsPrivate(s.host.Addr) {
		d.note("%s names %s, a private address, which gets no rule. If you trust it, add an [[egress.allow]].", file, s.host.Name)
		return nil
	}
	// A sign-in's key has no scheme, so with no port it fits either default.
	if i := slices.IndexFunc(d.Registries, func(r *registry) bool {
		return r.Host == s.host.Name && (r.Port == s.port || !s.hasPort && r.Port == 80)
	}); i >= 0 {
		return d.Registries[i]
	}
	if len(d.Registries) == maxRegistries {
		d.note("Only the first %d registries were added.", maxRegistries)
		return nil
	}
	r := &registry{Host: s.host.Name, Port: s.port, File: literalPattern(file), plainHTTP: s.plainHTTP}
	d.Registries = append(d.Registries, r)
	return r
}

// addNamedRegistries gives each URL's host a rule for reading.
func (d *draft) addNamedRegistries(urls []statement, subdomains bool) {
	seen := map[string]bool{}
	for _, found := range urls {
		if seen[found.text] {
			continue
		}
		seen[found.text] = true
		s, ok := parseRegistry(strings.ReplaceAll(found.text, `\:`, ":")) // as a .properties file has it
		if !ok {
			d.note(unreadableRegistry, found.file)
			continue
		}
		if s.hasUser {
			d.note("%s has a sign-in for %s. To keep it out of the sandbox, move it to a [[credential]].", found.file, s.host.Name)
		}
		d.registry(s, found.file)
		if subdomains && !s.host.Addr.IsValid() && strings.Count(s.host.Name, ".") == 1 {
			s.host.Name = "*." + s.host.Name
			d.registry(s, found.file)
		}
	}
}
