package bring

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cohort/vm/lazy"
)

// Settings are brought by lists of what is known to be harmless. Free text can have no such
// list, so it is searched for what keys look like.

const (
	keyName = `(?:key|token|secret|passw(?:or)?d|pwd|credentials?|auth(?:orization)?)`
	// gap stands where a key was.
	gap = "KEY_LEFT_OUT_BY_COHORT"
)

var (
	// surelyKey has a key as its first group, and so does each of maybeKey, if that looks random.
	surelyKey = []lazy.Regexp{
		lazy.Compile(`\b((?:sk-(?:ant|proj|or|live)-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|ya29\.|eyJ)[\w.-]{10,}|A[KS]IA[A-Z0-9]{16})`),
		lazy.Compile(`(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})`),
		lazy.Compile(`://[^\s/:@]*:([^\s/@$<{]{6,})@`),
	}
	maybeKey = []lazy.Regexp{
		lazy.Compile(`\b((?:sk[-_]|hf_|npm_|pypi-|lin_api_|ntn_|sbp_|tvly-|ctx7sk-|pplx-|xai-|gsk_|figd_|sntry[su]_)[\w-]{16,})`),
		lazy.Compile(`(?i)(?:bearer|basic)[ \t]+([\w+/=.-]{12,})`),
		lazy.Compile(`(?i)` + keyName + "[\"'`*]*(?:[ \\t]*[:=]|[ \\t]+is)?[ \\t\"'`*]*?[ \\t\"'`=:]([\\w+/=.-]{12,})"),
	}
	// givesKey matches a command or an address that passes one, however short.
	givesKey = lazy.Compile(`(?i)(` + keyName + `["']?=|--[\w-]*` + keyName + `\s+|(authorization|api-?key|-token):\s*|bearer\s+)["']?[\w+/.-]|\s-u\s*["']?\w+:\w|://[^\s/]+@`)
	longWord = lazy.Compile(`[A-Za-z0-9]{20,}|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	namesKey = lazy.Compile(`(?i)` + keyName + `$|^(env|environment|headers)$`)
	codeName = lazy.Compile(`^[A-Za-z_]+\d{0,3}([./_][A-Za-z_]+\d{0,3})+$|^[\d./-]+$`)

	privateKey = lazy.Compile(`PRIVATE KEY( BLOCK)?-----(\s|\\n)+[A-Za-z0-9+/]{4}`)
	hasServers = lazy.Compile(`(?is)mcp[_-]?servers["']?\s*[:.\]].*\b(env|headers|args|url)["']?\s*[:=\]]`)
)

func looksRandom(word string) bool {
	return strings.ContainsAny(word, "0123456789") && (!codeName().MatchString(word) || longWord().MatchString(word))
}

// withoutKeys returns a text with a gap for each key in it.
func withoutKeys(text []byte) (_ []byte, found bool) {
	for i, pattern := range slices.Concat(surelyKey, maybeKey) {
		var kept []byte
		end := 0
		for _, match := range pattern().FindAllSubmatchIndex(text, -1) {
			if word := string(text[match[2]:match[3]]); word != "password" && (i < len(surelyKey) || looksRandom(word)) {
				kept, end, found = append(append(kept, text[end:match[2]]...), gap...), match[3], true
			}
		}
		if end > 0 {
			text = append(kept, text[end:]...)
		}
	}
	return text, found
}

// mayHoldKey is for a setting, where a mistake costs little and so less is enough.
func mayHoldKey(text string) bool {
	_, found := withoutKeys([]byte(text))
	return found || givesKey().MatchString(text) || privateKey().MatchString(text) ||
		slices.ContainsFunc(longWord().FindAllString(text, -1), func(word string) bool { return strings.ContainsAny(word, "0123456789") })
}

// whyUnsafe is empty for a file that withoutKeys can make safe.
func whyUnsafe(name string, content []byte) string {
	var structured []byte
	switch path.Ext(name) {
	case ".json", ".jsonc", ".toml", ".yaml", ".yml":
		structured = content
	case ".md":
		if rest, found := bytes.CutPrefix(bytes.TrimLeft(content, "\ufeff \r\n"), []byte("---")); found {
			structured, _, _ = bytes.Cut(rest, []byte("\n---"))
		}
	}
	switch {
	case privateKey().Match(content):
		return "it holds a private key"
	case hasServers().Match(structured):
		return "it sets up an MCP server, which may have a key"
	}
	return ""
}

// asUTF8 converts UTF-16, in which no key would be found, and which no agent reads.
func asUTF8(content []byte) []byte {
	if bytes.HasPrefix(content, []byte("\xff\xfe")) || bytes.HasPrefix(content, []byte("\xfe\xff")) {
		if text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content); err == nil {
			return text
		}
	}
	return content
}
