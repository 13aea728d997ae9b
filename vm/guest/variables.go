package guest

import "strings"

// keptPath holds a second copy of the PATH that the host has set, if it has set one.
const keptPath = "COHORT_PATH"

// KeepPath gives that PATH back to login shells, as /etc/profile sets its own.
func (e Etc) KeepPath() error {
	return e.Provide("/etc/profile.d/01-cohort-path.sh", `export PATH="${`+keptPath+`:-$PATH}"`+"\n", 0o644)
}

// fillIn replaces each ${containerEnv:NAME} or ${containerEnv:NAME:default} in a
// variable's value, as devcontainer.json has them. Any other dollar sign is plain text.
func fillIn(value string, own map[string]string) string {
	var filled strings.Builder
	for {
		before, reference, _ := strings.Cut(value, "${containerEnv:")
		reference, after, closed := strings.Cut(reference, "}")
		if !closed {
			return filled.String() + value
		}
		name, text, _ := strings.Cut(reference, ":")
		if set, found := own[name]; found {
			text = set
		}
		filled.WriteString(before + text)
		value = after
	}
}
