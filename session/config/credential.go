package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"cohort/session/config/tomlfile"
	"cohort/vm/lazy"
	"cohort/vm/lease"
)

const maxCredentialHosts = 32

var (
	knownKeyPrefix = lazy.Compile(`^(gh[pousr]_|github_pat_|glpat-|sk[-_]|xox[a-z]-|hf_|AKIA|ASIA|AIza|eyJ).{16}`)
	longWord       = lazy.Compile(`[A-Za-z0-9]{20,}`)
	uuid           = lazy.Compile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
)

// looksLikeSecret tells a pasted key from a name that a person would choose.
func looksLikeSecret(text string) bool {
	return knownKeyPrefix().MatchString(text) || uuid().MatchString(text) ||
		strings.ContainsAny(longWord().FindString(text), "0123456789")
}

func (c Credential) lease() lease.Credential {
	if c.SigV4 {
		c.Env = cmp.Or(c.Env, "AWS_ACCESS_KEY_ID")
	}
	return lease.Credential{
		Secret: c.Secret, Env: c.Env, Prefix: c.Prefix, Hosts: asSet(mapped(c.Hosts, canonicalHost)),
		Header: c.Header, Query: c.Query, SigV4: c.SigV4,
		Methods: canonicalMethods(c.Methods), Paths: asSet(c.Paths),
		TTL: cmp.Or(time.Duration(c.TTL), lease.DefaultTTL), Renew: c.Renew == nil || *c.Renew,
		OtherCredentials: c.OtherCredentials,
	}
}

func (p Project) checkCredentials() error {
	if len(p.Credentials) > maxCredentials {
		return p.file.Errorf(tomlfile.Key("credential", maxCredentials), "there are more than %d credentials", maxCredentials).Hint("One can cover several hosts.")
	}
	if err := each("credential", p.Credentials, p.checkCredential); err != nil {
		return err
	}
	credentials := mapped(p.Credentials, Credential.lease)
	for i, c := range credentials {
		key := tomlfile.Key("credential", i, "env")
		if _, taken := p.Env[c.Env]; taken {
			return p.file.Errorf(key, "%s is also set in [env], on line %d", c.Env, p.file.Line(tomlfile.Key("env", c.Env))).
				Hint("Remove it there: it must hold this credential's token.")
		}
		first := slices.IndexFunc(credentials, func(other lease.Credential) bool { return other.Env == c.Env })
		if credentials[first].Secret != c.Secret {
			return p.file.Errorf(key, "%s already stands for the secret %q, on line %d", c.Env, credentials[first].Secret, p.file.Line(tomlfile.Key("credential", first, "env"))).
				Hint("Give each secret a variable of its own.")
		}
	}
	return nil
}

// checkCredential fills in a valid credential one key at a time, so that an
// error has that key's line.
func (p Project) checkCredential(key string, written Credential) error {
	for _, field := range [][2]string{{"secret", written.Secret}, {"env", written.Env}} {
		if looksLikeSecret(field[1]) {
			return p.file.Errorf(key+"."+field[0], "%s looks like a secret's value, but it takes a name", field[0]).
				Hint("Write a name such as \"github\", and give the value to: cohort secret set NAME\n" +
					"If this file was ever shared or committed, replace that key.")
		}
	}
	if len(written.Hosts) > maxCredentialHosts {
		return p.file.Errorf(key+".hosts", "the credential has more than %d hosts", maxCredentialHosts).Hint("Use a wildcard, such as \"*.example.com\".")
	}
	want := written.lease()
	c := lease.Credential{Env: "TOKEN", Hosts: []string{"example.com"}}
	for _, step := range []struct {
		key  string
		fill func()
	}{
		{"secret", func() { c.Secret = want.Secret }},
		{"env", func() { c.Env = want.Env }},
		{"hosts", func() { c.Hosts = want.Hosts }},
		{"header", func() { c.Header = want.Header }},
		{"query", func() { c.Query = want.Query }},
		{"sigv4", func() { c.SigV4 = want.SigV4 }},
		{"prefix", func() { c.Prefix = want.Prefix }},
		{"methods", func() { c.Methods = want.Methods }},
		{"paths", func() { c.Paths = want.Paths }},
		{"ttl", func() { c.TTL = want.TTL }},
	} {
		step.fill()
		if err := c.Validate(); err != nil {
			return p.file.Errorf(key+"."+step.key, "%.600w", err)
		}
	}
	return p.checkNotEmpty(key, "methods", "paths")
}
