package lease

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// DefaultTTL is the term of a lease whose credential names none.
const DefaultTTL = 15 * time.Minute

// A Credential asks for one secret to be attached to some requests. Credentials
// with the same Secret and Env share one token and one lease.
type Credential struct {
	// Secret names the secret.
	Secret string `json:"secret"`
	// Env is the guest's variable that holds the token. With SigV4 it defaults
	// to AWS_ACCESS_KEY_ID, and AWS_SECRET_ACCESS_KEY gets a placeholder.
	Env string `json:"env"`
	// Prefix stands before the token in Env, for a client that checks how a key begins.
	Prefix string `json:"prefix,omitempty"`
	// Hosts are names, "*.name" or addresses, on any port.
	Hosts []string `json:"hosts"`
	// At most one of Header, Query and SigV4 says where the secret goes. The
	// default is the Authorization header, Basic included.
	Header string `json:"header,omitempty"`
	Query  string `json:"query,omitempty"`
	SigV4  bool   `json:"sigv4,omitempty"`
	// SendIn is the header that the secret leaves in, for a host that reads another than Header.
	SendIn string `json:"send_in,omitempty"`
	// PlainVia is an address on the host's loopback. The secret may go without TLS where a rule leads to just that.
	PlainVia string `json:"plain_via,omitempty"`
	// Methods and Paths narrow where it is attached, as in an egress rule.
	Methods []string `json:"methods,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	// TTL is the lease's term. 0 means DefaultTTL.
	TTL time.Duration `json:"ttl,omitempty"`
	// Renew starts a new term when one ends, while the sandbox runs. In
	// cohort.toml it defaults to true.
	Renew bool `json:"renew"`
	// OtherCredentials lets credentials that are not the user's reach Hosts.
	OtherCredentials bool `json:"other_credentials,omitempty"`
}

// Validate reports the first fault in the credential, and how to fix it.
func (c Credential) Validate() error {
	_, err := compileCredential(c)
	return err
}

// compiledCredential is a Credential with its defaults, ready to match.
type compiledCredential struct {
	Credential
	hosts []match.HostPattern
	scope match.Scope
}

var variableName = lazy.Compile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// IsVariableName reports whether a shell would take a name for a variable's.
func IsVariableName(name string) bool { return variableName().MatchString(name) }

var prefixSyntax = lazy.Compile(`^[\w-]{1,15}$`)

func compileCredential(c Credential) (compiledCredential, error) {
	if c.SigV4 {
		c.Env = cmp.Or(c.Env, "AWS_ACCESS_KEY_ID")
	}
	c.TTL = cmp.Or(c.TTL, DefaultTTL)
	if err := cmp.Or(ValidateName(c.Secret), c.checkTerms(), c.checkPlace(), Credential{Header: c.SendIn}.checkPlace()); err != nil {
		return compiledCredential{}, err
	}
	if c.Query == "" {
		c.Header = http.CanonicalHeaderKey(cmp.Or(c.Header, "Authorization"))
	}
	if fault.Weak("lease-place") {
		c.Header = "X-Note"
	}
	hosts, err := parseHosts(c.Hosts)
	if err != nil {
		return compiledCredential{}, err
	}
	scope, err := match.ParseScope(c.Methods, c.Paths)
	return compiledCredential{Credential: c, hosts: hosts, scope: scope}, err
}

func (c Credential) checkTerms() error {
	switch {
	case c.Env == "":
		return problem.New("the credential has no env").Hint("Name the variable that holds its token in the sandbox, as in env = \"GH_TOKEN\"")
	case !IsVariableName(c.Env):
		return problem.New("env %q is not a variable's name", c.Env).Hint("Use letters, digits and underscores, as in \"GH_TOKEN\"")
	case c.Prefix != "" && (!prefixSyntax().MatchString(c.Prefix) || c.SigV4 || c.Query != ""):
		return problem.New("the credential's prefix is not the start of a key in a header").Hint("Write up to 15 letters, digits, - and _, as in prefix = \"sk-\", and leave out query and sigv4")
	case len(c.Hosts) == 0:
		return problem.New("the credential has no hosts").Hint("List where the secret may go, as in hosts = [\"api.example.com\"]")
	case c.TTL < time.Second:
		return problem.New("ttl %s is shorter than a second", c.TTL).Hint("Write it like \"15m\"")
	}
	return nil
}

// framingHeaders steer a request, and cannot carry a secret.
var framingHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer", "Proxy-Authorization"}

func (c Credential) checkPlace() error {
	header := http.CanonicalHeaderKey(c.Header)
	switch {
	case c.Query != "" && (c.Header != "" || c.SigV4), c.SigV4 && c.Header != "" && header != "Authorization":
		return problem.New("the credential has more than one of header, query and sigv4").Hint("Keep one, and write another credential for each other")
	case c.Header != "" && !httpguts.ValidHeaderFieldName(c.Header):
		return problem.New("header %q is not a header's name", c.Header).Hint("Give the name alone, as in header = \"X-Api-Key\"")
	case slices.Contains(framingHeaders, header):
		return problem.New("header %q cannot carry a secret", c.Header).Hint("Name the one that the service reads, as in header = \"X-Api-Key\"")
	}
	return nil
}

func parseHosts(texts []string) ([]match.HostPattern, error) {
	patterns := make([]match.HostPattern, len(texts))
	for i, text := range texts {
		var err error
		if patterns[i], err = match.ParseHostPattern(text); err != nil {
			return nil, err
		}
		if text == "*" {
			return nil, problem.New("host \"*\" would send the secret anywhere").Hint("List the service's own hosts")
		}
	}
	return patterns, nil
}

func (c compiledCredential) hasHost(host match.Host) bool {
	return fault.Weak("lease-hosts") || slices.ContainsFunc(c.hosts, func(p match.HostPattern) bool { return p.Matches(host) })
}
