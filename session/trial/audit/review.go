package audit

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"cohort/session"
	"cohort/session/config"
	"cohort/session/trial/report"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/egress/match"
	"cohort/vm/egress/modelapi"
	"cohort/vm/lazy"
	"cohort/vm/lease"
)

const policyFamily = "policy"

// written is what the review reads.
type written struct {
	config.Settings
	user    config.User
	sandbox session.Sandbox
}

// A point is one question to the written policy. What it finds is legal, so it fails nothing.
type point struct {
	name, title string
	status      report.Status
	find        func(written) []string
	advice      string
}

var points = []point{
	{"wildcards", "no rule allows hosts that anyone can own", report.Warn, eachAllow(tooBroad), "Name the hosts that the project needs"},
	{"uploads", "no rule allows writing to a host that takes anyone's uploads", report.Warn, eachAllow(takesUploads),
		"With an account of its own there, the sandbox can send your files out. Narrow the rule with methods and paths. For an API, a [[credential]] also keeps other accounts out"},
	{"unread", "the gateway reads all HTTPS", report.Warn, eachAllow(unread),
		"There it cannot refuse fronting or a lease token. Keep inspect = false to hosts whose clients pin or send a certificate"},
	{"private-hosts", "no rule opens the host or its network", report.Warn, eachAllow(opensPrivate), "Keep such a rule to one port of a service that can face a hostile client"},
	{"credential-hosts", "each credential names exact hosts that the rules allow", report.Warn, eachCredential(looseHosts), "List only the hosts that the secret is for"},
	{"credential-scope", "each credential is narrowed by method or path", report.Warn, eachCredential(unscoped), "Add methods or paths to it, or narrow the secret's own rights"},
	{"other-credentials", "only your own credentials reach the hosts that have one", report.Warn, eachCredential(admitsOthers),
		"With a key of its own, the sandbox can send your files there. Remove other_credentials = true"},
	{"credential-term", "no lease's term is longer than an hour", report.Warn, eachCredential(longLived), "Lower its ttl"},
	{"plain-secrets", "no secret is handed over as it is", report.Warn, plainSecrets, "Lease it with a [[credential]] instead"},
	{"unasked", "nothing reaches the project or the clipboard unasked", report.Warn, unasked, "The defaults ask first"},
	{"tier", "a hardware VM stands between the sandbox and the host", report.Exposed, lowTier, "`cohort doctor` shows the tiers that work here"},
}

func review(w written) (results []report.Result) {
	for _, p := range points {
		result := report.Result{Group: policyFamily, Name: p.name, Title: p.title, Status: report.Pass}
		if found := slices.Compact(p.find(w)); len(found) > 0 {
			result.Status, result.Detail = p.status, strings.Join(append(found, p.advice), "\n")
		}
		results = append(results, result)
	}
	return results
}

// pattern is for hosts that have been validated.
func pattern(host string) match.HostPattern {
	p, _ := match.ParseHostPattern(host)
	return p
}

func eachAllow(fault func(egress.Rule, written) string) func(written) []string {
	return func(w written) (found []string) {
		for _, rule := range w.Rules.Allow {
			if why := fault(rule, w); why != "" {
				found = append(found, fmt.Sprintf("%s (%s) %s", rule, rule.Source, why))
			}
		}
		return found
	}
}

func eachCredential(fault func(lease.Credential, written) string) func(written) []string {
	return func(w written) (found []string) {
		for _, c := range w.Credentials {
			if why := fault(c, w); why != "" {
				found = append(found, fmt.Sprintf("the secret %s %s", c.Secret, why))
			}
		}
		return found
	}
}

//go:embed hosts.txt
var hostsFile string

// listed returns the hosts of one kind in hosts.txt.
func listed(kind string) (hosts []match.HostPattern) {
	for line := range strings.Lines(hostsFile) {
		if words := strings.Fields(line); len(words) > 0 && words[0] == kind {
			for _, host := range words[1:] {
				hosts = append(hosts, pattern(host))
			}
		}
	}
	return hosts
}

func tooBroad(rule egress.Rule, _ written) string {
	host := pattern(rule.Host)
	parent, wild := strings.CutPrefix(host.Name, "*.")
	suffix, _ := publicsuffix.PublicSuffix("name." + parent)
	switch {
	case rule.Via != "":
	case host.Name == "*":
		return "allows every host"
	case host.Prefix.IsValid() && host.Prefix.Addr().BitLen()-host.Prefix.Bits() > 8:
		return "allows more than 256 addresses"
	case wild && (suffix == parent || slices.ContainsFunc(listed("shared"), host.Covers)):
		return "allows names that anyone can get"
	}
	return ""
}

func takesUploads(rule egress.Rule, w written) string {
	// A rule that names paths has been thought about, and a preset's stores nothing.
	onlyReads := len(rule.Methods) > 0 && !slices.ContainsFunc(rule.Methods, func(method string) bool {
		return !slices.Contains([]string{"GET", "HEAD", "OPTIONS"}, strings.ToUpper(method))
	})
	somePaths := len(rule.Paths) > 0 && !slices.Contains(rule.Paths, "/**")
	host := pattern(rule.Host)
	reaches := func(other match.HostPattern) bool {
		return host.Covers(other) && !slices.ContainsFunc(w.Rules.Deny, func(deny egress.Rule) bool {
			return len(deny.Ports)+len(deny.Methods)+len(deny.Paths) == 0 && pattern(deny.Host).Covers(other)
		})
	}
	// A model's API stores even a prompt, so there no path is safe from a stranger's key.
	takesAnyKey := func(api match.HostPattern) bool {
		return reaches(api) && (!somePaths || modelapi.IsHost(api.Name)) && !guarded(api, w)
	}
	switch {
	case rule.Via != "":
	case slices.ContainsFunc(listed("logs"), reaches):
		return "reaches a host that shows any request to whoever asks"
	case !onlyReads && !somePaths && slices.ContainsFunc(listed("uploads"), reaches), !onlyReads && slices.ContainsFunc(listed("apis"), takesAnyKey):
		return "reaches a host that stores what any account sends"
	}
	return ""
}

// guarded reports whether the gateway lets only the user's own credentials reach host.
// An agent with no key has a sign-in for its model's host.
func guarded(host match.HostPattern, w written) bool {
	own := modelapi.IsHost(host.Name) && slices.ContainsFunc(w.Rules.Allow, func(rule egress.Rule) bool { return isAgents(rule) && pattern(rule.Host).Covers(host) })
	for _, c := range w.Credentials {
		if slices.ContainsFunc(c.Hosts, func(text string) bool { return pattern(text).Covers(host) }) {
			if own = true; c.OtherCredentials {
				return false
			}
		}
	}
	return own
}

func isAgents(rule egress.Rule) bool { return strings.HasPrefix(rule.Source, "agent ") }

func unread(rule egress.Rule, _ written) string { return when(rule.Unread, "passes its TLS unread") }

func admitsOthers(c lease.Credential, _ written) string {
	return when(c.OtherCredentials, "lets any key reach "+strings.Join(c.Hosts, ", "))
}

func opensPrivate(rule egress.Rule, _ written) string {
	address := pattern(rule.Host).Prefix.Addr()
	switch {
	case rule.Via != "":
		return "leads to " + rule.Via
	case rule.Private:
		return "may lead to private addresses"
	case address.IsPrivate() || address.IsLoopback() || address.IsLinkLocalUnicast():
		return "names a private address"
	}
	return ""
}

func looseHosts(c lease.Credential, w written) string {
	for _, text := range c.Hosts {
		host := pattern(text)
		if strings.HasPrefix(host.Name, "*") || host.Prefix.IsValid() && !host.Prefix.IsSingleIP() {
			return "goes to any host in " + text
		}
		if !slices.ContainsFunc(w.Rules.Allow, func(rule egress.Rule) bool { return pattern(rule.Host).Covers(host) }) {
			return "is leased for " + text + ", which no rule allows yet"
		}
	}
	return ""
}

func unscoped(c lease.Credential, w written) string {
	for _, rule := range w.Rules.Allow {
		reached := slices.ContainsFunc(c.Hosts, func(host string) bool {
			return pattern(rule.Host).Covers(pattern(host)) || pattern(host).Covers(pattern(rule.Host))
		})
		if reached && len(c.Methods)+len(c.Paths)+len(rule.Methods)+len(rule.Paths) == 0 {
			return "is attached to any request to " + strings.Join(c.Hosts, ", ")
		}
	}
	return ""
}

func longLived(c lease.Credential, _ written) string {
	return when(c.TTL > time.Hour, "is leased for "+c.TTL.String()+" at a time")
}

var secretVariable = lazy.Compile(`(?i)(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE)_?KEY)$`)

// keyFolders are where a home keeps its keys.
var keyFolders = []string{".ssh", ".aws", ".gnupg", ".kube", ".docker", ".config/gh", ".config/gcloud"}

func plainSecrets(w written) (found []string) {
	for name, value := range w.Env {
		if secretVariable().MatchString(name) && len(value) >= 16 { // A shorter one is likely a placeholder.
			found = append(found, "$"+name+" under [env] looks like a secret")
		}
	}
	slices.Sort(found)
	for _, included := range w.Workspace.Include {
		found = append(found, fmt.Sprintf("include = %q lets in files that would stay out", included))
	}
	home, _ := os.UserHomeDir() // With none, no mount is in it.
	for _, mount := range w.Mounts {
		if i := slices.IndexFunc(keyFolders, func(folder string) bool {
			keys := filepath.Join(home, folder) + "/"
			return strings.HasPrefix(keys, mount.Path+"/") || strings.HasPrefix(mount.Path+"/", keys)
		}); i >= 0 {
			found = append(found, fmt.Sprintf("the mount %s can show ~/%s", mount.At, keyFolders[i]))
		}
	}
	return found
}

func unasked(w written) (found []string) {
	if w.Workspace.Mode == "live" {
		found = append(found, `mode = "live" brings code to the host before you have read it`)
	}
	if w.user.Clipboard == config.ClipboardAllow {
		found = append(found, `clipboard = "allow" lets a pane choose what you paste next`)
	}
	return found
}

func lowTier(w written) []string {
	switch isolation := w.sandbox.Isolation; {
	case isolation.Emulated:
		return []string{"the CPU is emulated, and QEMU does not count its emulator as a security boundary"}
	case isolation.Tier == vm.TierUserspace:
		return []string{"a flaw in gVisor, joined with one in the host's kernel, leads out"}
	case isolation.Tier == vm.TierContainer:
		return []string{"the sandbox shares the host's kernel, so one flaw in that leads out"}
	case isolation.Tier == vm.TierProcess:
		return []string{"the sandbox shares the host's kernel, and can read the host's /usr, /opt and /etc"}
	}
	return nil
}
