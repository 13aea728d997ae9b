package config

import "cohort/vm/lazy"

var npmrcLine = lazy.Compile(`(?m)^[\x{FEFF}\s]*([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"']*)`)

// An NPMSetting is one line of an .npmrc.
type NPMSetting struct{ Key, Value string }

// ParseNPMRC leaves variables as they are written.
func ParseNPMRC(text string) []NPMSetting {
	return mapped(npmrcLine().FindAllStringSubmatch(text, -1), func(found []string) NPMSetting { return NPMSetting{found[1], found[2]} })
}

// LooksLikeSecret reports whether a cohort.toml would refuse text as a name, for being a pasted key.
func LooksLikeSecret(text string) bool { return looksLikeSecret(text) }
