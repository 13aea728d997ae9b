package settings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A guest's files are parsed too, so there are bounds.
const (
	maxDepth = 32
	// maxOpenings protects the parsers that recurse without a limit of their own, and TOML's, which compares each key with all before it.
	maxOpenings = 20_000
	maxBytes    = 32 << 20
)

var errTooDeep = errors.New("it has too many keys, or they are nested too deeply")

// Knows reports whether a file's name is that of a settings file.
func Knows(name string) bool {
	return slices.Contains([]string{".json", ".jsonc", ".toml"}, path.Ext(name))
}

// Parse reads a file in the format that its name says. An empty one has no keys.
// An error never quotes the text, which may hold a secret.
func Parse(name string, data []byte) (*Table, error) {
	if len(data) > maxBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	switch {
	case err != nil || !utf8.Valid(text) || bytes.Contains(text, []byte{0}):
		return nil, errors.New("it is not UTF-8 text")
	case len(bytes.TrimSpace(text)) == 0:
		return &Table{}, nil
	case path.Ext(name) == ".toml":
		return parseTOML(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	}
	return parseJSON(text)
}

func count(text []byte, marks string) (n int) {
	for _, mark := range []byte(marks) {
		n += bytes.Count(text, []byte{mark})
	}
	return n
}

func parseTOML(text []byte) (*Table, error) {
	if count(text, "[{.=") > maxOpenings {
		return nil, errTooDeep
	}
	tree := map[string]any{}
	if err := toml.Unmarshal(text, &tree); err != nil {
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := at.Position()
			return nil, fmt.Errorf("line %d is not valid TOML", line)
		}
		return nil, errors.New("it is not valid TOML")
	}
	value, err := ordered(tree, 0)
	table, _ := value.(*Table)
	return table, err
}

// ordered is the reverse of unordered.
func ordered(value any, depth int) (_ any, err error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	switch value := value.(type) {
	case map[string]any:
		table := &Table{}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			item, err := ordered(value[key], depth+1)
			if err != nil {
				return nil, err
			}
			table.Set(key, item)
		}
		return table, nil
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = ordered(value[i], depth+1)
		}
	}
	return value, err
}

func parseJSON(text []byte) (table *Table, err error) {
	if !json.Valid(text) {
		if count(text, "[{") > maxOpenings {
			return nil, errTooDeep
		}
		// A comment on the last line needs its end.
		if text, err = hujson.Standardize(append(slices.Clone(text), '\n')); err != nil {
			line := 1
			_, _ = fmt.Sscanf(err.Error(), "hujson: line %d", &line)
			return nil, fmt.Errorf("line %d is not valid JSON", line)
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	value, err := decode(decoder, 0)
	table, isTable := value.(*Table)
	if err == nil && !isTable {
		err = errors.New("it is not a JSON object")
	}
	return table, err
}

// decode reads the next value of a valid text.
func decode(decoder *json.Decoder, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	token, err := decoder.Token()
	if !is[json.Delim](token) {
		return token, err
	}
	table, list, isTable := &Table{}, []any{}, token == json.Delim('{')
	for decoder.More() {
		var key json.Token
		if isTable {
			if key, err = decoder.Token(); err != nil {
				return nil, err
			}
		}
		item, err := decode(decoder, depth+1)
		if err != nil {
			return nil, err
		} else if isTable {
			table.Set(key.(string), item)
		} else {
			list = append(list, item)
		}
	}
	if _, err = decoder.Token(); isTable {
		return table, err
	}
	return list, err
}

// Format writes a table in the format that a file's name says. It has no comments.
func Format(name string, table *Table) ([]byte, error) {
	if path.Ext(name) == ".toml" {
		return toml.Marshal(unordered(table))
	}
	var text bytes.Buffer
	err := json.Indent(&text, []byte(compactJSON(table)+"\n"), "", "  ")
	return text.Bytes(), err
}

// MarshalJSON keeps the order of the keys.
func (t *Table) MarshalJSON() ([]byte, error) {
	var members []string
	for key, value := range t.All() {
		members = append(members, compactJSON(key)+":"+compactJSON(value))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func compactJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil { // TOML has numbers that JSON lacks.
		return fmt.Sprint(value)
	}
	return strings.TrimSpace(text.String())
}
