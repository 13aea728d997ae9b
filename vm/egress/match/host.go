// Package match gives every spelling of a host or a path one form, and matches
// that form against the patterns of rules and credentials. It holds no state
// and starts no goroutines.
package match

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"

	"cohort/vm/problem"
)

const (
	maxName  = 253
	maxLabel = 63
)

// A Host is a name or an address in its one canonical form.
type Host struct {
	// Name is lower-case ASCII with no final dot, or the address as text.
	Name string
	// Addr is valid only for an address.
	Addr netip.Addr
}

// ParseHost reads a name or an IP literal.
func ParseHost(text string) (Host, error) {
	if len(text) > utf8.UTFMax*maxName {
		return Host{}, errors.New("it is too long for a host name")
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := idna.Lookup.ToASCII(text)
		if err != nil {
			return Host{}, errors.New("it is not a valid international name")
		}
		text = ascii
	}
	name := strings.ToLower(strings.TrimSuffix(text, "."))
	if strings.Contains(name, ":") || endsInNumber(name) {
		return parseAddress(name)
	}
	return Host{Name: name}, checkName(name)
}

// endsInNumber reports whether a resolver might read name as an address, as the
// C library reads 2130706433 and 0x7f.1.
func endsInNumber(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return last != "" && strings.Trim(last, "0123456789") == ""
}

func parseAddress(text string) (Host, error) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" {
		return Host{}, errors.New("it is neither a name nor an address in the usual notation")
	}
	addr = addr.Unmap()
	return Host{Name: addr.String(), Addr: addr}, nil
}

func checkName(name string) error {
	if len(name) > maxName {
		return errors.New("it is too long for a host name")
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return fmt.Errorf("each part between dots needs 1 to %d characters", maxLabel)
		}
		if label[0] == '-' {
			return errors.New("a part of it starts with a hyphen")
		}
		for _, c := range []byte(label) {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return fmt.Errorf("a host name cannot contain %q", c)
			}
		}
	}
	return nil
}

// A HostPattern is a name, "*.name", an address, a CIDR, or "*" for any host.
type HostPattern struct {
	// Name is the name, "*.name" or "*". It is empty if Prefix is valid.
	Name   string
	Prefix netip.Prefix
}

// ParseHostPattern reads a pattern. Its error tells a user how to fix it.
func ParseHostPattern(text string) (HostPattern, error) {
	if text == "*" {
		return HostPattern{Name: text}, nil
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return HostPattern{Prefix: prefix.Masked()}, nil
	}
	name, wild := strings.CutPrefix(text, "*.")
	host, err := ParseHost(name)
	switch {
	case err != nil:
		return HostPattern{}, explainHost(text, err)
	case wild && host.Addr.IsValid():
		return HostPattern{}, problem.New("host %q puts a wildcard before an address", text).Hint("Write a range as a CIDR, such as \"192.0.2.0/24\"")
	case wild:
		return HostPattern{Name: "*." + host.Name}, nil
	case host.Addr.IsValid():
		return HostPattern{Prefix: netip.PrefixFrom(host.Addr, host.Addr.BitLen())}, nil
	}
	return HostPattern{Name: host.Name}, nil
}

// explainHost names the usual mistakes in a pattern.
func explainHost(text string, cause error) error {
	const forms = `Write a name ("example.com"), a wildcard ("*.example.com"), an address or a CIDR`
	if text == "" {
		return problem.New("the host is missing").Hint(forms)
	}
	if _, rest, ok := strings.Cut(text, "://"); ok {
		name, _, _ := strings.Cut(rest, "/")
		return problem.New("host %q is a URL", text).Hint("Write only its host, %q", name)
	}
	if name, path, ok := strings.Cut(text, "/"); ok && !endsInNumber(name) {
		return problem.New("host %q has a path", text).Hint("Write the host as %q, and paths = [%q]", name, "/"+path)
	}
	if name, port, err := net.SplitHostPort(text); err == nil && endsInNumber(port) {
		return problem.New("host %q has a port", text).Hint("Write the host as %q; a rule takes ports = [%s]", name, port)
	}
	return problem.New("host %q is not valid: %w", text, cause).Hint(forms)
}

// String returns the pattern's canonical text.
func (p HostPattern) String() string {
	switch {
	case !p.Prefix.IsValid():
		return p.Name
	case p.Prefix.IsSingleIP():
		return p.Prefix.Addr().String()
	}
	return p.Prefix.String()
}

// Matches reports whether the pattern includes host.
func (p HostPattern) Matches(host Host) bool {
	if host.Addr.IsValid() {
		return p.Name == "*" || p.Prefix.Contains(host.Addr)
	}
	return p.Covers(HostPattern{Name: host.Name})
}

// Covers reports whether p matches every host that other matches.
func (p HostPattern) Covers(other HostPattern) bool {
	if p.Prefix.IsValid() {
		return p.Prefix.Contains(other.Prefix.Addr()) && p.Prefix.Bits() <= other.Prefix.Bits()
	}
	if suffix, wild := strings.CutPrefix(p.Name, "*"); wild {
		return strings.HasSuffix(other.Name, suffix)
	}
	return p.Name == other.Name
}
