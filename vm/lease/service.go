package lease

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// A service is what a secret with a well-known name belongs to. Anyone can guess
// such a name, so the first project to ask for it has no say in where it goes.
type service struct {
	// hosts are the secret's pin, unless one is stored.
	hosts []match.HostPattern
	// customerHosts matches those of them whose servers are run by any customer.
	customerHosts lazy.Regexp
	// onlyHosts, if set, matches the few of them that the secret is for.
	onlyHosts lazy.Regexp
	// keys are the lines of a [[credential]] that put the secret where the service reads it.
	keys []string
}

const (
	inAuthorization = `header = "Authorization"`
	inSignature     = "sigv4 = true"
)

// A bucket can be called bedrock, so the region has to look like one.
var bedrockHosts = lazy.Compile(`^bedrock(-runtime)?(-fips)?\.[a-z]{2}(-[a-z]+)+-\d+\.amazonaws\.com$`)

var services = map[string]service{
	"github": {
		hosts: hostPatterns("github.com", "*.github.com", "*.githubusercontent.com", "*.githubcopilot.com", "models.github.ai"),
		keys:  []string{inAuthorization},
	},
	"anthropic": {hosts: hostPatterns("api.anthropic.com"), keys: []string{`header = "X-Api-Key"`, inAuthorization}},
	"openai":    {hosts: hostPatterns("api.openai.com", "*.api.openai.com"), keys: []string{inAuthorization}},
	"gemini": {
		hosts: hostPatterns("generativelanguage.googleapis.com"),
		keys:  []string{`header = "X-Goog-Api-Key"`, `query = "key"`, inAuthorization},
	},
	"aws": {
		hosts: hostPatterns("*.amazonaws.com", "*.amazonaws.com.cn", "*.api.aws"),
		// Instances, load balancers and API Gateway. They would see the key's ID and the session's token.
		customerHosts: lazy.Compile(`\.(compute|compute-1|elb|execute-api)\.`),
		keys:          []string{inSignature},
	},
	"bedrock-aws": {hosts: hostPatterns("*.amazonaws.com"), onlyHosts: bedrockHosts, keys: []string{inSignature}},
	"bedrock-key": {hosts: hostPatterns("*.amazonaws.com"), onlyHosts: bedrockHosts, keys: []string{inAuthorization}},
	// Its token would open all of the user's Google Cloud.
	"vertex-token": {
		hosts: hostPatterns("*.googleapis.com"), keys: []string{inAuthorization},
		onlyHosts: lazy.Compile(`^([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep)?\.googleapis\.com$`),
	},
	"copilot":    {hosts: hostPatterns("*.githubcopilot.com", "api.github.com"), keys: []string{inAuthorization}},
	"dashscope":  {hosts: hostPatterns("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "dashscope-us.aliyuncs.com"), keys: []string{inAuthorization}},
	"openrouter": {hosts: hostPatterns("openrouter.ai"), keys: []string{inAuthorization}},
}

func hostPatterns(names ...string) (patterns []match.HostPattern) {
	for _, name := range names {
		patterns = append(patterns, match.HostPattern{Name: name})
	}
	return patterns
}

// serviceOf returns the zero service for a secret of any other name. NAME@HOST
// is a gateway's secret, and belongs to that host.
func serviceOf(secret string) service {
	if fault.Weak("born-pin") {
		return service{}
	}
	if _, host, ok := strings.Cut(secret, "@"); ok {
		pin, _ := parseHosts([]string{host}) // No credential can have a host that is not valid.
		return service{hosts: append([]match.HostPattern{}, pin...), keys: []string{inAuthorization, `header = "X-Api-Key"`, `header = "X-Goog-Api-Key"`, `header = "Api-Key"`, inSignature}}
	}
	return services[strings.ToLower(secret)]
}

// leavesOut reports whether the secret is not for host, although its pin may cover that.
func (s service) leavesOut(host string) bool {
	return s.customerHosts != nil && s.customerHosts().MatchString(host) || s.onlyHosts != nil && !s.onlyHosts().MatchString(host)
}

// leftOut says in words what leavesOut holds for.
func (s service) leftOut() string {
	if s.onlyHosts != nil {
		return "the other services there"
	}
	return "the servers that anyone can rent there"
}

// CheckService refuses a credential that would send a well-known secret to its
// service in a place where that reads no secret. The service would take it for
// data, and show it to strangers: as a file's name, or in a bucket's log.
func (c Credential) CheckService() error {
	s, key := serviceOf(c.Secret), fmt.Sprintf("header = %q", http.CanonicalHeaderKey(cmp.Or(c.SendIn, c.Header, "Authorization")))
	if c.SigV4 {
		key = inSignature
	} else if c.Query != "" {
		key = fmt.Sprintf("query = %q", c.Query)
	}
	hosts, err := parseHosts(c.Hosts)
	if err != nil || slices.Contains(s.keys, key) || fault.Weak("secret-place") {
		return err
	}
	for _, host := range hosts {
		if slices.ContainsFunc(s.hosts, func(own match.HostPattern) bool { return own.Covers(host) || host.Covers(own) }) {
			return problem.New("the secret %q is not lent with %.80s: at %s, strangers could read it there", c.Secret, key, host).
				Hint("Write %s in its [[credential]], or keep that key under another name", strings.Join(s.keys, " or "))
		}
	}
	return nil
}
