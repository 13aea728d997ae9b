package dialog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/sahilm/fuzzy"
)

// How well an option matches, best first. The scores of scattered letters lie between the last two.
const (
	matchesWhole = (1 << 20) - iota
	startsFirstTerm
	startsWordOfFirstTerm
	startsWord
	startsDestructive
	matchesInside
	namesDestructive = -(1 << 20)
)

// match returns the options for a query, best first.
func (p *Picker) match(query string) (matches []Option) {
	if query == "" {
		return p.options
	}
	scores := map[int]int{}
	for i, o := range p.options {
		if score, ok := o.score(strings.ToLower(query)); ok {
			scores[i] = score
		}
	}
	if p.Typed != nil {
		matches = p.Typed(query)
	}
	for _, i := range slices.SortedFunc(maps.Keys(scores), func(a, b int) int { return cmp.Or(scores[b]-scores[a], a-b) }) {
		matches = append(matches, p.options[i])
	}
	return matches
}

// score says how well the option matches a query in lower case.
func (o Option) score(query string) (score int, ok bool) {
	terms := make([]string, len(o.Terms))
	for i, term := range o.Terms {
		terms[i] = strings.ToLower(term)
	}
	some := func(has func(term, query string) bool) bool {
		return slices.ContainsFunc(terms, func(term string) bool { return has(term, query) })
	}
	switch {
	case slices.Contains(terms, query):
		return matchesWhole, true
	case o.Destructive && some(strings.HasPrefix):
		return startsDestructive, true
	case o.Destructive:
		return namesDestructive, hasWordStart(terms[0], query)
	case strings.HasPrefix(terms[0], query):
		return startsFirstTerm, true
	case hasWordStart(terms[0], query):
		return startsWordOfFirstTerm, true
	case some(hasWordStart):
		return startsWord, true
	case some(strings.Contains):
		return matchesInside, true
	}
	if hits := fuzzy.Find(query, terms); len(hits) > 0 {
		return hits[0].Score, true
	}
	return 0, false
}

// hasWordStart reports whether the query stands in a term at the start of a word.
func hasWordStart(term, query string) bool {
	inWord := false
	for i, r := range term {
		if !inWord && strings.HasPrefix(term[i:], query) {
			return true
		}
		inWord = unicode.IsLetter(r) || unicode.IsDigit(r)
	}
	return false
}
