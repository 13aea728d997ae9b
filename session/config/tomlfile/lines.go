package tomlfile

import (
	"slices"

	"github.com/pelletier/go-toml/v2/unstable"
)

// Past these limits a small file costs much: every item of a list repeats its
// key, and the TOML library looks for a duplicate key among all its siblings.
const (
	maxKeyBytes  = 200
	maxTableKeys = 1000
)

// lineIndex finds the line on which each key first appears.
type lineIndex struct {
	*File
	newlines []int          // offsets
	items    map[string]int // how many [[key]] have been seen
	children map[string]int // how many keys each table has
	line     int            // of the last node that has a position
	err      error
}

// index fills f.lines as far as the text is valid TOML.
func (f *File) index() error {
	f.lines = map[string]int{}
	x := lineIndex{File: f, items: map[string]int{}, children: map[string]int{}}
	for offset, c := range f.text {
		if c == '\n' {
			x.newlines = append(x.newlines, offset)
		}
	}
	var parser unstable.Parser
	parser.Reset(f.text)
	table := ""
	for x.err == nil && parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			x.value(x.key(table, node), node.Value())
		} else {
			table = x.key("", node)
		}
	}
	return x.err
}

// key records each part of node's dotted key and returns the whole.
func (x *lineIndex) key(key string, node *unstable.Node) string {
	for parts := node.Key(); x.err == nil && parts.Next(); {
		table := key
		key = Key(table, string(parts.Node().Data))
		if !x.Has(key) {
			x.children[table]++
		}
		x.record(key, parts.Node())
		if x.children[table] > maxTableKeys {
			x.err = x.errorAt(x.line, "a table has more than %d keys", maxTableKeys).Hint("Remove those that are not needed.")
		}
		if node.Kind == unstable.ArrayTable && parts.IsLast() {
			x.items[key]++
		}
		if n := x.items[key]; n > 0 {
			key = Key(key, n-1)
			x.record(key, parts.Node())
		}
	}
	return key
}

func (x *lineIndex) value(key string, node *unstable.Node) {
	x.record(key, node)
	for children, i := node.Children(), 0; x.err == nil && children.Next(); i++ {
		child := children.Node()
		if node.Kind == unstable.InlineTable {
			x.value(x.key(key, child), child.Value())
		} else {
			x.value(Key(key, i), child)
		}
	}
}

func (x *lineIndex) record(key string, node *unstable.Node) {
	if node.Raw.Length > 0 {
		before, _ := slices.BinarySearch(x.newlines, int(node.Raw.Offset))
		x.line = before + 1
	}
	if len(key) > maxKeyBytes {
		x.err = x.errorAt(x.line, "a key is nested too deeply, or longer than %d bytes", maxKeyBytes).Hint("Shorten it.")
	} else if !x.Has(key) {
		x.lines[key] = x.line
	}
}
