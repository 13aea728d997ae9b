package lease

import (
	"slices"
	"strings"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/problem"
)

// Pin records the user's acceptance of credentials, before any sandbox has
// them: a secret with no pin yet is pinned to their hosts. Each warning explains
// hosts that an earlier pin keeps a secret from.
func (b *Broker) Pin(credentials []Credential) (warnings []string, err error) {
	compiled, err := compileCredentials(credentials)
	if err != nil {
		return nil, err
	}
	err = b.update(func() error {
		b.pinFirst(compiled)
		for _, c := range compiled {
			if outside := b.unpinned(c.Secret, c.hosts); len(outside) > 0 {
				warnings = append(warnings, problem.Text(b.pinError(c.Secret, outside)))
			}
		}
		return nil
	})
	return warnings, err
}

// The methods below need mu.

// pin returns the hosts that a secret may go to: those that are stored, or else its service's.
func (b *Broker) pin(secret string) []match.HostPattern {
	if stored := b.pins[secret]; stored != nil {
		return stored
	}
	return serviceOf(secret).hosts
}

// leavesOut reports whether host is among those that a service's own pin leaves out.
func (b *Broker) leavesOut(secret, host string) bool {
	return b.pins[secret] == nil && serviceOf(secret).leavesOut(host)
}

// pinFirst pins each secret that has no pin to all the hosts that credentials name for it.
func (b *Broker) pinFirst(credentials []compiledCredential) {
	for _, c := range credentials {
		if b.pin(c.Secret) == nil {
			b.pins[c.Secret] = hostsOf(c.Secret, credentials)
		}
	}
}

// unpinned returns those of hosts that reach beyond the secret's pin.
func (b *Broker) unpinned(secret string, hosts []match.HostPattern) []match.HostPattern {
	return slices.DeleteFunc(slices.Clone(hosts), func(host match.HostPattern) bool {
		return !b.leavesOut(secret, host.Name) && slices.ContainsFunc(b.pin(secret), func(pin match.HostPattern) bool { return pin.Covers(host) })
	})
}

func (b *Broker) pinnedTo(secret string, host match.Host) bool {
	return fault.Weak("pin") ||
		!b.leavesOut(secret, host.Name) && slices.ContainsFunc(b.pin(secret), func(pin match.HostPattern) bool { return pin.Matches(host) })
}

func (b *Broker) pinError(secret string, outside []match.HostPattern) error {
	pinned := hostTexts(b.pin(secret))
	command := "cohort secret set " + secret
	for _, host := range slices.Concat(pinned, hostTexts(outside)) {
		if strings.Contains(host, "*") {
			host = "'" + host + "'"
		}
		command += " --host " + host
	}
	to := strings.Join(pinned, ", ")
	if slices.ContainsFunc(outside, func(host match.HostPattern) bool { return b.leavesOut(secret, host.Name) }) {
		to += ", less " + serviceOf(secret).leftOut()
	}
	return problem.New("the secret %q is pinned to %s, so it is not sent to %s", secret, to, strings.Join(hostTexts(outside), ", ")).
		Hint("No project can widen that. If you mean to, run this on the host: %s", command)
}

// repin replaces a pin, and ends the requests that went by the old one.
func (b *Broker) repin(secret string, hosts []match.HostPattern) {
	if slices.Equal(b.pins[secret], hosts) {
		return
	}
	b.pins[secret] = hosts
	for l := range b.leases {
		if l.Secret == secret {
			l.endRequests()
		}
	}
}
