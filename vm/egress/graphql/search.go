package graphql

import (
	"slices"
	"strings"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// maxSearch is the length past which GitHub does not take a search.
const maxSearch = 256

var (
	// A term is a word, a quoted phrase, a qualifier with either, or a bracket.
	// No word ends in a sign that could bind it to the next.
	searchTerm = lazy.Compile(`^(?:[()]|(?:-?[a-z-]+:)?(?:[\pL\pN@#<>=*_](?:[\pL\pN@#<>=*_.,/:\[\]-]*[\pL\pN*_.\]])?|"[\pL\pN @#<>=*_.,/:'!?\[\]-]+"))(?: +|$)`)
	// These could add to what "repo:" selects, or undo it. They count inside
	// quotes too, so that it does not matter where GitHub sees a phrase end.
	searchWidens = lazy.Compile(`(?i:repo|org|user|owner):|\b(?:OR|NOT)\b|^(?i:or|not) *$`)

	errSearch = problem.New("the search could find something in another repository").Hint("Search for issues or pull requests with one repo:owner/name and plain terms, without OR or NOT")
)

// enterSearch allows what "gh pr list" and "gh issue list" send when they
// filter: terms that must all hold, one of which names the repository.
func (s scope) enterSearch(root *field) error {
	query, err := s.text(root, "query")
	if err != nil {
		return err
	}
	what, err := s.text(root, "type")
	if err != nil {
		return err
	}
	if len(query) > maxSearch || !slices.Contains([]string{"ISSUE", "ISSUE_ADVANCED"}, what) {
		return errSearch
	}
	repository := ""
	for query != "" {
		term := searchTerm().FindString(query)
		query = query[len(term):]
		if name, ok := strings.CutPrefix(term, "repo:"); ok && repository == "" {
			repository = strings.TrimSpace(name)
		} else if term == "" || searchWidens().MatchString(term) {
			return errSearch
		}
	}
	if repository == "" {
		return errSearch
	}
	_, err = s.add(repository)
	return err
}
