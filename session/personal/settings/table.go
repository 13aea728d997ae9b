// Package settings reads, merges and writes agents' settings files: JSON, with or
// without comments, and TOML. It holds no state and starts no goroutines.
package settings

import (
	"iter"
	"reflect"
	"slices"
)

// A Table keeps its keys in order, since in some agents' rules the last match wins.
// A value is a *Table, a []any or a scalar. A nil Table is empty.
type Table struct {
	keys   []string
	values map[string]any
}

// Get returns the value of a key.
func (t *Table) Get(key string) (value any, found bool) {
	if t != nil {
		value, found = t.values[key]
	}
	return value, found
}

// Set changes a key in its place, or adds it at the end.
func (t *Table) Set(key string, value any) {
	if t.values == nil {
		t.values = map[string]any{}
	}
	if _, found := t.values[key]; !found {
		t.keys = append(t.keys, key)
	}
	t.values[key] = value
}

// Len counts the keys.
func (t *Table) Len() int {
	if t == nil {
		return 0
	}
	return len(t.keys)
}

// All yields the keys and their values in order.
func (t *Table) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for i := 0; i < t.Len() && yield(t.keys[i], t.values[t.keys[i]]); {
			i++
		}
	}
}

// Equal compares two values, whatever the order of their keys.
func Equal(a, b any) bool { return reflect.DeepEqual(unordered(a), unordered(b)) }

// unordered returns a value with maps in place of its tables.
func unordered(value any) any {
	switch value := value.(type) {
	case *Table:
		table := make(map[string]any, value.Len())
		for key, item := range value.All() {
			table[key] = unordered(item)
		}
		return table
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = unordered(item)
		}
		return list
	}
	return value
}

// Overlay returns under with all that over has. Lists are joined. Where under has a
// word that stands for a whole table, such as "permission": "ask", that word stays.
func Overlay(under, over *Table) *Table {
	both := &Table{}
	for key, value := range under.All() {
		both.Set(key, value)
	}
	for key, value := range over.All() {
		old, _ := under.Get(key)
		if _, isWord := old.(string); !isWord || !is[*Table](value) {
			both.Set(key, overlayValue(old, value))
		}
	}
	return both
}

func overlayValue(under, over any) any {
	switch {
	case is[*Table](under) && is[*Table](over):
		return Overlay(under.(*Table), over.(*Table))
	case is[[]any](under) && is[[]any](over):
		return mergeLists(nil, under.([]any), over.([]any))
	}
	return over
}

// Merge makes in current the changes that lead from base to next. Where both have changed a value, next wins.
func Merge(base, current, next *Table) *Table {
	merged := &Table{}
	for key, value := range current.All() {
		old, had := base.Get(key)
		if wanted, has := next.Get(key); has && (!had || !sameInOrder(old, wanted)) {
			merged.Set(key, mergeValue(old, value, wanted))
		} else if has || !had {
			merged.Set(key, value)
		} else if rest, isLeft := without(value, old); isLeft {
			merged.Set(key, rest)
		}
	}
	for key, wanted := range next.All() {
		old, had := base.Get(key)
		if _, present := current.Get(key); !present && (!had || !Equal(old, wanted)) {
			merged.Set(key, wanted)
		}
	}
	return merged
}

func mergeValue(base, current, next any) any {
	switch {
	case Equal(base, current):
		return next
	case is[*Table](current) && is[*Table](next):
		old, _ := base.(*Table)
		return Merge(old, current.(*Table), next.(*Table))
	case is[[]any](current) && is[[]any](next):
		old, _ := base.([]any)
		return mergeLists(old, current.([]any), next.([]any))
	}
	return next
}

// without returns what current has that did not come from base.
func without(current, base any) (rest any, isLeft bool) {
	switch {
	case is[*Table](current) && is[*Table](base):
		table := Merge(base.(*Table), current.(*Table), nil)
		return table, table.Len() > 0
	case is[[]any](current) && is[[]any](base):
		list := mergeLists(base.([]any), current.([]any), nil)
		return list, len(list) > 0
	}
	return current, !Equal(current, base)
}

// mergeLists treats the lists as sets.
func mergeLists(base, current, next []any) []any {
	inBase, inCurrent, inNext := setOf(base), setOf(current), setOf(next)
	merged := slices.DeleteFunc(slices.Clone(current), func(item any) bool { return inBase(item) && !inNext(item) })
	for _, item := range next {
		if !inBase(item) && !inCurrent(item) {
			merged = append(merged, item)
		}
	}
	return merged
}

func setOf(list []any) (has func(any) bool) {
	set := map[string]bool{}
	for _, item := range list {
		set[compactJSON(unordered(item))] = true
	}
	return func(item any) bool { return set[compactJSON(unordered(item))] }
}

func sameInOrder(a, b any) bool { return reflect.DeepEqual(a, b) }

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}
