package lease

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// MaxSecretBytes is the length of the longest secret.
const MaxSecretBytes = 16 << 10

const redacted = "[redacted]"

// A Secret is a value that prints, logs and marshals as "[redacted]". Only this
// package can read it.
type Secret struct {
	// A pointer, because fmt prints unexported fields without their methods.
	value *string
}

// decoded returns a text in UTF-8, however it was saved. PowerShell writes UTF-16.
func decoded(saved string) string {
	text, _, _ := transform.String(encoding.BOMOverride(transform.Nop), saved) // What is left of a broken text is refused later.
	return text
}

// NewSecret wraps a value as people pipe or save it: white space around it is not part of it.
func NewSecret(value string) (Secret, error) {
	value = strings.TrimSpace(decoded(value))
	if len(value) > MaxSecretBytes {
		return Secret{}, problem.New("the secret is longer than %d KiB", MaxSecretBytes>>10).Hint("Give only the token or key itself")
	}
	if keys, ok := parseAWSDocument(value); ok {
		value = keys
	}
	if value == "" {
		return Secret{}, problem.New("the secret is empty").Hint("Give the token or key itself")
	}
	if strings.ContainsFunc(value, unicode.IsControl) {
		return Secret{}, problem.New("the secret has a line break or a control character inside, which no header can carry").Hint("Give only the token or key itself, as one line of UTF-8")
	}
	return Secret{value: &value}, nil
}

func (s Secret) reveal() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

// String implements fmt.Stringer.
func (Secret) String() string { return redacted }

// Format implements fmt.Formatter, for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// LogValue implements slog.LogValuer.
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// MarshalText implements encoding.TextMarshaler, which JSON and TOML use.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

var secretName = lazy.Compile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}(@[a-z0-9][a-z0-9.-]{0,252})?$`)

// ValidateName reports whether a secret can have this name.
func ValidateName(name string) error {
	if !secretName().MatchString(name) {
		// The name is left out: it may be a value that was put in the wrong place.
		return problem.New("the secret's name is missing or not valid").Hint("Use up to 64 letters, digits, dots, hyphens and underscores, such as \"github\"")
	}
	return nil
}
