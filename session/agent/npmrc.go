package agent

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"os"
	"strings"

	"cohort/session/config"
	"cohort/vm/lazy"
)

// A Registry is an npm registry, as the user's npm would reach it.
type Registry struct {
	url string
	// settings is a function, so that fmt never prints a token.
	settings func(key string) string
}

var npmrcVariable = lazy.Compile(`\$\{(\w+)\??\}`)

// NewRegistry returns the registry at address, with the sign-ins and the
// scopes' own registries that the text of an .npmrc has.
func NewRegistry(address, npmrc string) Registry {
	settings := map[string]string{}
	for _, line := range config.ParseNPMRC(npmrc) {
		settings[line.Key] = npmrcVariable().ReplaceAllStringFunc(line.Value, func(use string) string { return os.Getenv(strings.Trim(use, "${?}")) })
	}
	return Registry{address, func(key string) string { return settings[key] }}
}

// indexOf is the URL that lists a package's versions.
func (r Registry) indexOf(name string) string {
	scope, _, _ := strings.Cut(name, "/")
	return strings.TrimRight(cmp.Or(r.settings(scope+":registry"), r.url), "/") + "/" + url.PathEscape(name)
}

// RoundTrip signs each request by its own URL, so no redirect or listed download can carry a token elsewhere.
func (r Registry) RoundTrip(request *http.Request) (*http.Response, error) {
	if authorization := r.authorization(request.URL); authorization != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", authorization)
	}
	return http.DefaultTransport.RoundTrip(request)
}

// authorization finds the sign-in for the closest folder above a URL, as npm
// does. Only a registry that the user reaches in the clear gets one in the clear.
func (r Registry) authorization(to *url.URL) string {
	if to.Scheme != "https" && !strings.HasPrefix(r.url+"/", "http://"+to.Host+"/") {
		return ""
	}
	for folder := "//" + to.Host + to.EscapedPath(); len(folder) > len("//"); folder = folder[:strings.LastIndexByte(folder, '/')] {
		setting := func(name string) string { return cmp.Or(r.settings(folder+"/:"+name), r.settings(folder+":"+name)) }
		password, _ := base64.StdEncoding.DecodeString(setting("_password")) // A bad one is none.
		switch {
		case setting("_authToken") != "":
			return "Bearer " + setting("_authToken")
		case setting("_auth") != "":
			return "Basic " + setting("_auth")
		case len(password) > 0:
			return "Basic " + base64.StdEncoding.EncodeToString([]byte(setting("username")+":"+string(password)))
		}
	}
	// npm hides a password in the registry's URL when it is asked.
	if written, err := url.Parse(r.settings("registry")); err == nil && written.User != nil && written.Host == to.Host {
		password, _ := written.User.Password()
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(written.User.Username()+":"+password))
	}
	return ""
}
