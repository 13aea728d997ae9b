package access

import (
	"cmp"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"cohort/session/sandbox"
	"cohort/vm/egress"
)

func (a *Access) authorityFile(id string) string {
	return filepath.Join(a.Home.Keys(), "authority-"+id+".pem")
}

func (a *Access) openAuthority(sb *sandbox.Sandbox) (*egress.Authority, error) {
	a.caMu.Lock()
	defer a.caMu.Unlock()
	return egress.OpenAuthority(a.authorityFile(sb.Record().Authority))
}

// collectAuthorities deletes the keys that no sandbox trusts any more.
func (a *Access) collectAuthorities() error {
	a.caMu.Lock()
	defer a.caMu.Unlock()
	entries, err := os.ReadDir(a.Home.Keys())
	trusted := map[string]bool{}
	for _, sb := range a.Sandboxes.All() {
		trusted[a.authorityFile(sb.Record().Authority)] = true
	}
	for _, entry := range entries {
		path := filepath.Join(a.Home.Keys(), entry.Name())
		isAuthority, _ := filepath.Match(filepath.Base(a.authorityFile("*")), entry.Name())
		if isAuthority && !trusted[path] {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// removeDraftKeys deletes what a crash has left of lease.WritePrivate. It could
// hold a secret long after the user has removed that.
func (a *Access) removeDraftKeys() error {
	entries, err := os.ReadDir(a.Home.Keys())
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			err = errors.Join(err, os.Remove(filepath.Join(a.Home.Keys(), entry.Name())))
		}
	}
	return err
}

// privateRoots returns, as PEM, the authorities that this host trusts beyond
// the public ones, such as a company's. A guest needs them as well, since it
// verifies the servers that the gateway only tunnels to.
var privateRoots = sync.OnceValue(func() (roots []byte) {
	known := map[string]bool{}
	for root := range bundle.Roots() {
		known[string(root.Certificate)] = true
	}
	// A host with no bundle adds nothing, and the gateway reports what it cannot verify.
	rest, _ := os.ReadFile(cmp.Or(os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt"))
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return roots
		}
		// The file may hold a private key too.
		if block.Type == "CERTIFICATE" && !known[string(block.Bytes)] {
			known[string(block.Bytes)] = true
			roots = append(roots, pem.EncodeToMemory(block)...)
		}
	}
})
