package workspace

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"cohort/vm/lazy"
)

// screenedBytes is how much of a file is searched for a secret.
const screenedBytes = 64 << 10

var (
	// These three make a file secret whatever it holds. So does .env, with or without an ending.
	secretFiles = setOf([]string{".envrc", ".env~", ".dev.vars", ".netrc", "_netrc", ".pypirc", ".git-credentials", ".pgpass",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_rsa_sk", "id_dsa_sk", "id_ecdsa_sk", "id_ed25519_sk"})
	secretPaths      = []string{".aws/credentials", ".cargo/credentials", ".cargo/credentials.toml"}
	secretExtensions = []string{".env", ".p12", ".pfx", ".jks", ".ppk"}
	// exampleNames are written to be shared: .env.example, sample.env.
	exampleNames = lazy.Compile(`(^|[._-])(example|sample|template|tmpl|dist|defaults)($|\.)`)
	// scratchNames are editors' copies of a file that is open, which may be a secret one.
	scratchNames = lazy.Compile(`(^|/)(\.[^/]+\.sw[a-p]|#[^/]+#|[^/]+(~|___jb_(tmp|old)___)|\.goutputstream-\w+)$`)

	privateKey        = lazy.Compile(`(?m)^(-----BEGIN [A-Z0-9 ]*PRIVATE KEY|AGE-SECRET-KEY-1)`)
	serviceAccountKey = lazy.Compile(`"private_key"\s*:\s*"-----BEGIN `)
	// tokenLine finds a credential's value, unless it comes from a variable.
	tokenLine = lazy.Compile(`(?i)(_auth|_authToken|_password|\bkey|npmAuthToken|npmAuthIdent)"?\s*[=: ]\s*["']?[^\s"'$=:]` +
		`|://[^/\s:@]*:[^/\s@$][^/\s@]*@`)
)

// secretName reports whether a file's path alone makes it secret.
func secretName(name string) bool {
	name = strings.ToLower(name)
	base, extension := path.Base(name), path.Ext(name)
	ending, isEnv := strings.CutPrefix(base, ".env")
	secret := isEnv && (ending == "" || strings.ContainsAny(ending[:1], "._-")) ||
		secretFiles[base] || extension != base && slices.Contains(secretExtensions, extension) ||
		slices.ContainsFunc(secretPaths, func(end string) bool { return name == end || strings.HasSuffix(name, "/"+end) })
	return secret && !exampleNames().MatchString(base)
}

// isKeyName reports whether a file may hold a key after other things, such as its certificate.
func isKeyName(name string) bool {
	return slices.Contains([]string{".pem", ".key", ".crt", ".asc", ".p8"}, path.Ext(name))
}

// isSettingsName reports whether a file holds tokens among settings that the sandbox needs.
func isSettingsName(name string) bool {
	return slices.Contains([]string{".npmrc", ".yarnrc", ".yarnrc.yml"}, path.Base(name))
}

// mayHoldSecret reports whether a file's path suggests a secret. It is asked of every tracked file.
func mayHoldSecret(name string) bool {
	return secretName(name) || isKeyName(name) || isSettingsName(name)
}

// checkForSecret judges a file by its path and its first bytes. If it is of use
// without its secret, redacted is the rest of head.
func checkForSecret(name string, head []byte) (redacted []byte, secret bool) {
	head = bytes.TrimPrefix(head, []byte("\ufeff"))
	switch {
	case secretName(name):
		return nil, true
	case isSettingsName(name):
		redacted = []byte{}
		for line := range bytes.Lines(head) {
			if !tokenLine().Match(line) {
				redacted = append(redacted, line...)
			}
		}
		return redacted, len(redacted) < len(head)
	case isKeyName(name):
		return nil, privateKey().Match(head)
	case path.Ext(name) == ".json":
		return nil, serviceAccountKey().Match(head)
	}
	// Source code may quote a key, but does not begin with one.
	head = bytes.TrimSpace(head)
	for bytes.HasPrefix(head, []byte("# ")) {
		_, head, _ = bytes.Cut(head, []byte("\n"))
	}
	first, _, _ := bytes.Cut(head[:min(len(head), 80)], []byte("\n"))
	return nil, privateKey().Match(first)
}
