package rig

import (
	"net/http"
	"path/filepath"

	"cohort/test/mock"
)

// Upstream stands in for an outside service, as example.com or a name one level under it.
type Upstream = mock.Server

// Upstream starts a server that this user's daemon trusts. Call it before the
// daemon starts.
func (u *User) Upstream(handler http.Handler) Upstream {
	u.T.Helper()
	server := mock.Serve(u.T, handler)
	roots := filepath.Join(u.Dir, "upstream.pem")
	u.Write(roots, string(server.PEM()))
	u.Env = append(u.Env, "SSL_CERT_FILE="+roots)
	return server
}
