package tomlfile

import (
	"cmp"
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/pelletier/go-toml/v2"

	"cohort/vm/safetext"
)

// decoder copies a parsed tree into a struct. The TOML library could too, but
// its errors speak of Go types and know nothing of the keys that were meant.
type decoder struct {
	*File
	root    reflect.Type
	refused map[string]error
}

// place is where in the file a value stands.
type place struct {
	key    string // with item numbers
	name   string // without
	raw    bool   // text may hold control characters
	isItem bool   // of a list
}

func (p place) child(name string) place {
	return place{Key(p.key, name), Key(p.name, name), p.raw, false}
}
func (p place) item(i int) place { return place{Key(p.key, i), p.name, p.raw, true} }

func (d decoder) value(at place, value any, into reflect.Value) error {
	switch target := into.Addr().Interface().(type) {
	case *time.Time:
		return d.instant(at, value, target)
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText(fmt.Append(nil, value)); err != nil {
			return d.Errorf(at.key, "%s: %w", at.name, err)
		}
		return nil
	}
	kind := into.Kind()
	if kind == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		return d.value(at, value, into.Elem())
	}
	switch value := value.(type) {
	case string:
		if kind == reflect.String {
			into.SetString(value)
			return d.checkText(at, value)
		}
	case bool:
		if kind == reflect.Bool {
			into.SetBool(value)
			return nil
		}
	case int64:
		if into.CanInt() && !into.OverflowInt(value) {
			into.SetInt(value)
			return nil
		}
	case []any:
		if kind == reflect.Slice {
			return d.list(at, value, into)
		}
	case map[string]any:
		if kind == reflect.Map || kind == reflect.Struct {
			return d.table(at, value, into)
		}
	}
	return d.wrongType(at, value, into.Type())
}

func (d decoder) instant(at place, value any, into *time.Time) error {
	switch value := value.(type) {
	case time.Time:
		*into = value
	case toml.LocalDateTime:
		*into = value.AsTime(time.Local)
	case toml.LocalDate:
		*into = value.AsTime(time.Local)
	default:
		return d.Errorf(at.key, "%s must be a time, not %s", at.name, describe(value)).Hint("Write it without quotes, such as 2030-01-31T18:00:00Z.")
	}
	return nil
}

func (d decoder) checkText(at place, text string) error {
	for _, r := range text {
		if r == 0 || !at.raw && unicode.IsControl(r) {
			return d.Errorf(at.key, "%.60s holds the control character %q", safetext.Escaped(at.name), r).Hint("Remove it. For a backslash, write two or use 'single quotes'.")
		}
	}
	return nil
}

func (d decoder) list(at place, items []any, into reflect.Value) error {
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := d.value(at.item(i), item, into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) table(at place, table map[string]any, into reflect.Value) error {
	lines := make(map[string]int, len(table))
	for name := range table {
		lines[name] = d.Line(at.child(name).key)
	}
	names := slices.SortedFunc(maps.Keys(table), func(a, b string) int {
		return cmp.Or(lines[a]-lines[b], strings.Compare(a, b))
	})
	set := d.field
	if into.Kind() == reflect.Map {
		into.Set(reflect.MakeMap(into.Type()))
		set = d.entry
	}
	for _, name := range names {
		if err := set(at, name, table[name], into); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) entry(table place, name string, value any, into reflect.Value) error {
	at := table.child(name)
	if err := d.checkText(place{key: at.key, name: "a key in " + table.name}, name); err != nil {
		return err
	}
	entry := reflect.New(into.Type().Elem()).Elem()
	if err := d.value(at, value, entry); err != nil {
		return err
	}
	into.SetMapIndex(reflect.ValueOf(name), entry)
	return nil
}

func (d decoder) field(table place, name string, value any, into reflect.Value) error {
	field, ok := fields(into.Type())[name]
	if !ok {
		return d.unknownKey(table, name, into.Type())
	}
	at := table.child(name)
	at.raw = field.Tag.Get("text") == "raw"
	return d.value(at, value, into.FieldByIndex(field.Index))
}

// fields returns the keys of a table. An embedded struct adds its own.
func fields(table reflect.Type) map[string]reflect.StructField {
	byName := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(table) {
		if name := field.Tag.Get("toml"); name != "" {
			byName[name] = field
		}
	}
	return byName
}
