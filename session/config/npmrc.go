package config

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/egress/match"
	"cohort/vm/lazy"
	"cohort/vm/lease"
)

const maxRegistries = 16

// npmRegistry is a host that an .npmrc names.
type npmRegistry struct {
	Host string
	Port int
	// Secret and Env are empty if it gets no lease.
	Secret, Env string

	needsSignIn bool
	plainHTTP   bool
	authKey     string // such as "//host/path/", if the guest's npm must be given the token
}

var (
	npmrcLine     = lazy.Compile(`(?m)^[\x{FEFF}\s]*([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"']*)`)
	npmrcRegistry = lazy.Compile(`^(@[\w.-]+:)?registry$`)
	npmrcAuth     = lazy.Compile(`^(?:(//.+):)?(?:_authToken|_auth|_password)$`)
	npmrcVariable = lazy.Compile(`^\$\{([A-Za-z_]\w{0,63})\??\}$`)
	plainURL      = lazy.Compile(`^[\w.:/@%~+-]{1,300}$`)
)

// An NPMSetting is one line of an .npmrc.
type NPMSetting struct{ Key, Value string }

// ParseNPMRC leaves variables as they are written.
func ParseNPMRC(text string) []NPMSetting {
	return mapped(npmrcLine().FindAllStringSubmatch(text, -1), func(found []string) NPMSetting { return NPMSetting{found[1], found[2]} })
}

// addNPMRC notes the registries in one .npmrc. A file that holds a secret is
// kept out of the sandbox, and commands take the place of its settings.
func (d *draft) addNPMRC(dir, name string) {
	data, err := readInside(dir, name)
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		d.note("Skipped: %s.", cause)
		return
	}
	lines := ParseNPMRC(string(data))
	holdsSecret := slices.ContainsFunc(lines, func(line NPMSetting) bool {
		return npmrcAuth().MatchString(line.Key) && line.Value != "" && !npmrcVariable().MatchString(line.Value) ||
			npmrcRegistry().MatchString(line.Key) && (hasPassword(line.Value) || hasToken(line.Value))
	})
	if holdsSecret {
		d.Exclude = append(d.Exclude, literalPattern(name))
		d.note("%s holds a token, so it stays out of the sandbox. If git tracks it, replace that token.", name)
	}
	for _, line := range lines {
		if npmrcRegistry().MatchString(line.Key) {
			d.addRegistrySetting(line.Key, line.Value, name == ".npmrc", holdsSecret)
		}
	}
	for _, line := range lines {
		if found := npmrcAuth().FindStringSubmatch(line.Key); found != nil && found[1] != "" {
			d.addAuthSetting(found[1], line.Value, holdsSecret)
		}
	}
}

func (d *draft) addRegistrySetting(key, address string, atRoot, excluded bool) {
	r, clean := d.registry(address)
	if r == nil {
		return
	}
	r.needsSignIn = r.needsSignIn || key != "registry" || hasPassword(address)
	switch {
	case clean == "":
	case key == "registry" && atRoot:
		// Else the variable that names the host's mirror would override the file.
		d.Env["NPM_CONFIG_REGISTRY"] = clean
	case key != "registry" && excluded && len(d.Start) < maxRegistries:
		d.Start = append(d.Start, fmt.Sprintf("npm config set %.200s %s", key, clean))
	}
	if hasPassword(address) && clean != "" {
		r.authKey = strings.TrimSuffix(strings.TrimPrefix(clean, "https:"), "/") + "/"
	}
}

func (d *draft) addAuthSetting(key, value string, excluded bool) {
	r, clean := d.registry("https:" + key)
	if r == nil {
		return
	}
	r.needsSignIn = true
	if found := npmrcVariable().FindStringSubmatch(value); found != nil && !looksLikeSecret(found[1]) && found[1] != "NPM_CONFIG_REGISTRY" {
		r.Env = found[1]
	}
	if excluded {
		r.authKey = strings.TrimPrefix(clean, "https:")
	}
}

// registry finds or adds the registry at address. clean is that URL with no
// password; it is empty if it may hold a token or is not safe in a command.
func (d *draft) registry(address string) (r *npmRegistry, clean string) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		return nil, ""
	}
	host, err := match.ParseHost(u.Hostname())
	port, portErr := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return nil, ""
	}
	clean = (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	if !plainURL().MatchString(clean) || hasToken(address) {
		clean = ""
	}
	// A sign-in's key has no scheme, so with no port it fits either default.
	if i := slices.IndexFunc(d.Registries, func(r *npmRegistry) bool {
		return r.Host == host.Name && (r.Port == int(port) || u.Port() == "" && r.Port == 80)
	}); i >= 0 {
		return d.Registries[i], clean
	}
	if len(d.Registries) == maxRegistries {
		d.note("Only the first %d npm registries were added.", maxRegistries)
		return nil, ""
	}
	r = &npmRegistry{Host: host.Name, Port: int(port), plainHTTP: u.Scheme == "http"}
	d.Registries = append(d.Registries, r)
	return r, clean
}

// leaseRegistries names a secret and a variable for each registry with a sign-in.
func (d *draft) leaseRegistries() {
	secrets := map[string]string{} // by variable
	for i, r := range d.Registries {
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
		r.Secret = "npm-" + r.Host
		if lease.ValidateName(r.Secret) != nil || looksLikeSecret(r.Secret) {
			r.Secret = fmt.Sprint("npm-", i+1)
		}
		r.Secret = cmp.Or(secrets[r.Env], r.Secret)
		secrets[r.Env] = r.Secret
		if r.authKey != "" {
			d.Start = append(d.Start, fmt.Sprintf(`npm config set %s:_authToken "$%s"`, r.authKey, r.Env))
		} else if !named {
			d.note("If %s wants a sign-in, add this line to .npmrc: //%s/:_authToken=${%s}", r.Host, r.Host, r.Env)
		}
		d.note("Store the token for %s: cohort secret set %s", r.Host, r.Secret)
	}
}

// unusedVariable numbers name until no registry has it. An .npmrc must not get
// another host's secret by naming that host's variable.
func (d *draft) unusedVariable(name string) string {
	candidate := name
	for n := 2; slices.ContainsFunc(d.Registries, func(r *npmRegistry) bool { return r.Env == candidate }); n++ {
		candidate = fmt.Sprint(name, "_", n)
	}
	return candidate
}

func hasPassword(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.User != nil
}

// hasToken reports whether a URL's path holds a token, as some registries want.
func hasToken(address string) bool {
	u, err := url.Parse(address)
	return err == nil && slices.ContainsFunc(strings.Split(u.Path, "/"), looksLikeSecret)
}

var notLiteral = lazy.Compile(`[*?\[\]{}\\!\p{Cc}\x{FFFD}]`)

// literalPattern matches path, with a wildcard for what a pattern cannot spell.
func literalPattern(path string) string { return notLiteral().ReplaceAllString(path, "?") }
