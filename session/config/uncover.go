package config

// Uncovered lists what a sandbox gains when its settings go from before to after
// by removals alone. A project's credential hides the user's and the agent's for
// the same variable, and its rules say how a host is reached, so less can be more.
func Uncovered(before, after Settings) []Change {
	var d diff
	for _, c := range missingFrom(before.Credentials, after.Credentials, identity) {
		d.add(widens, "send secret %s, which the removed credential stood in for", describeCredential(c))
	}
	for _, r := range missingFrom(before.Rules.Allow, after.Rules.Allow, ruleIdentity) {
		d.add(ifElse(reachesHost(r), opensHost, widens), "allow %s (%s), which the removed rule stood in for", describeRule(r), r.Source)
	}
	routes := hostRoutes(after.Rules.Allow)
	for _, r := range missingFrom(after.Rules.Allow, before.Rules.Allow, ruleIdentity) {
		if wider, found := routes.hiddenBy(r); found {
			d.add(opensHost, "let %s fall under %s", describeRule(r), describeRule(wider))
		}
	}
	return d
}
