package session

import (
	"cmp"
	"encoding/pem"
	"os"
	"sync"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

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
