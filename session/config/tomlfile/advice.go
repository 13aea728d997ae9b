package tomlfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

func (d decoder) unknownKey(table place, name string, schema reflect.Type) error {
	at := table.child(name)
	if reason, ok := d.refused[at.name]; ok {
		return d.Errorf(at.key, "%w", reason)
	}
	cause := fmt.Sprintf("unknown key %.60q", name)
	if table.name != "" {
		cause += " in " + table.name
	}
	keys := fields(schema)
	valid := slices.Sorted(maps.Keys(keys))
	near, isNear := nearest(name, valid)
	// A singular for a plural is a slip, even if another table has that very key.
	if homes := homes(d.root, "", name); len(homes) > 0 && near != name+"s" && name != near+"s" {
		return d.Errorf(at.key, "%s", cause).Hint("It belongs %s.", strings.Join(homes, " or "))
	}
	if !isNear {
		return d.Errorf(at.key, "%s", cause).Hint("The keys here are %s.", strings.Join(valid, ", "))
	}
	if header := header(Key(table.name, near), keys[near].Type); header != "" {
		return d.Errorf(at.key, "%s", cause).Hint("Did you mean %s?", header)
	}
	return d.Errorf(at.key, "%s", cause).Hint("Did you mean %q?", near)
}

// homes lists the places in and below a table that have the key name.
func homes(schema reflect.Type, table, name string) []string {
	where := "at the top of the file, above the first [table]"
	if table != "" {
		where = "under " + header(table, schema)
	}
	if schema.Kind() == reflect.Slice {
		schema = schema.Elem()
	}
	if schema.Kind() != reflect.Struct {
		return nil
	}
	var found []string
	keys := fields(schema)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		own := header(Key(table, key), keys[key].Type)
		switch {
		case key == name && own != "":
			found = append(found, "in a table of its own, "+own)
		case key == name:
			found = append(found, where)
		default:
			found = append(found, homes(keys[key].Type, Key(table, key), name)...)
		}
	}
	return found
}

// header is the line that opens the table name, or "" if t is not a table.
func header(name string, t reflect.Type) string {
	switch {
	case t.Kind() == reflect.Map, t.Kind() == reflect.Struct && len(fields(t)) > 0:
		return "[" + name + "]"
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct:
		return "[[" + name + "]]"
	}
	return ""
}

func (d decoder) wrongType(at place, value any, want reflect.Type) error {
	name := fmt.Sprintf("%.60s", at.name)
	expected, advice := "text", `Write it in quotes, "like this".`
	switch {
	case want.Kind() == reflect.Slice && want.Elem().Kind() == reflect.Struct:
		expected = "a list of tables"
		advice = fmt.Sprintf("Start each one with %s, in double brackets, and put its keys below.", header(name, want))
	case want.Kind() == reflect.Struct:
		expected = "a table"
		header := "[" + name + "]"
		if at.isItem {
			header = "[" + header + "]"
		}
		advice = fmt.Sprintf("Write %s, and below it its keys: %s.", header, strings.Join(slices.Sorted(maps.Keys(fields(want))), ", "))
	case want.Kind() == reflect.Map:
		expected, advice = "a table", fmt.Sprintf("Write [%s], and below it one name = value a line.", name)
	case want.Kind() == reflect.Slice && want.Elem().Kind() == reflect.String:
		expected, advice = "a list", `Write it in brackets, even a single item: ["one", "two"].`
	case want.Kind() == reflect.Slice:
		expected, advice = "a list", "Write it in brackets, even a single item: [80, 443]."
	case want.Kind() == reflect.Bool:
		expected, advice = "true or false", "Write it without quotes."
	case want.Kind() == reflect.Int:
		expected, advice = "a whole number", "Write only digits, without quotes."
	}
	if _, isList := value.([]any); isList && want.Kind() == reflect.Struct && !at.isItem {
		advice = fmt.Sprintf("Write [%s], in single brackets.", name)
	}
	return d.Errorf(at.key, "%s must be %s, not %s", name, expected, describe(value)).Hint("%s", advice)
}

// describe names a value's type. The value itself may be a secret.
func describe(value any) string {
	switch value.(type) {
	case string:
		return "text"
	case bool:
		return "a boolean"
	case int64:
		return "a number"
	case float64:
		return "a fraction"
	case []any:
		return "a list"
	case map[string]any:
		return "a table"
	}
	return "a date or time"
}
