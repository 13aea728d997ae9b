package lease

import (
	"bytes"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"cohort/vm/fault"
)

// A Scrubber turns the secrets that an upstream echoes back into tokens.
type Scrubber struct {
	sentForms []sentForm
}

// sentForm is one form in which a secret was sent, and what the guest gets in its place.
type sentForm struct {
	secret func() []byte // a function, so that fmt never prints it
	token  []byte
}

func (s *Scrubber) add(secret, token string) {
	if fault.Weak("scrub") {
		return
	}
	known := func(e sentForm) bool { return string(e.secret()) == secret }
	if secret != "" && !slices.ContainsFunc(s.sentForms, known) {
		value := []byte(secret)
		s.sentForms = append(s.sentForms, sentForm{secret: func() []byte { return value }, token: []byte(token)})
	}
}

func (s *Scrubber) addSecret(c compiledCredential, secret Secret, token string) {
	value := secret.reveal()
	if c.SigV4 {
		// The secret key never leaves the host, and its ID is no secret.
		keys, _ := parseAWSKeys(secret)
		value = keys.SessionToken
	}
	s.add(value, token)
	s.add(url.QueryEscape(value), token)
}

// addBase64 adds the middle of a secret's base64 at each of its three
// alignments, which is the same whatever user name stands before it.
func (s *Scrubber) addBase64(secret Secret, token string) {
	const shortest = 9 // less would turn up by chance
	for skip, value := 0, secret.reveal(); skip < 3 && len(value)-skip >= shortest; skip++ {
		middle := value[skip:]
		s.add(base64.StdEncoding.EncodeToString([]byte(middle[:len(middle)/3*3])), token)
	}
}

// Empty reports whether there is nothing to look for.
func (s Scrubber) Empty() bool { return len(s.sentForms) == 0 }

// SameLength returns a scrubber that cuts or pads each token to its secret's
// length, for formats that count their bytes, such as gRPC.
func (s Scrubber) SameLength() Scrubber {
	fitted := slices.Clone(s.sentForms)
	for i, e := range fitted {
		fitted[i].token = bytes.Repeat([]byte("*"), len(e.secret()))
		copy(fitted[i].token, e.token)
	}
	return Scrubber{sentForms: fitted}
}

// Text scrubs one whole piece of text.
func (s Scrubber) Text(text string) string {
	if !slices.ContainsFunc(s.sentForms, func(e sentForm) bool { return strings.Contains(text, string(e.secret())) }) {
		return text
	}
	stream := s.Stream()
	return string(stream.Next([]byte(text), true))
}

// Mentions reports whether text has a secret in any case, as a header's name
// would after being made canonical.
func (s Scrubber) Mentions(text string) bool {
	return slices.ContainsFunc(s.sentForms, func(e sentForm) bool {
		return len(text) >= len(e.secret()) && strings.Contains(strings.ToLower(text), strings.ToLower(string(e.secret())))
	})
}

// Stream starts to scrub one sequence of chunks.
func (s Scrubber) Stream() Stream { return Stream{sentForms: s.sentForms} }

// A Stream scrubs bytes as they arrive. It holds back only a tail that could be
// the start of a secret. No secret has a line break, so a line is never delayed.
type Stream struct {
	sentForms    []sentForm
	held, joined []byte
	out          []byte
}

// Next returns what can be passed on now that chunk has arrived. The result is
// valid until the next call, and may be part of chunk. With last, nothing is held back.
func (s *Stream) Next(chunk []byte, last bool) []byte {
	if len(s.held) > 0 {
		s.joined = append(append(s.joined[:0], s.held...), chunk...)
		chunk = s.joined
	}
	s.out = s.out[:0]
	for {
		safe := len(chunk)
		if !last {
			safe = s.openTail(chunk)
		}
		at, found := s.first(chunk)
		if at < safe {
			s.out = append(append(s.out, chunk[:at]...), found.token...)
			chunk = chunk[at+len(found.secret()):]
			continue
		}
		s.held = append(s.held[:0], chunk[safe:]...)
		if len(s.out) == 0 {
			return chunk[:safe]
		}
		s.out = append(s.out, chunk[:safe]...)
		return s.out
	}
}

// first returns the earliest secret in p, the longest if several start there,
// or len(p) if there is none.
func (s *Stream) first(p []byte) (at int, found sentForm) {
	at = len(p)
	for _, e := range s.sentForms {
		i := bytes.Index(p[:min(len(p), at+len(e.secret()))], e.secret())
		if i >= 0 && (i < at || len(e.secret()) > len(found.secret())) {
			at, found = i, e
		}
	}
	return at, found
}

// openTail returns where the longest tail of p starts that more bytes could
// turn into a secret, or len(p).
func (s *Stream) openTail(p []byte) int {
	start := len(p)
	for _, e := range s.sentForms {
		secret := e.secret()
		for i := max(0, len(p)-len(secret)+1); i < start; i++ {
			if p[i] == secret[0] && bytes.HasPrefix(secret, p[i:]) {
				start = i
			}
		}
	}
	return start
}
