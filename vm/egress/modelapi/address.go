package modelapi

import (
	"bytes"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

const (
	maxFetches = 2000 // with repeats; more pictures than a provider takes at once
	maxURL     = 8 << 10
	maxWord    = 1 << 10
	maxWords   = 64
)

var (
	// ownFile is a file that Gemini stores.
	ownFile   = lazy.Compile(`^(https://generativelanguage\.googleapis\.com/v1\w*/)?files/[\w-]+(:download\?alt=media)?$`)
	plainHost = lazy.Compile(`^([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?$`)
)

// fetches gathers a request's fetches. The first error ends the walk.
type fetches struct {
	list  []Fetch
	count int               // toward maxFetches
	added int               // with repeats
	words map[string]string // by their JSON; a request repeats a few types many times
	err   error
}

// spend counts one address or list, and reports whether that is within the limit.
func (f *fetches) spend() bool {
	if f.count++; f.count > maxFetches {
		f.err = problem.New("the request names more than %d addresses", maxFetches).Hint("Send the content itself, or split the request")
	}
	return f.err == nil
}

func (f *fetches) add(fetch Fetch) {
	f.added++
	if f.spend() && !slices.Contains(f.list, fetch) {
		f.list = append(f.list, fetch)
	}
}

func (f *fetches) anywhere(tool string, credential bool) { f.add(Fetch{Anywhere, tool, credential}) }

// addresses notes the URL, or the list of them, in v.
func (f *fetches) addresses(kind Kind, v jsontext.Value, credential bool) {
	f.texts(v, func(text string) {
		if text == "" || ownFile().MatchString(text) {
			f.spend()
			return
		}
		if object, ok := strings.CutPrefix(text, "gs://"); ok {
			text = "https://storage.googleapis.com/" + object
		}
		if object, ok := strings.CutPrefix(text, "s3://"); ok {
			bucket, key, _ := strings.Cut(object, "/")
			text = "https://" + bucket + ".s3.amazonaws.com/" + key
		}
		f.address(kind, text, credential)
	})
}

// isURL reports whether a string has a colon near its start, as neither base64 nor a file's id does.
func isURL(v jsontext.Value) bool {
	if v.Kind() != '"' {
		return false
	}
	start := v[:min(len(v), maxURL)]
	return bytes.Contains(start, []byte(":")) || bytes.Contains(start, []byte(`\u`))
}

// domains notes a list of domains, each of which may have a path.
func (f *fetches) domains(kind Kind, v jsontext.Value, credential bool) {
	before := f.added
	f.texts(v, func(text string) {
		host, _, _ := strings.Cut(text, "/")
		if strings.Contains(host, "*") {
			f.anywhere("a list of domains with a wildcard", credential)
			return
		}
		if fixed, _, wild := strings.Cut(text, "*"); wild {
			text = fixed[:strings.LastIndexByte(fixed, '/')+1]
		}
		f.address(kind, "https://"+text, credential)
	})
	if filled(v) && f.added == before { // a list of nulls may be no list to the provider
		f.anywhere("a list that names no domain", credential)
	}
}

func (f *fetches) address(kind Kind, text string, credential bool) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || !plainHost().MatchString(u.Host) ||
		strings.ContainsFunc(text, func(r rune) bool { return r == '\\' || r == unicode.ReplacementChar || unicode.IsControl(r) }) {
		// The address is left out, since it may hold a password.
		f.err = problem.New("the request names %v at an address that parsers could read differently", kind).
			Hint("Write an http or https URL with an ASCII host, and with no user name, backslash or control character")
		return
	}
	f.add(Fetch{kind, text, credential})
}

// texts calls use with v if it is a string, or with each string in it if it is
// a list. It leaves out data: URLs, and a lone object, which the walk visits.
func (f *fetches) texts(v jsontext.Value, use func(string)) {
	switch v.Kind() {
	case '"':
		if len(v) > len(`"data:`) && bytes.EqualFold(v[:len(`"data:`)], []byte(`"data:`)) {
			return
		}
		if len(v) > maxURL {
			f.err = problem.New("the request names an address of more than %d bytes", maxURL).Hint("Send content as a data: URL")
			return
		}
		use(unquote(v))
	case '[':
		for d := newDecoder(v); f.err == nil; {
			if d.PeekKind() == '"' {
				item, _ := d.ReadValue() // the walk has found it valid
				f.texts(item, use)
			} else if token, err := d.ReadToken(); err != nil || token.Kind() != ']' && !f.spend() {
				return
			} else if token.Kind() == '{' {
				f.err = problem.New("the request has an object in a list of addresses").Hint("List the addresses as strings")
			}
		}
	default:
	}
}

// word returns a short string, such as a type, in lower case. Any other value gives "".
func (f *fetches) word(v jsontext.Value) string {
	if v.Kind() != '"' {
		return ""
	}
	if len(v) > maxWord {
		f.err = problem.New("a type in the request is longer than %d bytes", maxWord).Hint("Use a type from the provider's manual")
		return ""
	}
	word, ok := f.words[string(v)]
	if !ok {
		word = strings.ToLower(strings.TrimSpace(unquote(v)))
		if len(f.words) < maxWords {
			f.words[string(v)] = word
		}
	}
	return word
}

func unquote(v jsontext.Value) string {
	var buffer [64]byte
	text, _ := jsontext.AppendUnquote(buffer[:0], v) // what is not Unicode becomes U+FFFD
	return string(text)
}
