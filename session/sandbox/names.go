package sandbox

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

const maxNameLength = 48

var (
	// A name needs no quoting in a shell and cannot be taken for a flag or a path.
	validName = lazy.Compile(`^[\pL\pN][\pL\pM\pN._-]*$`)
	notInName = lazy.Compile(`[^\pL\pM\pN._-]+`)
)

// checkName vets what the user calls a sandbox or a snapshot.
func checkName(kind, name string) error {
	if !validName().MatchString(name) || utf8.RuneCountInString(name) > maxNameLength {
		return problem.New("%.60q cannot name a %s", name, kind).
			Hint("Use up to %d letters, digits, dots, dashes and underscores, starting with a letter or a digit", maxNameLength)
	}
	return nil
}

// NameAfter makes a valid name from any text, short enough to take a number.
func NameAfter(text string) string {
	name := fmt.Sprintf("%.*s", maxNameLength-8, strings.Trim(notInName().ReplaceAllString(text, "-"), "._-"))
	if !validName().MatchString(name) {
		return "project"
	}
	return name
}

// listNames keeps a message short, however many sandboxes there are.
func listNames(names []string) string {
	const most = 12
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more, which `cohort ls` shows", strings.Join(names[:most], ", "), len(names)-most)
}

// firstFree returns name, or else the first of name-2, name-3… that is not taken.
func firstFree(name string, taken func(string) bool) string {
	candidate := name
	for n := 2; taken(candidate); n++ {
		candidate = fmt.Sprintf("%s-%d", name, n)
	}
	return candidate
}
