package egress

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"cohort/vm/egress/match"
	"cohort/vm/fault"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// Facts is one thing that a request's body asks for. A body can ask for several,
// and each is decided by itself.
type Facts struct {
	// Ref is a ref that a git push changes, in full.
	Ref     string `json:"ref,omitempty"`
	Deletes bool   `json:"deletes,omitempty"`
	// Tool is an MCP tool that is called.
	Tool string `json:"tool,omitempty"`
	// Operation is a request to GitHub's GraphQL API, and Repository one that it touches.
	Operation  string `json:"operation,omitempty"`
	Repository string `json:"repository,omitempty"`
	// Fetcher is the model's host that would make the request for the sandbox.
	Fetcher string `json:"fetcher,omitempty"`
}

// anyTool stands for whichever tools a provider calls on a remote MCP server.
const anyTool = "*"

// GrantTool is the pattern for the one tool that a grant about this traffic is
// for, or "" if it is for the host.
func (f Facts) GrantTool() string {
	if f.Fetcher != "" {
		return ""
	}
	return wildcard().ReplaceAllString(f.Tool, `\$0`) // the guest chose the name
}

var wildcard = lazy.Compile(`[][*?{}\\]`)

// Describe puts the facts into a few words. It is empty if there are none.
func (f Facts) Describe() string {
	switch {
	case f.Fetcher != "":
		return "fetched by " + f.Fetcher
	case f.Deletes:
		return "delete " + f.Ref
	case f.Ref != "":
		return "push " + f.Ref
	case f.Tool != "":
		return "tool " + f.Tool
	}
	return strings.TrimSpace(strings.ReplaceAll(f.Operation, "%20", " ") + " " + f.Repository)
}

func (f Facts) forRecord() Facts {
	f.Ref, f.Tool, f.Operation, f.Repository = forRecord(f.Ref), forRecord(f.Tool), forRecord(f.Operation), forRecord(f.Repository)
	return f
}

// A limit is a key of a rule that names what bodies may ask for.
type limit string

const (
	limitRefs         limit = "refs"
	limitTools        limit = "tools"
	limitRepositories limit = "repositories"
)

// subject returns the limit that the facts fall under, if any, and the name to match.
func (f Facts) subject() (limit, string) {
	switch {
	case f.Ref != "":
		return limitRefs, f.Ref
	case f.Tool != "":
		return limitTools, f.Tool
	case f.Repository != "":
		return limitRepositories, f.Repository
	}
	return "", ""
}

// fullRef takes a name that does not start with refs/ for a branch's.
func fullRef(name string) string {
	if strings.HasPrefix(name, "refs/") {
		return name
	}
	return "refs/heads/" + name
}

var repositoryPattern = lazy.Compile(`^[\w*-]+/[\w.*-]+$`)

func compileLimits(r Rule) (map[limit][]string, error) {
	limits := map[limit][]string{}
	for _, ref := range r.Refs {
		if ref == "" || strings.ContainsAny(ref, " :^~") || strings.HasPrefix(ref, "/") || !doublestar.ValidatePattern(ref) {
			return nil, problem.New("%q is not a pattern for branches", ref).Hint("Write it like \"cohort/**\", or \"refs/tags/v*\" for tags")
		}
		limits[limitRefs] = append(limits[limitRefs], fullRef(ref))
	}
	for _, tool := range r.Tools {
		if tool == "" || strings.Contains(tool, " ") || !doublestar.ValidatePattern(tool) {
			return nil, problem.New("%q is not a pattern for tools", tool).Hint("List each on its own, as in tools = [\"list_*\", \"get_issue\"]")
		}
		limits[limitTools] = append(limits[limitTools], tool)
	}
	for _, repository := range r.Repositories {
		if !repositoryPattern().MatchString(repository) {
			return nil, problem.New("%q is not a repository's name", repository).Hint("Write it like \"owner/name\"")
		}
		limits[limitRepositories] = append(limits[limitRepositories], strings.ToLower(repository))
	}
	return limits, nil
}

// names reports whether one of the rule's patterns under l matches name, once
// both have passed through fold.
func (r *compiledRule) names(l limit, name string, fold func(string) string) bool {
	return slices.ContainsFunc(r.limits[l], func(pattern string) bool {
		if l == limitTools { // a slash in a tool's name separates nothing
			pattern, name = strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00")
		}
		return doublestar.MatchUnvalidated(fold(pattern), fold(name))
	})
}

func exactName(text string) string { return text }

// foldName is how a deny reads a name, since some servers do.
func foldName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// reaches reports whether t may be within the rule's host, port and paths. The
// method does not count, as a server may read the same body under another.
func (r *compiledRule) reaches(t target, now time.Time) bool {
	return r.host.Matches(t.host) && r.applies(t.port, now) && (t.method == "" || r.scope.MayHavePath(t.path))
}

// limiting returns a rule that limits what t may ask for under l, or under any
// limit if l is empty. It holds even where another rule allows t without one.
func (p *Policy) limiting(t target, l limit, now time.Time) *compiledRule {
	for _, rule := range p.limited {
		if !rule.extends && (l == "" || rule.limits[l] != nil) && rule.reaches(t, now) && !fault.Weak(string(l)) {
			return rule
		}
	}
	return nil
}

// deniesFacts returns the deny that names what t's body asks for, if any.
func (p *Policy) deniesFacts(t target, now time.Time) *compiledRule {
	l, name := t.facts.subject()
	for _, rule := range p.limited {
		if rule.denies && rule.limits[l] != nil && rule.reaches(t, now) && (name == anyTool || rule.names(l, name, foldName)) && !fault.Weak(string(l)) {
			return rule
		}
	}
	return nil
}

// decideFacts narrows the decision that allows t's request by what its body asks for.
func (p *Policy) decideFacts(r routedDecision, t target, now time.Time) routedDecision {
	l, name := t.facts.subject()
	if l == "" || fault.Weak(string(l)) {
		return r
	}
	var listing, missing *compiledRule
	for _, rule := range p.limited {
		switch {
		case rule.denies || rule.limits[l] == nil || !rule.reaches(t, now):
		case !t.facts.Deletes && rule.scope.Permits(t.method, t.path) && rule.names(l, name, exactName):
			listing = cmp.Or(listing, rule)
		case !rule.extends:
			missing = cmp.Or(missing, rule)
		}
	}
	if listing != nil {
		r.Rule = listing.text
	} else if missing != nil {
		r.Decision = r.denied(unlistedFact(t.facts, missing.limits[l]))
	}
	return r
}

func unlistedFact(f Facts, listed []string) (Reason, string) {
	names := strings.Join(listed, ", ")
	switch {
	case f.Deletes:
		return ReasonRef, "a rule with refs lets no push delete\nDelete it from the host."
	case f.Ref != "":
		return ReasonRef, "no rule lets a push change this ref\nPush to " + names + ", or add it to refs in cohort.toml."
	case f.Fetcher != "":
		return ReasonFetch, "a rule limits this server's tools, and the provider could call any\nConnect to the server from the sandbox."
	case f.Tool != "":
		return ReasonTool, "no rule allows this tool"
	}
	return ReasonRepository, "no rule allows this repository\nAsk about " + names + ", or add it to repositories in cohort.toml."
}

// isPush reports whether a server could take a request with a body for a git push.
func isPush(path match.Path, contentType string) bool {
	return path.Ambiguous || strings.Contains(strings.ToLower(path.Clean+" "+contentType), "git-receive-pack")
}
