package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/lease"
)

// addGitSetting gives git one more setting, after those that env has.
func addGitSetting(env map[string]string, key, value string) {
	count, _ := strconv.Atoi(env["GIT_CONFIG_COUNT"]) // [env] may have settings of its own
	env[fmt.Sprint("GIT_CONFIG_KEY_", count)], env[fmt.Sprint("GIT_CONFIG_VALUE_", count)] = key, value
	env["GIT_CONFIG_COUNT"] = strconv.Itoa(count + 1)
}

// WithGitDefaults returns a copy of env that gives git the settings too, unless env sets them itself.
func WithGitDefaults(env, settings map[string]string) map[string]string {
	with, missing := map[string]string{}, maps.Clone(settings)
	for name, value := range env {
		if with[name] = value; strings.HasPrefix(name, "GIT_CONFIG_KEY_") {
			delete(missing, strings.ToLower(value))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(missing)) {
		addGitSetting(with, key, missing[key])
	}
	return with
}

// addGitEnv makes git in the guest sign in with a lease token. Nothing tells a
// git host from another, and git ignores the settings of hosts that it never
// calls, so every host of a credential that git can carry gets them.
func addGitEnv(env map[string]string, credentials []lease.Credential) {
	credentials = slices.DeleteFunc(slices.Clone(credentials), func(c lease.Credential) bool {
		return c.SigV4 || c.Query != "" || c.Header != "" && !strings.EqualFold(c.Header, "Authorization")
	})
	set := func(key, value string) { addGitSetting(env, key, value) }
	var hosts []string
	for _, c := range credentials {
		hosts = union(hosts, c.Hosts)
	}
	for _, host := range hosts {
		if strings.ContainsAny(host, "/:") {
			continue // a CIDR or an IPv6 address
		}
		for _, helper := range gitHelpers(host, credentials) {
			set("credential.https://"+host+helper.path+".helper",
				fmt.Sprintf(`!f() { test "$1" = get && printf 'username=x-access-token\npassword=%%s\n' "$%s"; }; f`, helper.env))
		}
		if !strings.HasPrefix(host, "*") {
			for _, ssh := range []string{"git@%s:", "ssh://git@%s/", "ssh://git@%s:22/"} {
				set("url.https://"+host+"/.insteadOf", fmt.Sprintf(ssh, host))
			}
		}
	}
}

// A gitHelper answers for the repositories under path with the token in env.
type gitHelper struct{ path, env string }

// gitHelpers lists a host's helpers in the order for git, which takes the first
// that answers. Paths matter only where several tokens share the host.
func gitHelpers(host string, credentials []lease.Credential) []gitHelper {
	var helpers []gitHelper
	for _, c := range credentials {
		if !slices.Contains(c.Hosts, host) {
			continue
		}
		if len(c.Paths) == 0 {
			helpers = append(helpers, gitHelper{"", c.Env})
		}
		for _, pattern := range c.Paths {
			helpers = append(helpers, gitHelper{literalFolder(pattern), c.Env})
		}
	}
	if !slices.ContainsFunc(helpers, func(h gitHelper) bool { return h.env != helpers[0].env }) {
		return []gitHelper{{"", helpers[0].env}}
	}
	slices.SortStableFunc(helpers, func(a, b gitHelper) int { return len(b.path) - len(a.path) })
	return slices.Compact(helpers)
}

// literalFolder is the part of a path pattern above its first wildcard.
func literalFolder(pattern string) string {
	if wild := strings.IndexAny(pattern, "*[{"); wild >= 0 {
		return pattern[:max(0, strings.LastIndexByte(pattern[:wild], '/'))]
	}
	return pattern
}
