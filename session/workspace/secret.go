package workspace

import (
	"bytes"
	"path"
	"regexp"
	"strings"
)

// screenedBytes is how much of a file is searched for a secret.
const screenedBytes = 64 << 10

var (
	// secretNames are secret whatever they hold.
	secretNames = regexp.MustCompile(`(^|/)(\.env([._-][^/]*|~)?|[^/]+\.env|\.envrc|\.dev\.vars` +
		`|[._]netrc|\.pypirc|\.git-credentials|\.pgpass|\.aws/credentials|\.cargo/credentials(\.toml)?` +
		`|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|[^/]+\.(p12|pfx|jks|ppk))$`)
	// exampleNames are written to be shared: .env.example, sample.env.
	exampleNames = regexp.MustCompile(`(^|[._-])(example|sample|template|tmpl|dist|defaults)($|\.)`)
	// scratchNames are editors' copies of a file that is open, which may be a secret one.
	scratchNames = regexp.MustCompile(`(^|/)(\.[^/]+\.sw[a-p]|#[^/]+#|[^/]+(~|___jb_(tmp|old)___)|\.goutputstream-\w+)$`)
	// keyNames may hold a key after other things, such as its certificate.
	keyNames = regexp.MustCompile(`\.(pem|key|crt|asc|p8)$`)
	// settingsNames hold tokens among settings that the sandbox needs.
	settingsNames = regexp.MustCompile(`^\.(npmrc|yarnrc|yarnrc\.yml)$`)

	privateKey        = regexp.MustCompile(`(?m)^(-----BEGIN [A-Z0-9 ]*PRIVATE KEY|AGE-SECRET-KEY-1)`)
	serviceAccountKey = regexp.MustCompile(`"private_key"\s*:\s*"-----BEGIN `)
	// tokenLine finds a credential's value, unless it comes from a variable.
	tokenLine = regexp.MustCompile(`(?i)(_auth|_authToken|_password|\bkey|npmAuthToken|npmAuthIdent)"?\s*[=: ]\s*["']?[^\s"'$=:]` +
		`|://[^/\s:@]*:[^/\s@$][^/\s@]*@`)
)

// secretName reports whether a file's path alone makes it secret.
func secretName(name string) bool {
	name = strings.ToLower(name)
	return secretNames.MatchString(name) && !exampleNames.MatchString(path.Base(name))
}

// mayHoldSecret reports whether a file's path suggests a secret.
func mayHoldSecret(name string) bool {
	return secretName(name) || keyNames.MatchString(name) || settingsNames.MatchString(path.Base(name))
}

// checkForSecret judges a file by its path and its first bytes. If it is of use
// without its secret, redacted is the rest of head.
func checkForSecret(name string, head []byte) (redacted []byte, secret bool) {
	head = bytes.TrimPrefix(head, []byte("\ufeff"))
	switch {
	case secretName(name):
		return nil, true
	case settingsNames.MatchString(path.Base(name)):
		redacted = []byte{}
		for line := range bytes.Lines(head) {
			if !tokenLine.Match(line) {
				redacted = append(redacted, line...)
			}
		}
		return redacted, len(redacted) < len(head)
	case keyNames.MatchString(name):
		return nil, privateKey.Match(head)
	case path.Ext(name) == ".json":
		return nil, serviceAccountKey.Match(head)
	}
	// Source code may quote a key, but does not begin with one.
	head = bytes.TrimSpace(head)
	for bytes.HasPrefix(head, []byte("# ")) {
		_, head, _ = bytes.Cut(head, []byte("\n"))
	}
	first, _, _ := bytes.Cut(head[:min(len(head), 80)], []byte("\n"))
	return nil, privateKey.Match(first)
}
