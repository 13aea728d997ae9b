package egress

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"time"
)

// This file tells when reading a host's TLS is what breaks it, so that the user
// can have that host passed unread.

// hastyClose is how soon a client that checks our certificate after its handshake hangs up.
const hastyClose = 5 * time.Second

// inspectionFault returns the denial of traffic that would work unread, for a cause.
func (g *Gateway) inspectionFault(t target, cause string) Decision {
	d := t.decision(time.Now()).denied(ReasonCertificate, cause)
	d.Method, d.Path = "", "" // it is the connection's fault
	if !g.canPassUnread(t) {
		d.Reason = ReasonProtocol
		d.Detail += "\nThis host cannot be passed unread, as it has a credential or a rule that must see its requests."
	}
	return d
}

func (g *Gateway) canPassUnread(t target) bool {
	t.method = ""
	return !g.config.Leases.Covers(t.sandbox, t.host) && !g.activePolicy.Load().policy.mustRead(t, time.Now())
}

// usedSince reports whether a request has been sent to t's host since a time.
func (g *Gateway) usedSince(t target, since time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, d := range g.destinations {
		if key.host == t.host && d.lastUse.Load() >= since.UnixNano() {
			return true
		}
	}
	return false
}

// wantedCertificate has the statuses with which servers refuse a client that has none.
var wantedCertificate = []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, 495, 496}

// noteServerFault logs an outcome of a round trip that reading the TLS may have caused.
func (x *exchange) noteServerFault(to *destination, resp *http.Response, err error) (Decision, bool) {
	var cause string
	switch untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); {
	case isUntrusted:
		cause = "the host does not trust the server's certificate: " + printable(untrusted.Err.Error()) +
			"\nTo add a certificate authority, set SSL_CERT_FILE for Cohort's daemon."
	case to.asksForCertificate.Load() && x.ctx.Err() == nil && (err != nil || slices.Contains(wantedCertificate, resp.StatusCode)):
		cause = "the server wants a client certificate, which the gateway does not have"
	default:
		return Decision{}, false
	}
	d := x.gateway.inspectionFault(x.target, cause)
	x.gateway.record(d)
	return d, true
}
