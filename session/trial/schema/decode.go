package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"cohort/vm/problem"
)

// A number is compared exactly, which costs as much as its digits written out.
const (
	maxNumberBytes = 400
	maxExponent    = 400
)

// A document is one JSON value, and its measures.
type document struct {
	value         any
	values, depth int
}

// decoder is stricter than json.Unmarshal. What is released must mean the same
// to the next program as it did here, so it has no repeated key and no bad byte.
type decoder struct {
	*json.Decoder
	document
	text []byte
}

// decode's errors continue a sentence that starts with "the output" or "the schema".
func decode(text []byte) (document, error) {
	d := decoder{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text}
	d.UseNumber()
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return document{}, problem.New("is empty").Hint("It must be one JSON value")
	case bytes.HasPrefix(text, []byte("\ufeff")):
		return document{}, problem.New("starts with a byte order mark, which JSON forbids").Hint("Write it as plain UTF-8")
	case !utf8.Valid(text):
		return document{}, problem.New("is not UTF-8, which JSON must be").Hint("Write it as plain UTF-8")
	}
	value, err := d.next(nil)
	if err != nil {
		return document{}, err
	}
	end := d.InputOffset()
	if rest := bytes.TrimLeft(text[end:], " \t\r\n"); len(rest) > 0 {
		return document{}, problem.New("goes on after its JSON value, at %s", d.place(len(text)-len(rest))).Hint("It must be one value, with no other text")
	}
	d.value = value
	return d.document, nil
}

func (d *decoder) place(offset int) string {
	before := d.text[:offset]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}

func (d *decoder) token() (json.Token, error) {
	token, err := d.Token()
	switch {
	case err == nil:
		return token, nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("ends in the middle of its JSON value, at %s", d.place(len(d.text)))
	}
	// Only a whole pass counts a fault's offset from the start.
	offset := d.InputOffset()
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(d.text, new(json.RawMessage))); ok {
		offset, err = syntax.Offset-1, syntax
	}
	return nil, problem.New("is not JSON, at %s: %w", d.place(int(offset)), err).Hint("It must be one JSON value, with no other text, comment or code fence")
}

func (d *decoder) next(path []string) (any, error) {
	token, err := d.token()
	if err != nil {
		return nil, err
	}
	d.values++
	switch token := token.(type) {
	case json.Number:
		return token, checkNumber(token, path)
	case json.Delim:
		if d.depth = max(d.depth, len(path)+1); d.depth > maxDepth {
			return nil, fmt.Errorf("is nested more than %d deep, at %s", maxDepth, d.place(int(d.InputOffset())-1))
		}
		if token == '{' {
			return d.object(path)
		}
		return d.array(path)
	}
	return token, nil
}

func (d *decoder) object(path []string) (any, error) {
	members := map[string]any{}
	for path = append(path, ""); d.More(); {
		token, err := d.token()
		if err != nil {
			return nil, err
		}
		key := token.(string) // The decoder takes nothing else here.
		if _, repeated := members[key]; repeated {
			return nil, problem.New("has the key %.60q twice, at %.200s", key, pointer(path[:len(path)-1])).Hint("Programs disagree on which one counts, so write it once")
		}
		path[len(path)-1] = key
		if members[key], err = d.next(path); err != nil {
			return nil, err
		}
	}
	_, err := d.token()
	return members, err
}

func (d *decoder) array(path []string) (any, error) {
	items := []any{}
	for path = append(path, ""); d.More(); {
		path[len(path)-1] = strconv.Itoa(len(items))
		item, err := d.next(path)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := d.token()
	return items, err
}

func checkNumber(number json.Number, path []string) error {
	_, digits, _ := strings.Cut(strings.ToLower(number.String()), "e")
	exponent, _ := strconv.Atoi(digits) // Too many digits give the largest int.
	if len(number) > maxNumberBytes || exponent > maxExponent || exponent < -maxExponent {
		return fmt.Errorf("has a number with over %d digits, at %.200s", maxExponent, pointer(path))
	}
	return nil
}
