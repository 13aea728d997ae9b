package sandbox

import "cohort/vm/problem"

// CheckFree tells beforehand whether sandboxes with all of the names could be added.
func (s *Sandboxes) CheckFree(names ...string) error {
	for _, name := range names {
		if err := checkName("sandbox", name); err != nil {
			return err
		} else if s.Has(name) {
			return problem.New("there is already a sandbox %s", name).Hint("Choose another name, or remove it with `cohort rm %s`", name)
		}
	}
	return checkRoom(len(s.All()) + len(names))
}

func checkRoom(wanted int) error {
	if wanted > Max {
		return problem.New("a session has at most %d sandboxes", Max).Hint("`cohort rm NAME` removes one")
	}
	return nil
}
