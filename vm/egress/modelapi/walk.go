package modelapi

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"cohort/vm/problem"
)

// These keep the reader's memory small, whatever the body's shape.
const (
	maxDepth = 200
	maxKey   = 16 << 10
	// An object's other keys are compared with its first few only. A repeat of
	// one can hide nothing, since both values are walked.
	comparedKeys = 32
)

// Parents that are no key.
const (
	top     = "(top)"
	unknown = ""
)

// object is what a JSON object of the request holds under known keys. It is
// valid only while it is being visited.
type object struct {
	parent  string // the known key that holds it, through any lists
	members []member
}

type member struct {
	name  string
	value jsontext.Value // a piece of the body
}

// get returns the value of a known key. It is nil if absent or null.
func (o object) get(name string) jsontext.Value {
	for _, m := range o.members {
		if m.name == name && m.value.Kind() != 'n' {
			return m.value
		}
	}
	return nil
}

// has reports whether any of the keys is filled.
func (o object) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return filled(o.get(name)) })
}

// filled reports whether v is more than nil, false or an empty string, list or object.
func filled(v jsontext.Value) bool {
	return v != nil && v.Kind() != 'f' && len(bytes.TrimLeft(v[1:], " \t\r\n")) != 1
}

type walker struct {
	body    []byte
	decoder *jsontext.Decoder
	visit   func(object) error
	members []member // of all open objects
	keys    [][]byte // their other keys
	scratch []byte
}

// walk reads body once, and visits each object that is not the user's own data,
// inner ones first. It goes by keys and not by paths, so a list and a lone
// object are alike, and a wrapper such as a batch needs no code.
func walk(body []byte, visit func(object) error) error {
	short := withoutProse(body)
	w := walker{body: short, decoder: newDecoder(short), visit: visit}
	if w.decoder.PeekKind() != '{' {
		return problem.New("the request is not a JSON object").Hint("Send JSON: with Google's SDKs, choose the REST transport")
	}
	if !utf8.Valid(body) { // a lenient parser could take a quote for the rest of a broken character
		return problem.New("the request is not valid UTF-8").Hint("Encode its text as UTF-8")
	}
	err := w.value(top)
	if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return problem.New("the request is not valid JSON").Hint("Send standard JSON, with no comments and nothing cut off")
	}
	if err != nil {
		return err
	}
	if _, err := w.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return problem.New("the request goes on after its JSON object").Hint("Send one object in each request")
	}
	return nil
}

// newDecoder reads data in place. Agents cut text inside surrogate pairs, and
// the decoder's own search for repeats would keep every key.
func newDecoder(data []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

// value reads one value that stands under parent.
func (w *walker) value(parent string) error {
	return w.each(func() error { return w.object(parent) })
}

// skip reads one value of the user's own.
func (w *walker) skip() error {
	return w.each(func() error { return w.pairs(func([]byte) error { return w.skip() }) })
}

// each reads one value, and has object read the inside of each object in it.
func (w *walker) each(object func() error) error {
	token, err := w.decoder.ReadToken()
	if err != nil {
		return err
	}
	if w.decoder.StackDepth() > maxDepth {
		return problem.New("the request's JSON is nested more than %d deep", maxDepth).Hint("Send such data as a string")
	}
	switch token.Kind() {
	case '{':
		return object()
	case '[':
		for err == nil && w.decoder.PeekKind() != ']' {
			err = w.each(object)
		}
		if err == nil {
			_, err = w.decoder.ReadToken()
		}
	default:
	}
	return err
}

// pairs reads the rest of an object. read gets each quoted key, and reads its value.
func (w *walker) pairs(read func(quoted []byte) error) error {
	for w.decoder.PeekKind() != '}' {
		key, err := w.decoder.ReadValue()
		if err != nil {
			return err
		}
		if len(key) > maxKey {
			return problem.New("a key in the request's JSON is longer than %d bytes", maxKey).Hint("Send such data as a string")
		}
		if err := read(key); err != nil {
			return err
		}
	}
	_, err := w.decoder.ReadToken()
	return err
}

func (w *walker) object(parent string) error {
	if parent == "variables" { // the user names a prompt's variables, and each is a piece of content
		return w.pairs(func([]byte) error { return w.value(unknown) })
	}
	members, keys := len(w.members), len(w.keys)
	err := w.pairs(func(quoted []byte) error {
		key := w.unquote(quoted)
		name := known[string(key)]
		switch {
		case parent == "result" && name != "type" && name != "uri":
			return w.value(parent) // the user's data, but for the pictures that Gemini takes in it
		case name == unknown:
			return w.other(parent, key, quoted, keys)
		case slices.ContainsFunc(w.members[members:], func(m member) bool { return m.name == name }):
			return repeated(key)
		}
		start := w.decoder.InputOffset()
		if err := w.inside(parent, name, key); err != nil {
			return err
		}
		for w.body[start] == ':' || w.body[start] <= ' ' {
			start++
		}
		w.members = append(w.members, member{name, w.body[start:w.decoder.InputOffset()]})
		return nil
	})
	if err == nil {
		err = w.visit(object{parent, w.members[members:]})
	}
	w.members, w.keys = w.members[:members], w.keys[:keys]
	return err
}

// other reads the value of a key that is not known. The object's earlier ones
// start at w.keys[first].
func (w *walker) other(parent string, key, quoted []byte, first int) error {
	var buffer [64]byte
	if name, ok := folded[string(fold(buffer[:0], key))]; ok {
		return problem.New("the request spells the key %q as %+.40q, which only some parsers take for it", name, key).Hint("Spell it as the provider's manual does")
	}
	if slices.ContainsFunc(w.keys[first:], func(k []byte) bool { return bytes.Equal(k, quoted) }) {
		return repeated(key)
	}
	if len(w.keys)-first < comparedKeys {
		w.keys = append(w.keys, quoted)
	}
	return w.inside(parent, unknown, key)
}

// inside reads the value of a key.
func (w *walker) inside(parent, name string, key []byte) error {
	switch {
	case userData[string(key)] != "" || isUserData(parent, name):
		return w.skip()
	case parent == "mcp_servers" || parent == "result": // a server's address is inside its transport
		return w.value(parent)
	}
	return w.value(name)
}

// unquote's result is valid until its next call.
func (w *walker) unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	w.scratch, _ = jsontext.AppendUnquote(w.scratch[:0], quoted) // what is not Unicode becomes U+FFFD
	return w.scratch
}

func repeated(key []byte) error {
	return problem.New("the request repeats the key %+.40q, and parsers differ on which one counts", key).Hint("Send each key once")
}
