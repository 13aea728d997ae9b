package config

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cohort/session/config/tomlfile"
	"cohort/vm/egress"
	"cohort/vm/problem"
)

const (
	grantsVersion = 1
	grantsHeader  = `# What you allowed and denied from the panel and with "cohort egress". You may edit it.
# A grant with no project holds for all projects, and one with no expiry for ever.
version = 1
`
)

// A Grant is a rule that the user added outside any project's file.
type Grant struct {
	Verdict egress.Verdict `toml:"verdict"`
	Host    string         `toml:"host"`
	// Port 0 means 80 and 443 in an allow, and every port in a deny.
	Port int `toml:"port"`
	// Tool narrows the grant to the MCP tools that match it.
	Tool string `toml:"tool"`
	// Inspect, if false, passes the host's TLS unread.
	Inspect *bool `toml:"inspect"`
	// Project is the real path of a project; empty means all.
	Project string `toml:"project" text:"raw"`
	// Expires is zero for a grant that lasts.
	Expires time.Time `toml:"expires"`
}

// Grants is the user's grants.toml. The zero value has none.
type Grants struct {
	list []Grant
	file *tomlfile.File
}

// LoadGrants reads the grants.toml in dir, if there is one, and calls ParseGrants.
func LoadGrants(dir string) (Grants, error) {
	data, err := ReadFile(filepath.Join(dir, GrantsFile))
	if err != nil {
		return Grants{}, err
	}
	return ParseGrants(dir, data)
}

// ParseGrants parses data as the grants.toml in dir.
func ParseGrants(dir string, data []byte) (Grants, error) {
	var written struct {
		Version int     `toml:"version"`
		Grants  []Grant `toml:"grant"`
	}
	file, err := decode(filepath.Join(dir, GrantsFile), data, &written, nil)
	if written.Version > grantsVersion {
		return Grants{}, file.Errorf("version", "version %d is from a later Cohort", written.Version).Hint("Upgrade Cohort, or move this file away.")
	}
	if err != nil {
		return Grants{}, err
	}
	g := Grants{list: written.Grants, file: file}
	if err := each("grant", g.list, g.check); err != nil {
		return Grants{}, err
	}
	return g, nil
}

func (g Grants) check(key string, grant Grant) error {
	if !g.file.Has(key + ".verdict") {
		return g.file.Errorf(key, "the grant has no verdict").Hint("Add verdict = \"allow\" or verdict = \"deny\".")
	}
	if err := (egress.Rule{Host: grant.Host}).Validate(); err != nil {
		return g.file.Errorf(key+".host", "%w", err)
	}
	if err := grant.validate(); err != nil {
		return g.file.Errorf(key, "%w", err)
	}
	if g.file.Has(key+".project") && !filepath.IsAbs(grant.Project) {
		return g.file.Errorf(key+".project", "project is not an absolute path").Hint("Write what `pwd -P` prints in the project, or remove the line for all projects.")
	}
	return cmp.Or(
		g.file.OneOf(key+".verdict", "verdict", string(grant.Verdict), string(egress.Allow), string(egress.Deny)),
		checkRange(g.file, key+".port", "port", grant.Port, 1, math.MaxUint16),
	)
}

// rules returns the grants that hold for a project at the time now.
func (g Grants) rules(project string, now time.Time) egress.Rules {
	var rules egress.Rules
	for i, grant := range g.list {
		if grant.expired(now) || !grant.appliesTo(project) {
			continue
		}
		rule := grant.rule()
		rule.Source = "grant, " + g.where(i)
		if grant.Verdict == egress.Allow {
			rules.Allow = append(rules.Allow, rule)
		} else {
			rules.Deny = append(rules.Deny, rule)
		}
	}
	return rules
}

func (g Grants) where(i int) string {
	return fmt.Sprintf("%s:%d", GrantsFile, g.file.Line(tomlfile.Key("grant", i)))
}

func (g Grant) rule() egress.Rule {
	rule := egress.Rule{Host: canonicalHost(g.Host), Expires: g.Expires, Unread: g.unread()}
	if g.Tool != "" {
		rule.Tools, rule.Extends = []string{g.Tool}, g.Verdict == egress.Allow
	}
	if g.Port != 0 {
		rule.Ports = []int{g.Port}
	}
	return rule
}

func (g Grant) unread() bool { return g.Inspect != nil && !*g.Inspect }

func (g Grant) validate() error {
	if g.Verdict == egress.Deny && g.Inspect != nil {
		return problem.New("a deny has no use for inspect").Hint("Remove it, or make this an allow")
	}
	return g.rule().Validate()
}

func (g Grant) expired(now time.Time) bool { return !g.Expires.IsZero() && !now.Before(g.Expires) }

func (g Grant) appliesTo(project string) bool {
	return g.Project == "" || filepath.Clean(g.Project) == project
}

func (g Grant) hasPort(port int) bool {
	return g.Port == port || g.Port == 0 && (g.Verdict == egress.Deny || port == 80 || port == 443)
}

// contradicts reports whether two grants give opposite verdicts on some port of one host.
func (g Grant) contradicts(other Grant) bool {
	return g.Verdict != other.Verdict && canonicalHost(g.Host) == canonicalHost(other.Host) && g.Tool == other.Tool &&
		(g.hasPort(other.Port) || other.hasPort(g.Port))
}

// replaces reports whether an earlier grant has no place beside g.
func (g Grant) replaces(earlier Grant) bool {
	if g.contradicts(earlier) {
		return g.Project == "" || earlier.Project != "" && earlier.appliesTo(g.Project)
	}
	return canonicalHost(g.Host) == canonicalHost(earlier.Host) && g.Port == earlier.Port && g.Project == earlier.Project &&
		g.Tool == earlier.Tool && (g.unread() || !earlier.unread())
}

func (g Grant) toml() string {
	text := fmt.Sprintf("[[grant]]\nverdict = %s\nhost = %s\n", tomlfile.Quote(string(g.Verdict)), tomlfile.Quote(canonicalHost(g.Host)))
	if g.Port != 0 {
		text += fmt.Sprintf("port = %d\n", g.Port)
	}
	if g.Tool != "" {
		text += "tool = " + tomlfile.Quote(g.Tool) + "\n"
	}
	if g.unread() {
		text += "inspect = false\n"
	}
	if g.Project != "" {
		text += "project = " + tomlfile.Quote(g.Project) + "\n"
	}
	if !g.Expires.IsZero() {
		text += "expires = " + g.Expires.Truncate(time.Millisecond).Format(time.RFC3339Nano) + "\n"
	}
	return text
}

// AddGrant adds a grant to the grants.toml in dir, and returns what the file then
// holds. It drops the grants that have expired or that the new one replaces, and
// keeps the rest of the text. A file with an error is left as it is.
func AddGrant(dir string, grant Grant, now time.Time) (Grants, error) {
	if err := grant.validate(); err != nil {
		return Grants{}, err
	}
	editing.Lock()
	defer editing.Unlock()
	old, err := LoadGrants(dir)
	if err != nil {
		return Grants{}, err
	}
	if len(old.list) > 0 && !strings.Contains(strings.Split(old.file.Text(), "\n")[old.file.Line("grant")-1], "[[") {
		return Grants{}, old.file.Errorf("grant", "a grant cannot be added to an inline list").Hint("Start each grant with [[grant]].")
	}
	var dropped []int
	for i, earlier := range old.list {
		switch {
		case earlier.expired(now) || grant.replaces(earlier):
			dropped = append(dropped, i)
		case grant.Verdict == egress.Allow && earlier.Project == "" && grant.contradicts(earlier):
			return Grants{}, problem.New("%s is denied for all projects, in %s", canonicalHost(grant.Host), old.where(i)).Hint("Allow it for all projects, or remove that grant")
		}
	}
	text := cmp.Or(old.textWithout(dropped), grantsHeader) + "\n" + grant.toml()
	updated, err := ParseGrants(dir, []byte(text))
	if err != nil {
		return Grants{}, fmt.Errorf("cannot add the grant: %w", err)
	}
	if err := replaceFile(filepath.Join(dir, GrantsFile), []byte(text)); err != nil {
		return Grants{}, problem.New("cannot save the grant: %w", err).Hint("Make room, or make the folder writable")
	}
	return updated, nil
}

// textWithout cuts out the lines of some grants, given in ascending order.
func (g Grants) textWithout(grants []int) string {
	lines := strings.Split(g.file.Text(), "\n")
	for _, i := range slices.Backward(grants) {
		key := tomlfile.Key("grant", i)
		first, last := g.file.Line(key)-1, 0
		for _, name := range []string{"verdict", "host", "port", "tool", "inspect", "project", "expires"} {
			last = max(last, g.file.Line(key+"."+name))
		}
		if first > 0 && lines[first-1] == "" {
			first--
		}
		lines = slices.Delete(lines, first, last)
	}
	if text := strings.TrimRight(strings.Join(lines, "\n"), " \t\n"); text != "" {
		return text + "\n"
	}
	return ""
}
