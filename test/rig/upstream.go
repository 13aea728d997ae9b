package rig

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
)

// Upstream is an HTTPS server on loopback that stands in for an outside service.
// Its certificate is good for example.com and the names one level under it.
type Upstream struct{ *httptest.Server }

// Upstream starts a server that this user's daemon trusts. Call it before the
// daemon starts.
func (u *User) Upstream(handler http.Handler) Upstream {
	u.T.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	u.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	roots := filepath.Join(u.Dir, "upstream.pem")
	u.Write(roots, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	u.Env = append(u.Env, "SSL_CERT_FILE="+roots)
	return Upstream{server}
}

// Allow returns the rule for cohort.toml that sends host to this server. Further
// keys of the rule may follow it.
func (s Upstream) Allow(host string) string {
	return fmt.Sprintf("\n[[egress.allow]]\nhost = %q\nvia = %q\n", host, s.Listener.Addr())
}
