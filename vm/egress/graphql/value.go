package graphql

import (
	"slices"

	"github.com/vektah/gqlparser/v2/ast"

	"cohort/vm/problem"
)

func tooDeep(value *ast.Value, depth int) bool {
	return depth > maxDepth || slices.ContainsFunc(value.Children, func(child *ast.ChildValue) bool { return tooDeep(child.Value, depth+1) })
}

// argument returns what GitHub will take as an argument of f, in the types of
// decoded JSON. It is nil if there is none.
func (r *Request) argument(f *field, name string) (any, error) {
	if argument := f.arguments.ForName(name); argument != nil {
		return r.resolve(argument.Value)
	}
	return nil, nil
}

// text returns an argument that must be a string.
func (r *Request) text(f *field, name string) (string, error) {
	value, err := r.argument(f, name)
	text, ok := value.(string)
	if err == nil && !ok {
		err = problem.New("%s has no string as its %s", f.name, name).Hint("Give it one")
	}
	return text, err
}

func (r *Request) resolve(value *ast.Value) (any, error) {
	switch value.Kind {
	case ast.Variable:
		return r.variable(value.Raw)
	case ast.StringValue, ast.EnumValue:
		return value.Raw, nil
	case ast.NullValue:
		return nil, nil
	case ast.ListValue:
		var list []any
		for _, child := range value.Children {
			item, err := r.resolve(child.Value)
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	case ast.ObjectValue:
		object := map[string]any{}
		for _, child := range value.Children {
			if _, repeated := object[child.Name]; repeated {
				return nil, problem.New("the key %s is repeated", clip(child.Name)).Hint("Give it once")
			}
			member, err := r.resolve(child.Value)
			if err != nil {
				return nil, err
			}
			object[child.Name] = member
		}
		return object, nil
	default: // A number or a Boolean, which names nothing.
		return value.Kind, nil
	}
}

func (r *Request) variable(name string) (any, error) {
	definition := r.operation.VariableDefinitions.ForName(name)
	if definition == nil {
		return nil, problem.New("$%s is not declared", clip(name)).Hint("Declare it after the operation's name")
	}
	given, ok := r.variables[name]
	switch {
	case definition.DefaultValue == nil || given != nil:
		return given, nil
	case len(definition.DefaultValue.Children) > 0: // Each use would walk it again.
		return nil, problem.New("$%s has a list or an object as its default", clip(name)).Hint("Give it in \"variables\"")
	case ok: // Servers differ on which of the two wins.
		return nil, problem.New("$%s is null and has a default", clip(name)).Hint("Leave one of them out")
	}
	return r.resolve(definition.DefaultValue)
}
