package mock

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// Server is an HTTPS server on loopback that stands in for outside hosts.
type Server struct{ *httptest.Server }

// Serve starts a server that ends with the test. Its certificate is good for the
// hosts, or without any for example.com and the names one level under it.
func Serve(t testing.TB, handler http.Handler, hosts ...string) Server {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	if len(hosts) > 0 {
		certificate, err := selfSigned(hosts)
		if err != nil {
			t.Fatal(err)
		}
		server.TLS.Certificates = []tls.Certificate{certificate}
	}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return Server{server}
}

func selfSigned(hosts []string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{DNSNames: hosts, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	template.Subject.CommonName = "Mock " + hosts[0]
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// PEM is the certificate that a daemon must trust.
func (s Server) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
}

// Allow returns the rules for cohort.toml that send the hosts here. Further keys of
// the last rule may follow it.
func (s Server) Allow(hosts ...string) (rules string) {
	for _, host := range hosts {
		rules += fmt.Sprintf("\n[[egress.allow]]\nhost = %q\nvia = %q\n", host, s.Listener.Addr())
	}
	return rules
}
