// Package graphql reads requests to GitHub's GraphQL API, and names the
// repositories that each one reads or writes.
//
// Everything at GitHub is linked to everything else, so a request may only
// select the fields that fields.go lists, and only run the mutations that
// mutation.go lists. A node ID does not say whose it is. It counts as a
// repository's once GitHub has returned it from there, which Nodes remembers.
//
// A Request does not change after Parse. No goroutines run.
package graphql

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/go-json-experiment/json"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// Bounds on one request. The largest of gh's has about 300 fields, 13 deep.
const (
	maxBody       = 1 << 20
	maxQuery      = 128 << 10
	maxTokens     = 10_000
	maxSelections = 5_000 // with the fragments written out
	maxDepth      = 40    // of fields and fragments
	maxRoots      = 100
	maxShown      = 80 // characters of the guest's text in a message
)

// A Request is one query or mutation.
type Request struct {
	operation *ast.OperationDefinition
	variables map[string]any
	roots     []*field
}

// A field is one key of the reply, with every selection that fills it merged.
type field struct {
	key, name string
	arguments ast.ArgumentList
	call      unique.Handle[string] // the name and the arguments
	children  []*field
	byKey     map[string]*field
}

// Parse reads the body of a POST. It refuses what GitHub might read otherwise.
func Parse(body []byte) (*Request, error) {
	r, err := parse(body)
	if err != nil {
		return nil, problem.New("cannot read the GraphQL request: %w", err).Hint("Send one operation as a JSON object with \"query\" and \"variables\", and put long text in a variable")
	}
	return r, nil
}

// Lexers disagree on where a block string ends, and on what ends a comment.
var ambiguousText = lazy.Compile(`"""|\r[^\n]|[\x00-\x08\x0b\x0c\x0e-\x1f]`)

func parse(body []byte) (*Request, error) {
	if len(body) > maxBody {
		return nil, fmt.Errorf("it is larger than %d KiB", maxBody>>10)
	}
	var envelope struct {
		Query         string         `json:"query"`
		OperationName string         `json:"operationName"`
		Variables     map[string]any `json:"variables"`
	}
	if err := json.Unmarshal(body, &envelope, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("it is not one JSON object with the known keys, each once (%q)", clip(err.Error()))
	}
	if len(envelope.Query) > maxQuery {
		return nil, fmt.Errorf("its query is larger than %d KiB", maxQuery>>10)
	}
	if ambiguousText().MatchString(envelope.Query) {
		return nil, errors.New("its query has a block string or a control character")
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: envelope.Query}, maxTokens)
	if err != nil {
		return nil, fmt.Errorf("its query does not parse (%q)", clip(err.Error()))
	}
	if len(document.Operations) != 1 {
		return nil, fmt.Errorf("it has %d operations", len(document.Operations))
	}
	r := &Request{operation: document.Operations[0], variables: envelope.Variables}
	if name := envelope.OperationName; name != "" && name != r.operation.Name {
		return nil, fmt.Errorf("it has no operation %q", clip(name))
	}
	if r.operation.Operation == ast.Subscription {
		return nil, errors.New("it is a subscription")
	}
	if err := r.checkVariables(); err != nil {
		return nil, err
	}
	r.roots, err = expand(document)
	return r, err
}

func (r *Request) checkVariables() error {
	declared := map[string]string{}
	for _, definition := range r.operation.VariableDefinitions {
		folded := strings.ToLower(definition.Variable)
		if declared[folded] != "" {
			return fmt.Errorf("it declares $%s twice", clip(definition.Variable))
		}
		declared[folded] = definition.Variable
	}
	for given := range r.variables {
		if name := declared[strings.ToLower(given)]; name != "" && name != given {
			return fmt.Errorf("it gives $%s in another letter case", clip(name))
		}
	}
	return nil
}

// Name says what the request does, such as "mutation createPullRequest". It
// names the fields, because the operation's own name may be anything.
func (r *Request) Name() string {
	var names []string
	seen := map[string]bool{}
	for _, root := range r.roots {
		if !seen[root.name] {
			names, seen[root.name] = append(names, root.name), true
		}
	}
	return clip(string(r.operation.Operation) + " " + strings.Join(names, ", "))
}

func clip(text string) string {
	if len(text) <= maxShown {
		return text
	}
	return strings.ToValidUTF8(text[:maxShown], "") + "..."
}

// An expander writes out fragments. It ignores type conditions, @skip and
// @include, so its tree holds all that the reply could.
type expander struct {
	fragments  map[string]*ast.FragmentDefinition
	calls      map[*ast.Field]unique.Handle[string]
	selections int
}

func expand(document *ast.QueryDocument) ([]*field, error) {
	e := expander{fragments: map[string]*ast.FragmentDefinition{}, calls: map[*ast.Field]unique.Handle[string]{}}
	for _, fragment := range document.Fragments {
		if e.fragments[fragment.Name] != nil || len(fragment.VariableDefinition) > 0 {
			return nil, fmt.Errorf("the fragment %s is repeated, or has variables of its own", clip(fragment.Name))
		}
		e.fragments[fragment.Name] = fragment
	}
	var top field
	if err := e.add(&top, document.Operations[0].SelectionSet, document.Operations[0].Directives, 0); err != nil {
		return nil, err
	}
	if len(top.children) > maxRoots {
		return nil, fmt.Errorf("it has more than %d fields at the top", maxRoots)
	}
	return top.children, nil
}

func (e *expander) add(parent *field, set ast.SelectionSet, directives ast.DirectiveList, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("it nests more than %d deep, or a fragment includes itself", maxDepth)
	}
	if e.selections += len(set) + len(directives); e.selections > maxSelections {
		return fmt.Errorf("it selects more than %d fields", maxSelections)
	}
	for _, directive := range directives {
		if directive.Name != "skip" && directive.Name != "include" {
			return fmt.Errorf("it has the unknown directive @%s", clip(directive.Name))
		}
	}
	for _, selection := range set {
		var err error
		switch s := selection.(type) {
		case *ast.Field:
			var child *field
			if child, err = e.merge(parent, s); err == nil {
				err = e.add(child, s.SelectionSet, s.Directives, depth+1)
			}
		case *ast.InlineFragment:
			err = e.add(parent, s.SelectionSet, s.Directives, depth+1)
		case *ast.FragmentSpread:
			fragment := e.fragments[s.Name]
			if fragment == nil {
				return fmt.Errorf("it has no fragment %s", clip(s.Name))
			}
			err = e.add(parent, fragment.SelectionSet, slices.Concat(s.Directives, fragment.Directives), depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// merge returns the child of parent that s fills. One key must stand for one
// call, or a title in the reply could pass for an ID.
func (e *expander) merge(parent *field, s *ast.Field) (*field, error) {
	call, ok := e.calls[s]
	if !ok {
		var text strings.Builder
		text.WriteString(s.Name)
		seen := map[string]bool{}
		for _, argument := range s.Arguments {
			if seen[argument.Name] {
				return nil, fmt.Errorf("it repeats the argument %s", clip(argument.Name))
			}
			seen[argument.Name] = true
			if tooDeep(argument.Value, 0) {
				return nil, fmt.Errorf("the argument %s nests more than %d deep", clip(argument.Name), maxDepth)
			}
			text.WriteString(" " + argument.Name + ":" + argument.Value.String())
		}
		call = unique.Make(text.String())
		e.calls[s] = call
	}
	child := parent.byKey[s.Alias]
	if child == nil {
		child = &field{key: s.Alias, name: s.Name, arguments: s.Arguments, call: call}
		if parent.byKey == nil {
			parent.byKey = map[string]*field{}
		}
		parent.byKey[s.Alias], parent.children = child, append(parent.children, child)
	}
	if child.call != call {
		return nil, fmt.Errorf("it uses the name %s for two different fields", clip(s.Alias))
	}
	return child, nil
}
