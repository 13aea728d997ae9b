package guest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	// update-ca-certificates rebuilds the bundle, and finds the CA in this folder.
	caFile     = "/usr/local/share/ca-certificates/cohort.crt"
	bundleFile = "/etc/ssl/certs/ca-certificates.crt"

	// ownAddress is where Debian puts a machine's own name.
	ownAddress = "127.0.1.1"
)

// trustEnv is for programs that bring their own roots, or look for them elsewhere.
var trustEnv = []string{
	"SSL_CERT_FILE=" + bundleFile, // OpenSSL, Go, Ruby, uv, rustls
	"NODE_EXTRA_CA_CERTS=" + caFile,
	"REQUESTS_CA_BUNDLE=" + bundleFile,
	"PIP_CERT=" + bundleFile,
	"CURL_CA_BUNDLE=" + bundleFile,
	"GIT_SSL_CAINFO=" + bundleFile,
	"CARGO_HTTP_CAINFO=" + bundleFile,
	"AWS_CA_BUNDLE=" + bundleFile,
}

// Etc edits the settings of the system whose root folder it names. It keeps what
// the user has added to a file, and writes nothing that is right already.
type Etc string

// Hostname makes a valid host name of a sandbox's name. It has no dot, so that a
// project named after a site does not hide the site.
func Hostname(name string) string {
	const maxLabel = 63
	name = strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' {
			return c
		}
		return '-'
	}, name)
	return cmp.Or(strings.Trim(name[:min(len(name), maxLabel)], "-"), "sandbox")
}

// SetHostname records the name and gives it an address.
func (e Etc) SetHostname(name string) error {
	return errors.Join(
		e.write("/etc/hostname", []byte(name+"\n")),
		e.setLines("/etc/hosts", "\t", ownAddress+"\t"+name),
	)
}

// SetResolver names the DNS server.
func (e Etc) SetResolver(address string) error {
	return e.write("/etc/resolv.conf", []byte("nameserver "+address+"\n"))
}

// Trust makes programs accept the CA in place of the one before, and returns the
// variables that they need for it.
func (e Etc) Trust(ca []byte) (env []string, err error) {
	if len(ca) == 0 {
		return nil, nil
	}
	ca = withFinalNewline(bytes.TrimSpace(ca))
	previous, _ := os.ReadFile(string(e) + caFile) // there is none at first
	err = e.edit(bundleFile, func(bundle []byte) []byte {
		if len(previous) > 0 && !bytes.Equal(previous, ca) {
			bundle = bytes.ReplaceAll(bundle, previous, nil)
		}
		if bytes.Contains(bundle, ca) {
			return bundle
		}
		return append(withFinalNewline(bundle), ca...)
	})
	return trustEnv, errors.Join(err, e.write(caFile, ca), e.keepAsRoot(trustEnv))
}

// keepAsRoot makes variables survive sudo and su, which drop the environment.
func (e Etc) keepAsRoot(env []string) error {
	var keys []string
	for _, pair := range env {
		key, _, _ := strings.Cut(pair, "=")
		keys = append(keys, key)
	}
	const sudoers = "/etc/sudoers.d/cohort"
	return errors.Join(
		e.setLines("/etc/environment", "=", env...),
		e.write(sudoers, fmt.Appendf(nil, "Defaults env_keep += %q\n", strings.Join(keys, " "))),
		os.Chmod(string(e)+sudoers, 0o440),
	)
}

func withFinalNewline(text []byte) []byte {
	if len(text) == 0 || text[len(text)-1] == '\n' {
		return text
	}
	return append(text[:len(text):len(text)], '\n')
}

// setLines puts each line in place of the first that has the same text before the
// separator, or else at the end.
func (e Etc) setLines(path, separator string, lines ...string) error {
	return e.edit(path, func(old []byte) []byte {
		text := "\n" + string(withFinalNewline(old))
		for _, line := range lines {
			key, _, _ := strings.Cut(line, separator)
			if before, from, found := strings.Cut(text, "\n"+key+separator); found {
				_, after, _ := strings.Cut(from, "\n")
				text = before + "\n" + line + "\n" + after
			} else {
				text += line + "\n"
			}
		}
		return []byte(text[1:])
	})
}

func (e Etc) write(path string, content []byte) error {
	return e.edit(path, func([]byte) []byte { return content })
}

// edit replaces a file in one step, so that a killed machine keeps the old or the new.
func (e Etc) edit(path string, change func(old []byte) []byte) error {
	path = string(e) + path
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content := change(old)
	if bytes.Equal(old, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".cohort", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err == nil && len(old) > 0 { // else nothing is at stake: the next Setup writes it again
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
