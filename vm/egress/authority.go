package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	// A guest's clock is stale for a moment after a resume, so a leaf is valid
	// well before and after the days on which it is used.
	leafMargin = 180 * 24 * time.Hour
	leafReuse  = 7 * 24 * time.Hour
	maxLeaves  = 1024
)

// An Authority is the CA that a sandbox and its forks trust. Its key must stay
// on the host, and out of the database.
type Authority struct {
	root    tls.Certificate
	leafKey *ecdsa.PrivateKey // one for all leaves, so that a new name costs one signature

	mu     sync.Mutex
	leaves map[string]leaf
}

type leaf struct {
	certificate *tls.Certificate
	reuseUntil  time.Time
}

// OpenAuthority loads the authority from a file, which it first creates if
// there is none. Calls for one path must not overlap.
func OpenAuthority(path string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = newRoot(); err == nil {
			err = hostfs.WritePrivate(path, data)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the certificate authority: %w", err)
	}
	authority, err := parseAuthority(data)
	if err != nil {
		return nil, problem.New("the certificate authority in %s is damaged: %w", path, err).Hint("Remove that file, then stop and resume the sandbox")
	}
	return authority, nil
}

// NewAuthority returns an authority that is kept in memory alone, for decoy servers.
func NewAuthority() (*Authority, error) {
	data, err := newRoot()
	if err != nil {
		return nil, err
	}
	return parseAuthority(data)
}

// Certify returns a server's certificate for a name or an address.
func (a *Authority) Certify(name string) (*tls.Certificate, error) {
	host, err := match.ParseHost(name)
	if err != nil {
		return nil, err
	}
	return a.certify(host, time.Now())
}

func parseAuthority(data []byte) (*Authority, error) {
	root, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, err
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &Authority{root: root, leafKey: leafKey, leaves: map[string]leaf{}}, nil
}

// newRoot returns a new certificate and its key, as PEM.
func newRoot() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// The x509 package adds the serial number and the key's ID.
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Cohort"}, CommonName: "Cohort sandbox CA " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-leafMargin),
		NotAfter:              time.Now().Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(certificatePEM(certificate), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})...), nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// PEM returns the certificate, without its key, for the guest to trust.
func (a *Authority) PEM() []byte { return certificatePEM(a.root.Certificate[0]) }

// certify returns a server's certificate for host.
func (a *Authority) certify(host match.Host, now time.Time) (*tls.Certificate, error) {
	now = now.Round(0)
	a.mu.Lock()
	defer a.mu.Unlock()
	if cached := a.leaves[host.Name]; now.Before(cached.reuseUntil) {
		return cached.certificate, nil
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Cohort gateway"}},
		NotBefore:             now.Add(-leafMargin),
		NotAfter:              now.Add(leafMargin),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if host.Addr.IsValid() {
		template.IPAddresses = []net.IP{host.Addr.AsSlice()}
	} else {
		template.DNSNames = []string{host.Name}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, a.leafKey.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	for name := range a.leaves { // in random order
		if len(a.leaves) < maxLeaves {
			break
		}
		delete(a.leaves, name)
	}
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	a.leaves[host.Name] = leaf{certificate: certificate, reuseUntil: now.Add(leafReuse)}
	return certificate, nil
}
