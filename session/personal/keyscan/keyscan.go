// Package keyscan finds keys in free text, by what they look like and by the names that stand
// before them. It holds no state and starts no goroutines.
package keyscan

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cohort/vm/lazy"
)

// Gap stands where a key was.
const Gap = "KEY_LEFT_OUT_BY_COHORT"

const (
	keyName  = `(?:key|token|secret|passw(?:or)?d|pwd|credentials?|auth(?:orization)?)`
	keyChars = `[\w+/=.-]`
	// window is how much text a shape's pattern sees.
	window = 200
)

// A shape is one way in which keys are written. Its pattern is tried only where the text has one of
// its marks, in any letter case, since a regular expression would take seconds over a folder of skills.
type shape struct {
	marks string
	// pattern starts at the mark, and has the key as its first group.
	pattern lazy.Regexp
	// Unless isSure, the key has to look random. With startsWord, no letter or digit comes before the mark.
	isSure, startsWord bool
}

var shapes = []shape{
	{
		marks:   "sk- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox aiza ya29. eyj akia asia",
		pattern: lazy.Compile(`^((?:sk-(?:ant|proj|or|live)-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|ya29\.|eyJ)[\w.-]{10,}|A[KS]IA[A-Z0-9]{16})`),
		isSure:  true, startsWord: true,
	},
	{marks: "sk- sk_ rk_live_ hf_ npm_ pypi- lin_api_ ntn_ sbp_ tvly- ctx7sk- pplx- xai- gsk_ figd_ sntry", pattern: lazy.Compile(`^([a-z][\w-]{18,})`), startsWord: true},
	{marks: "hooks.slack.com/services/ .com/api/webhooks/", pattern: lazy.Compile(`^\S+?(?:services|webhooks)/([\w/-]{20,})`), isSure: true},
	{marks: ":aa", pattern: lazy.Compile(`^:(AA[\w-]{32,33})(?:[^\w+=-]|$)`), isSure: true}, // a Telegram bot's
	{marks: "://", pattern: lazy.Compile(`^://[^\s/:@"]*:([^\s/@$<{"]{6,})@`), isSure: true},
	{marks: "://", pattern: lazy.Compile(`^://([\w-]{20,})@`)},
	{marks: "-u --user", pattern: lazy.Compile(`^-(?:u|-user)[ =]["']?[\w.@-]+:([^\s"'$<{]{6,})`), startsWord: true},
	{marks: "bearer basic", pattern: lazy.Compile(`^(?i:bearer|basic)[ \t]+(` + keyChars + `{12,})`)},
	{marks: "passw", pattern: lazy.Compile(`^(?i)passw(?:or)?d["']?[ \t]*[:=][ \t]*["']?([^\s"'$<{(\[,;\\]{6,})(?:[\s"',;]|$)`)},
	{
		// It may be a default, as in getenv("API_KEY", "…"), or a cell of a table.
		marks: "key token secret passw pwd credential auth",
		pattern: lazy.Compile(`^(?i)` + keyName + `(?:_[a-z0-9]{1,12})?["'\x60*)\]]*` +
			`(?:(?:[ \t]+is)?[ \t=:|>][ \t"'\x60*=:|]{0,40}|[ \t]*(?:,|or|\?\?)[ \t]*["'])(` + keyChars + `{12,})`),
	},
}

var (
	longWord = lazy.Compile(`[A-Za-z0-9]{20,}|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	codeName = lazy.Compile(`^[A-Za-z_./]+\d{0,3}([./_][A-Za-z_]+\d{0,3})+\.?$|^[\d./-]+$|^(--[a-z]|sk-ssh-|sk-ecdsa-)`)
	// public ends the first part of a name such as git's signingkey.
	public = []string{"signing", "signing_", "public", "public_", "pub", "default-"}
)

func hasDigit(word string) bool { return strings.ContainsAny(word, "0123456789") }

func looksRandom(word string) bool {
	return hasDigit(word) && (!codeName().MatchString(word) || longWord().MatchString(word))
}

func isAlphanumeric(b byte) bool { return '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z' }

// keyAt returns the bounds of the key that a mark at text[at] leads to, if any.
func (s shape) keyAt(text, lower []byte, at int) (start, end int, found bool) {
	if s.startsWord && at > 0 && (isAlphanumeric(text[at-1]) || text[at-1] == '_') {
		return 0, 0, false
	}
	seen := text[at:min(at+window, len(text))]
	match := s.pattern().FindSubmatchIndex(seen)
	if match == nil || slices.ContainsFunc(public, func(word string) bool { return bytes.HasSuffix(lower[:at], []byte(word)) }) {
		return 0, 0, false
	}
	start, end = at+match[2], at+match[3]
	if word := string(text[start:end]); word == "password" || !s.isSure && !looksRandom(word) {
		return 0, 0, false
	}
	for end >= at+window && end < len(text) && (isAlphanumeric(text[end]) || strings.IndexByte("_+/=.-", text[end]) >= 0) {
		end++
	}
	return start, end, true
}

// find returns the bounds of the keys in a text, in order. They may overlap.
func find(text []byte) (keys [][2]int) {
	lower := bytes.Clone(text) // bytes.ToLower could change the length.
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] |= 0x20
		}
	}
	for _, s := range shapes {
		for mark := range bytes.FieldsSeq([]byte(s.marks)) {
			for at := 0; ; at++ {
				skip := bytes.Index(lower[at:], mark)
				if at += skip; skip < 0 {
					break
				}
				if start, end, found := s.keyAt(text, lower, at); found {
					keys, at = append(keys, [2]int{start, end}), end-1
				}
			}
		}
	}
	slices.SortFunc(keys, func(a, b [2]int) int { return a[0] - b[0] })
	return keys
}

// Text converts UTF-16, in which no key would be found. Any other content stays as it is.
func Text(content []byte) []byte {
	if text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content); err == nil && bytes.IndexByte(content, 0) >= 0 {
		return text
	}
	return content
}

// Redact returns a text with a Gap for each key in it.
func Redact(text []byte) (_ []byte, found bool) {
	keys := find(text)
	if len(keys) == 0 {
		return text, false
	}
	var kept []byte
	end := 0
	for i, key := range keys {
		if i == 0 || key[0] > end {
			kept = append(append(kept, text[end:key[0]]...), Gap...)
		}
		end = max(end, key[1])
	}
	return append(kept, text[end:]...), true
}

var (
	privateKey = lazy.Compile(`PRIVATE KEY( BLOCK)?-----(\s|\\[rn]|[\w-]+: .*)+[A-Za-z0-9+/]{4}`)
	// givesKey matches a command or an address that passes one, however short.
	givesKey = lazy.Compile(`(?i)(` + keyName + `["']?=|--[\w-]*` + keyName + `\s+|(authorization|api-?key|-token):\s*|bearer\s+)["']?[\w+/.-]|\s-u\s*["']?\w+:\w|://[^\s/]+@`)
	namesKey = lazy.Compile(`(?i)` + keyName + `$|^(env|environment|headers)$`)
	keyFile  = lazy.Compile(`(?i)(^|[._-])(credentials?|creds|secrets?|tokens?|auth|cookies?|keys?)\.(json|ya?ml|toml|txt|ini)$|^(credentials|id_[a-z0-9]+)$|^\.env|\.(env|pem|key|p12|pfx|jsonl|log|sqlite3?|db)$`)
)

// HasPrivateKey reports whether a text has a key of many lines, which Redact does not take out.
func HasPrivateKey(text []byte) bool {
	return bytes.Contains(text, []byte("PRIVATE KEY")) && privateKey().Match(text)
}

// MayHoldKey is for a setting, where a mistake costs little and so less is enough than for Redact.
func MayHoldKey(text string) bool {
	return len(find([]byte(text))) > 0 || givesKey().MatchString(text) || HasPrivateKey([]byte(text)) ||
		slices.ContainsFunc(longWord().FindAllString(text, -1), hasDigit)
}

// IsKeyName reports whether a setting or a flag of this name would hold keys.
func IsKeyName(name string) bool { return namesKey().MatchString(name) }

// IsKeyFile reports whether a file's own name is that of one with keys or with a history.
func IsKeyFile(base string) bool { return keyFile().MatchString(base) }
