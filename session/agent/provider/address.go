package provider

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"cohort/session/personal/keyscan"
	"cohort/vm/egress/match"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// localHost is what a sandbox calls a gateway on the host's loopback, since its own localhost is itself.
// Each port there is another server, and so has a name and a secret of its own.
func localHost(u *url.URL) string { return "model-" + portOf(u) + ".host.internal" }

func portOf(u *url.URL) string {
	return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
}

// An address is the base of a provider's API.
type address struct {
	host string
	port int
	path string // with no slash at its end
	// via is set for plain HTTP on the host's loopback, and host is then localHost. Any other has TLS.
	via string
}

var plainPath = lazy.Compile(`^(/[\w~:@+-][\w.~:@+-]*)*$`)

// parseAddress never quotes its text in an error, as that may hold a password.
func parseAddress(text string) (address, error) {
	const example = "Write it like https://llm.example.com/v1"
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return address{}, problem.New("the address is not an https URL").Hint(example)
	}
	host, err := match.ParseHost(u.Hostname())
	port, _ := strconv.Atoi(portOf(u)) // It is all digits.
	a := address{host: host.Name, port: port, path: strings.TrimRight(u.Path, "/")}
	_, hasKey := keyscan.Redact([]byte(a.path))
	switch local := isLoopback(u.Hostname()); {
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return address{}, problem.New("the address has a user, a password or a query").Hint("%s, and give the key as a secret", example)
	case hasKey: // The sandbox and the log would have it.
		return address{}, problem.New("the address has a key in its path").Hint("%s, and give the key as a secret", example)
	case err != nil || host.Addr.Is6() && !local || port < 1 || port > 65535 || !plainPath().MatchString(a.path):
		return address{}, problem.New("the address has a host, a port or a path that no rule can name").Hint(example)
	case local && u.Scheme == "https":
		return address{}, problem.New("the address is https on loopback, whose certificate is for no name that a sandbox can reach").Hint("Give the gateway's http address")
	case local:
		a.host, a.via = localHost(u), net.JoinHostPort(host.Name, strconv.Itoa(port))
	case u.Scheme == "http":
		return address{}, problem.New("the address is plain http, and a secret leaves this machine only over TLS").Hint("Give the gateway's https address")
	}
	return a, nil
}

func isLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host) // A name is no loopback address.
	return strings.EqualFold(host, "localhost") || addr.IsLoopback() || addr.IsUnspecified()
}

// name is the host and the port as the user knows them.
func (a address) name() string {
	return cmp.Or(a.via, strings.TrimSuffix(net.JoinHostPort(a.host, strconv.Itoa(a.port)), ":443"))
}

// onHost is the URL as the user would write it.
func (a address) onHost() string {
	if a.via != "" {
		return "http://" + a.via + a.path
	}
	return "https://" + a.name() + a.path
}

// inSandbox is the URL that an agent is given.
func (a address) inSandbox() string {
	if a.via != "" {
		return "http://" + net.JoinHostPort(a.host, strconv.Itoa(a.port)) + a.path
	}
	return a.onHost()
}

// hostOf returns the host of an address as people write it in a variable, with or without a scheme.
func hostOf(text string) string {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	if isLoopback(u.Hostname()) {
		return localHost(u)
	}
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}
