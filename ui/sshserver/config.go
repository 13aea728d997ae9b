package sshserver

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"

	"cohort/session/home"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const (
	// Suffix follows a sandbox's name in the host that ssh is given.
	Suffix = ".cohort"
	// Command is the one of cohort's that ssh runs.
	Command = "ssh-proxy"

	keyAlias = "cohort"
)

func keyFile(h home.Home) string        { return filepath.Join(h.Keys(), "ssh", "host-key") }
func knownHostsFile(h home.Home) string { return filepath.Join(h.Keys(), "ssh", "known_hosts") }

// HostKey returns the home's key, which it makes once. It protects nothing on the way,
// but lets ssh notice if another setting has led it to some other server.
func HostKey(h home.Home) (ssh.Signer, error) {
	if err := errors.Join(h.Create(), os.MkdirAll(filepath.Dir(keyFile(h)), 0o700)); err != nil {
		return nil, err
	}
	unlock, err := hostfs.Lock(filepath.Dir(keyFile(h)))
	if err != nil {
		return nil, err
	}
	defer unlock()
	seed, _ := os.ReadFile(keyFile(h))
	if len(seed) != ed25519.SeedSize { // A new key costs nothing, as ssh is told of it below.
		seed = make([]byte, ed25519.SeedSize)
		rand.Read(seed)
		if err := hostfs.WritePrivate(keyFile(h), seed); err != nil {
			return nil, err
		}
	}
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed))
	if err != nil {
		return nil, err
	}
	line := keyAlias + " " + string(ssh.MarshalAuthorizedKey(key.PublicKey()))
	if known, _ := os.ReadFile(knownHostsFile(h)); string(known) != line {
		err = hostfs.WritePrivate(knownHostsFile(h), []byte(line))
	}
	return key, err
}

// Config returns the block for ssh's config file. An editor may start ssh with another
// environment and PATH, so the block names the program and the home in full.
func Config(h home.Home, program string) (string, error) {
	words := []string{"env", "COHORT_CACHE=" + h.Cache, "COHORT_HOME=" + h.State}
	if !h.Moved {
		words = append(words[:2], "COHORT_HOME=", "XDG_CONFIG_HOME="+filepath.Dir(h.Config), "XDG_STATE_HOME="+filepath.Dir(h.State))
	}
	words = append(words, program, Command)
	for i, word := range words {
		if strings.ContainsAny(word, "\n\r\"\\") || strings.Contains(word, "${") {
			return "", problem.New("ssh cannot be told of %q", word).Hint("Use a path without line breaks, double quotes, backslashes or ${")
		}
		if strings.Trim(word, plainInShell) != "" {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	escape := strings.NewReplacer("%", "%%").Replace
	return fmt.Sprintf(block, Suffix, escape(strings.Join(words, " ")), keyAlias, escape(knownHostsFile(h))), nil
}

const plainInShell = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./="

// The name goes into a shell's command, and a cloned repository can choose it in a submodule's
// address, so one with a quote does not match. A shared connection would outlast what ToTerminal says.
const block = `# Cohort's sandboxes. ssh uses the first value that it finds, so put this above any "Host *".
Host *%s "!*'*"
  ProxyCommand %s -- '%%n'
  HostKeyAlias %s
  UserKnownHostsFile "%s"
  StrictHostKeyChecking yes
  UpdateHostKeys no
  CanonicalizeHostname no
  ControlPath none
  ForwardAgent no
  ForwardX11 no
`
