package detect

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"cohort/session/config"
	"cohort/vm/lazy"
	"cohort/vm/lease"
)

var (
	npmrcRegistry = lazy.Compile(`^(@[\w.-]+:)?registry$`)
	npmrcAuth     = lazy.Compile(`^(?:(//.+):)?(?:_authToken|_auth|_password)$`)
	npmrcSwitch   = lazy.Compile(`^[a-z][a-z-]{0,40}=(true|false|hoisted)$`)
	npmrcVariable = lazy.Compile(`^\$\{([A-Za-z_]\w{0,63})\??\}$`)
)

// addNPMRC notes the registries in one .npmrc. A file that holds a secret is
// kept out of the sandbox, and commands and variables take the place of its settings.
func (d *draft) addNPMRC(file, text string) {
	lines := config.ParseNPMRC(text)
	holdsSecret := slices.ContainsFunc(lines, func(line config.NPMSetting) bool {
		s, _ := parseRegistry(line.Value)
		return npmrcAuth().MatchString(line.Key) && line.Value != "" && !npmrcVariable().MatchString(line.Value) ||
			npmrcRegistry().MatchString(line.Key) && (s.hasUser || hasToken(line.Value))
	})
	if holdsSecret {
		d.Exclude = append(d.Exclude, literalPattern(file))
		d.note("%s holds a token, so it stays out of the sandbox. If git tracks it, replace that token.", file)
	}
	for _, line := range lines {
		switch s, ok := parseRegistry(line.Value); {
		case holdsSecret && file == ".npmrc" && npmrcSwitch().MatchString(line.Key+"="+line.Value):
			d.Env["npm_config_"+strings.ReplaceAll(line.Key, "-", "_")] = line.Value
		case !npmrcRegistry().MatchString(line.Key):
		case ok:
			d.addRegistrySetting(file, line.Key, s, holdsSecret)
		default:
			d.note(unreadableRegistry, file)
		}
	}
	for _, line := range lines {
		if found := npmrcAuth().FindStringSubmatch(line.Key); found != nil {
			if s, ok := parseRegistry("https:" + found[1]); ok {
				d.addAuthSetting(file, s, line.Value, holdsSecret)
			}
		}
	}
}

func (d *draft) addRegistrySetting(file, key string, s site, excluded bool) {
	switch {
	case s.url == "":
	case key == "registry" && file == ".npmrc":
		// Else the variable that names the host's mirror would override the file.
		d.Env["NPM_CONFIG_REGISTRY"] = s.url
	case key != "registry" && excluded && len(d.Start) < maxRegistries:
		d.Start = append(d.Start, fmt.Sprintf("npm config set %.200s %s", key, s.url))
	}
	r := d.registry(s, file)
	if r == nil {
		return
	}
	r.needsSignIn = r.needsSignIn || key != "registry" || s.hasUser
	if s.hasUser && s.url != "" {
		r.authKey = strings.TrimSuffix(strings.TrimPrefix(s.url, "https:"), "/") + "/"
	}
}

func (d *draft) addAuthSetting(file string, s site, value string, excluded bool) {
	r := d.registry(s, file)
	if r == nil {
		return
	}
	r.needsSignIn = true
	if found := npmrcVariable().FindStringSubmatch(value); found != nil && !config.LooksLikeSecret(found[1]) && found[1] != "NPM_CONFIG_REGISTRY" {
		r.Env = found[1]
	}
	if excluded {
		r.authKey = strings.TrimPrefix(s.url, "https:")
	}
}

// leaseRegistries names a secret and a variable for each registry with a sign-in.
func (d *draft) leaseRegistries() {
	for _, r := range d.Registries {
		if r.needsSignIn && r.plainHTTP {
			d.note("%s is plain HTTP, over which no secret is sent, so it gets no lease.", r.Host)
		}
		if !r.needsSignIn || r.plainHTTP {
			continue
		}
		named := r.Env != ""
		if !named {
			r.Env = d.unusedVariable("NPM_TOKEN")
		}
		r.Secret = d.secretName(r.Env)
		if r.authKey != "" {
			d.Start = append(d.Start, fmt.Sprintf(`npm config set %s:_authToken "$%s"`, r.authKey, r.Env))
		} else if !named {
			d.note("If %s wants a sign-in, add this line to .npmrc: //%s/:_authToken=${%s}", r.Host, r.Host, r.Env)
		}
		d.note("Store the token for %s: cohort secret set %s", r.Host, r.Secret)
	}
}

// secretName names the secret in a variable after all the hosts that get it. Secrets
// are shared between projects, so no other set of hosts may come to the same name.
func (d *draft) secretName(variable string) string {
	var hosts []string
	for _, r := range d.Registries {
		if r.Env == variable {
			hosts = appendNew(hosts, r.Host)
		}
	}
	name := "npm-" + strings.Join(hosts, " ")
	if lease.ValidateName(name) != nil || config.LooksLikeSecret(name) {
		sum := sha256.Sum256([]byte(name))
		return fmt.Sprintf("npm_%x-%x", sum[:6], sum[6:12]) // One long word would look like a key.
	}
	return name
}

// unusedVariable numbers name until no registry has it. An .npmrc must not get
// another host's secret by naming that host's variable.
func (d *draft) unusedVariable(name string) string {
	candidate := name
	for n := 2; slices.ContainsFunc(d.Registries, func(r *registry) bool { return r.Env == candidate }); n++ {
		candidate = fmt.Sprint(name, "_", n)
	}
	return candidate
}

var notLiteral = lazy.Compile(`[*?\[\]{}\\!\p{Cc}\x{FFFD}]`)

// literalPattern matches path, with a wildcard for what a pattern cannot spell.
func literalPattern(path string) string { return notLiteral().ReplaceAllString(path, "?") }
