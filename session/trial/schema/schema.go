// Package schema checks a guest's output against a JSON Schema. Both may be
// hostile, so the work is bounded and nothing is fetched. A Schema never
// changes; the only goroutine is the clock of the pattern matcher.
package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"golang.org/x/text/transform"

	"cohort/vm/problem"
)

// The limits of a schema and of the output that it checks.
const (
	MaxOutputBytes  = 4 << 20
	maxSchemaValues = 20_000 // compiling takes the square of this
	maxDepth        = 64
	maxShown        = 10
)

// ErrTooLarge means that an output is longer than MaxOutputBytes.
var ErrTooLarge = problem.New("the output is larger than %d MiB, which is the most that is checked", MaxOutputBytes>>20).Hint("Have the command print less, and put the bulk in a file")

// A Schema is a JSON Schema that is known to compile.
type Schema struct{ document any }

// Parse reads the text of a schema. Draft 2020-12 is assumed unless it has $schema.
func Parse(data []byte) (*Schema, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, problem.New("the schema cannot be read: %w", err).Hint("Save it as UTF-8")
	}
	read, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("the schema %w", err)
	}
	if read.values > maxSchemaValues {
		return nil, problem.New("the schema has more than %d values", maxSchemaValues).Hint("Leave out the definitions that it does not use")
	}
	s := &Schema{read.value}
	if _, err := s.compile(newBudget(read)); err != nil {
		return nil, explainSchema(err)
	}
	return s, nil
}

// Check returns nil if output is one JSON value that fits the schema.
func (s *Schema) Check(output []byte) error {
	if len(output) > MaxOutputBytes {
		return ErrTooLarge
	}
	read, err := decode(output)
	if err != nil {
		return fmt.Errorf("the output %w", err)
	}
	budget := newBudget(read)
	compiled, err := s.compile(budget)
	if err == nil {
		err = budget.run(func() error { return compiled.Validate(read.value) })
	}
	if mismatch, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return errors.New("the output does not fit the schema" + list(mismatch))
	}
	return err
}

// base stands for the schema's own address, against which a relative $ref resolves.
const base = "cohort://schema/"

type noLoader struct{}

func (noLoader) Load(string) (any, error) { return nil, errors.ErrUnsupported }

func (s *Schema) compile(b *budget) (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(base, s.document); err != nil {
		return nil, err
	}
	return b.compile(compiler, base)
}

func explainSchema(err error) error {
	if outside, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return problem.New("the schema refers to %.200q, and Cohort fetches nothing", strings.TrimPrefix(outside.URL, base)).Hint("Copy what it needs under $defs, and refer to that as \"#/$defs/Name\"")
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if mismatch, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			return errors.New("the schema is not a valid JSON Schema" + list(mismatch))
		}
	}
	return problem.New("the schema is not a valid JSON Schema").Detail("%.300s", strings.ReplaceAll(err.Error(), base, ""))
}

// list gives the place and the reason of each mismatch, a line each.
func list(mismatch *jsonschema.ValidationError) string {
	all := leaves(mismatch, nil)
	slices.SortStableFunc(all, func(a, b *jsonschema.ValidationError) int {
		return slices.CompareFunc(a.InstanceLocation, b.InstanceLocation, inOrder)
	})
	var lines []string
	english := message.NewPrinter(language.English)
	for i, leaf := range all {
		if len(lines) == maxShown {
			lines = append(lines, fmt.Sprintf("\nand %d more", len(all)-i))
			break
		}
		if line := fmt.Sprintf("\nat %.200s: %.200s", pointer(leaf.InstanceLocation), leaf.ErrorKind.LocalizedString(english)); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "")
}

// inOrder puts item 2 before item 10.
func inOrder(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

func leaves(mismatch *jsonschema.ValidationError, found []*jsonschema.ValidationError) []*jsonschema.ValidationError {
	causes := mismatch.Causes
	switch mismatch.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		// An optional object with a bad field is at fault for that, not for being other than null.
		if near := slices.DeleteFunc(slices.Clone(causes), isWrongType); len(near) > 0 {
			causes = near
		}
	case *kind.Contains, *kind.MinContains, *kind.PropertyNames:
		causes = nil // These alone say what is wrong.
	}
	if len(causes) == 0 {
		return append(found, mismatch)
	}
	for _, cause := range causes {
		found = leaves(cause, found)
	}
	return found
}

func isWrongType(mismatch *jsonschema.ValidationError) bool {
	_, is := mismatch.ErrorKind.(*kind.Type)
	return is
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1", "\n", `\n`)

// pointer spells a place as a JSON Pointer.
func pointer(path []string) (text string) {
	for _, step := range path {
		text += "/" + pointerEscapes.Replace(step)
	}
	return cmp.Or(text, "the top")
}
