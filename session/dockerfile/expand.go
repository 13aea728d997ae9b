package dockerfile

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"cohort/vm/lazy"
)

// maxExpanded bounds what all of a file's variables may grow to, as a few lines can double one many times.
const maxExpanded = 64 << 20

// replacing finds ${NAME//old/new}, whose result can be as long as the product of its parts.
var replacing = lazy.Compile(`\$\{\w+//`)

type variables map[string]string

func (v variables) pairs() (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(v)) {
		pairs = append(pairs, name+"="+v[name])
	}
	return pairs
}

// An expander fills in variables and removes quotes, as Docker does.
type expander struct {
	escape rune
	spent  int
}

func (e *expander) word(text string, scope variables) (string, error) {
	return e.expand(shell.NewLex(e.escape), text, scope)
}

// document is word for a here-document, where quotes stay and the escape is always a backslash.
func (e *expander) document(text string, scope variables) (string, error) {
	lex := shell.NewLex(parser.DefaultEscapeToken)
	lex.SkipProcessQuotes = true
	return e.expand(lex, text, scope)
}

func (e *expander) expand(lex *shell.Lex, text string, scope variables) (string, error) {
	l := lookup{scope: scope, size: len(text), multiplies: replacing().MatchString(text)}
	result, _, err := lex.ProcessWord(text, &l)
	if e.spent += len(result); l.size > maxExpanded {
		e.spent = l.size
	}
	return result, errors.Join(err, e.spend(0))
}

func (e *expander) spend(size int) error {
	if e.spent += size; e.spent > maxExpanded {
		return errors.New("its variables grow too long")
	}
	return nil
}

// A lookup serves one word, and gives nothing more once that could be too long.
type lookup struct {
	scope      variables
	size       int
	multiplies bool
}

func (l *lookup) Keys() []string { return nil }

func (l *lookup) Get(name string) (string, bool) {
	if value, found := l.scope[name]; found && l.size <= maxExpanded {
		if l.multiplies {
			l.size *= len(value) + 1
		}
		if l.size += len(value); l.size <= maxExpanded {
			return value, true
		}
	}
	return "", false
}

// declare adds the arguments of an ARG to scope. The project's value comes first, then
// the line's own, and then the one from before the first FROM.
func (f *File) declare(node *parser.Node, scope variables) error {
	for _, word := range arguments(node) {
		name, written, hasDefault := strings.Cut(word, "=")
		value, set := f.Args[name]
		if !set && hasDefault {
			var err error
			if value, err = f.words.word(written, scope); err != nil {
				return err
			}
		} else if !set {
			if value, set = f.global[name]; !set {
				continue
			}
		}
		scope[name] = value
	}
	return nil
}
