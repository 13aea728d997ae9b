package provider

import (
	"os"
	"slices"
	"strings"

	"cohort/vm/lazy"
)

// An Environment is what an agent would see on the host: the user's variables,
// under those that the agent's own settings stand for.
type Environment struct {
	getenv   func(string) string
	settings map[string]setting
}

type setting struct{ value, origin string }

// Get returns a variable's value, without the white space that a file may have left around it.
func (e Environment) Get(name string) string {
	if s, ok := e.settings[name]; ok {
		return strings.TrimSpace(s.value)
	}
	return strings.TrimSpace(e.getenv(name))
}

// Origin says where a variable's value is written.
func (e Environment) Origin(name string) string {
	if s, ok := e.settings[name]; ok {
		return s.origin
	}
	return "$" + name
}

// First returns the first of some variables that is set, or "".
func (e Environment) First(names ...string) string {
	if i := slices.IndexFunc(names, func(name string) bool { return e.Get(name) != "" }); i >= 0 {
		return names[i]
	}
	return ""
}

// IsOn reports whether a switch, written as NAME or NAME=VALUE, is on.
func (e Environment) IsOn(condition string) bool {
	name, want, exact := strings.Cut(condition, "=")
	if exact {
		return e.Get(name) == want
	}
	return name != "" && !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(e.Get(name)))
}

var (
	keyEnding      = lazy.Compile(`(_API|_AUTH|_ACCESS)?_(KEY|TOKEN)$`)
	addressEndings = strings.Fields("_BASE_URL _BASEURL _API_BASE _API_BASE_URL _API_URL _API_HOST _API_ENDPOINT _ENDPOINT _HOST")
)

// Elsewhere returns the variable that sends the key in another variable to a host other
// than host, or "". It looks at the key's kin, such as FOO_BASE_URL for FOO_API_KEY.
func (e Environment) Elsewhere(key, host string) string {
	var addresses []string
	for _, ending := range addressEndings {
		addresses = append(addresses, keyEnding().ReplaceAllString(key, "")+ending)
	}
	name := e.First(addresses...)
	// GH_HOST=github.com means api.github.com too.
	if meant := hostOf(e.Get(name)); name == "" || host == meant || host == "api."+meant {
		return ""
	}
	return name
}

// expand fills in the variables of words, and leaves out a word with one that is not set.
func (e Environment) expand(words []string) (filled []string) {
	for _, word := range words {
		whole := true
		if word = os.Expand(word, func(name string) string {
			whole = whole && e.Get(name) != ""
			return e.Get(name)
		}); whole {
			filled = append(filled, word)
		}
	}
	return filled
}
