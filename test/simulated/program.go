package simulated

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"strings"
)

// A Program does what one in a guest would.
type Program struct {
	// Client reaches nothing but the daemon's gateway, on the link.
	Client *http.Client
	guest  *guest
}

func newProgram(m *machine) Program {
	roots := x509.NewCertPool()
	m.guest.locked(func() {
		own, _ := pem.Decode(m.guest.roots) // The sandbox's authority comes first.
		roots.AppendCertsFromPEM(pem.EncodeToMemory(own))
	})
	dial := func(_ context.Context, _, address string) (net.Conn, error) {
		return m.server.Dial(strings.TrimSuffix(address, ":443"), 443)
	}
	return Program{&http.Client{Transport: &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}}}, m.guest}
}

// Getenv reads the environment of the guest's latest terminal.
func (p Program) Getenv(name string) (value string) {
	p.guest.locked(func() {
		for _, pair := range p.guest.env {
			if rest, found := strings.CutPrefix(pair, name+"="); found {
				value = rest
			}
		}
	})
	return value
}

// Print writes to the guest's terminals, but for those that have been typed into.
func (p Program) Print(text string) {
	p.guest.locked(func() {
		for _, t := range p.guest.terminals {
			if !t.typed {
				t.write([]byte(text))
			}
		}
	})
}
