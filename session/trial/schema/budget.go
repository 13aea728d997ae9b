package schema

import (
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"cohort/vm/problem"
)

const (
	// totalCost bounds memory: each step may leave an error, which holds its whole path.
	totalCost   = 16_000_000
	totalTime   = 20 * time.Second
	patternTime = 2 * time.Second
)

var (
	errTooCostly = problem.New("the output takes too much work to check against this schema").Hint("Make it smaller or flatter, or the schema's alternatives fewer")
	errSlowMatch = problem.New("a pattern of the schema takes too long on this output").Hint("Simplify the pattern, as by removing a repeat inside a repeat")
)

// A budget ends a validation that would go on and on: with a recursive anyOf, a
// few bytes of output take years. The validator cannot be cancelled, so the
// budget unwinds it with a panic, which run recovers.
type budget struct {
	steps    int
	deadline time.Time
}

type overBudget struct{ error }

func newBudget(of document) *budget {
	return &budget{steps: totalCost/(of.depth+8) - of.values, deadline: time.Now().Add(totalTime)}
}

func (b *budget) run(validate func() error) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case overBudget:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	b.spend()
	return validate()
}

func (b *budget) spend() {
	if b.steps--; b.steps < 0 || time.Now().After(b.deadline) {
		panic(overBudget{errTooCostly})
	}
}

// compile charges b each time that a subschema is entered. The validator's one
// hook for that is a format, and a vocabulary is what meets every subschema.
func (b *budget) compile(compiler *jsonschema.Compiler, url string) (*jsonschema.Schema, error) {
	var all []*jsonschema.Schema
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{URL: url + "budget", Compile: func(at *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
		all = append(all, at.Enqueue(nil))
		return nil, nil
	}})
	compiler.UseRegexpEngine(b.pattern)
	compiled, err := compiler.Compile(url)
	for _, subschema := range all {
		format := jsonschema.Format{Validate: func(any) error { return nil }}
		if subschema.Format != nil {
			format = *subschema.Format
		}
		subschema.Format = &jsonschema.Format{Name: format.Name, Validate: func(value any) error {
			b.spend()
			return format.Validate(value)
		}}
	}
	return compiled, err
}

// A pattern is ECMAScript's, as JSON Schema says. Go's own lacks look-ahead,
// which Pydantic 2.12 writes for every Decimal.
type pattern struct {
	*regexp2.Regexp
	budget *budget
}

func (b *budget) pattern(text string) (jsonschema.Regexp, error) {
	compiled, err := regexp2.Compile(text, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil {
		return nil, err
	}
	compiled.MatchTimeout = patternTime
	return pattern{compiled, b}, nil
}

// MatchString gives no answer after a time-out, as under "not" a false would pass.
func (p pattern) MatchString(text string) bool {
	p.budget.spend()
	matched, err := p.Regexp.MatchString(text)
	if err != nil {
		panic(overBudget{errSlowMatch})
	}
	return matched
}
