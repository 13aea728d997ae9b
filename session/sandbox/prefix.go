package sandbox

import (
	"path/filepath"
	"slices"
	"strings"

	"cohort/store"
	"cohort/vm/problem"
)

// removedNames has the names of the latest sandboxes to be removed, oldest first.
const removedNames store.Value[[]string] = "removed-names"

const maxRemovedNames = 1000

// rememberName keeps a removed sandbox's name from being taken for the start of another's.
func (op *Operation) rememberName(tx *store.Tx) error {
	if op.Sandbox.record.ThrowAway {
		return nil
	}
	names, _, _ := removedNames.Get(tx) // A list that cannot be read must not keep a sandbox from being removed.
	names = slices.DeleteFunc(names, func(name string) bool { return name == op.Sandbox.Name })
	return removedNames.Put(tx, append(names[max(0, len(names)-maxRemovedNames+1):], op.Sandbox.Name))
}

// FullName returns the name of the one sandbox that starts with what the user typed, unless that
// is a whole name. What starts no name is returned as it is, for Get to refuse.
//
// The name of a removed sandbox or of a project is no start: a script that was written for
// "api" must not come to act on "api-fix-1a2b".
func (s *Sandboxes) FullName(typed string) (string, error) {
	var names []string
	var isProject bool
	for _, sb := range s.All() {
		if sb.Name == typed {
			return typed, nil
		}
		if typed != "" && strings.HasPrefix(sb.Name, typed) {
			names = append(names, sb.Name)
		}
		isProject = isProject || typed == NameAfter(filepath.Base(sb.Project.Dir))
	}
	if slices.Sort(names); len(names) == 0 {
		return typed, nil
	}
	var removed []string
	if err := s.DB.View(func(tx *store.Tx) (err error) {
		removed, _, err = removedNames.Get(tx)
		return err
	}); err != nil {
		return "", err
	}
	switch all := listNames(names); {
	case slices.Contains(removed, typed):
		return "", problem.New("there is no sandbox %q: it has been removed", typed).Hint("To mean another, type more of its name: %s", all)
	case isProject:
		return "", problem.New("there is no sandbox %q, only a project", typed).Hint("To mean one of its sandboxes, type more of its name: %s", all)
	case len(names) > 1:
		return "", problem.New("%q is the start of several names: %s", typed, all).Hint("Type more of the one that you mean")
	}
	return names[0], nil
}
