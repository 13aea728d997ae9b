// Package lease keeps secrets on the host and lends their use to sandboxes.
//
// A sandbox holds only a token. The Broker, one for the daemon, owns every
// lease, pin and secret value under one mutex, and swaps a token for its secret
// on the gateway's behalf. Its only goroutines are the timers that end each
// lease's term, and reads of the keyring or a file that may have to be abandoned.
package lease

import (
	"crypto/rand"
	"strings"
	"time"

	"cohort/vm/lazy"
)

// State says whether a lease's token works.
type State string

// The states of a lease. Only an active one works.
const (
	Active  State = "active"
	Expired State = "expired" // its term ended and it does not renew
	Lapsed  State = "lapsed"  // its sandbox is not running
	Revoked State = "revoked"
	Missing State = "missing" // the secret is not set, or cannot be read
	Blocked State = "blocked" // the secret is pinned to other hosts
	// InGuest marks no lease at all, but a credential that the sandbox holds itself.
	InGuest State = "in-guest"
)

// A Lease describes a sandbox's right to one secret. It never holds the token.
type Lease struct {
	ID      string   `json:"id"`
	Sandbox string   `json:"sandbox"`
	Secret  string   `json:"secret"`
	Hosts   []string `json:"hosts"`
	// Expires is the end of the present or the last term; zero before the first.
	Expires time.Time `json:"expires"`
	Uses    int64     `json:"uses"`
	State   State     `json:"state"`
	Env     string    `json:"env"`
	// TTL is the length of a term: a countdown's bar is time.Until(Expires) / TTL.
	TTL   time.Duration `json:"ttl_ns"`
	Renew bool          `json:"renew"`
	// Problem says why the lease does not work in full and, on its later lines,
	// what to do about it.
	Problem string `json:"problem,omitempty"`
}

// SignInPrefix begins the ID of what is listed as a Lease, but is a sign-in that a sandbox holds itself.
const SignInPrefix = "guest-"

// IsSignIn reports whether the ID has SignInPrefix.
func (l Lease) IsSignIn() bool { return strings.HasPrefix(l.ID, SignInPrefix) }

// Storage keeps the Ledger between daemons.
type Storage interface {
	// LoadLeases returns what was last saved, or the zero Ledger.
	LoadLeases() (Ledger, error)
	// SaveLeases replaces the ledger, and returns once that is durable.
	SaveLeases(Ledger) error
}

const ledgerVersion = 1

// A Ledger is all that the Broker stores, fit for JSON. It holds tokens, and no secret.
type Ledger struct {
	Version   int                      `json:"version"`
	Sandboxes map[string]SandboxRecord `json:"sandboxes"`
	// Pins has the hosts that each secret may go to.
	Pins map[string][]string `json:"pins"`
}

// SandboxRecord is one sandbox's part of the Ledger.
type SandboxRecord struct {
	Running bool `json:"running"`
	// Revoked lists secrets by name.
	Revoked []string `json:"revoked,omitempty"`
	Leases  []Record `json:"leases"`
	// KeptGuards has the hosts that refuse other credentials even with none of their own.
	KeptGuards []string `json:"kept_guards,omitempty"`
	// SignIn has the digests of its subscription's tokens, and Issued those of cookies and the like.
	SignIn []string `json:"sign_in,omitempty"`
	Issued []string `json:"issued,omitempty"`
}

// Record is one lease in the Ledger. It outlasts its credentials, so that a
// token keeps its text and its term if they are removed and added again.
type Record struct {
	ID          string       `json:"id"`
	Token       string       `json:"token"`
	Secret      string       `json:"secret"`
	Env         string       `json:"env"`
	Credentials []Credential `json:"credentials,omitempty"`
	Expires     time.Time    `json:"expires"`
	Uses        int64        `json:"uses"`
	// Sent has the credentials by which the secret has gone out. Their hosts may
	// echo it long after, and in base64 if InBasic.
	Sent    []Credential `json:"sent,omitempty"`
	InBasic bool         `json:"in_basic,omitempty"`
}

const (
	tokenPrefix = "cohort_lease_"
	tokenLength = len(tokenPrefix) + 26 // 130 random bits
)

func randomText(length int) string { return strings.ToLower(rand.Text()[:length]) }

func newToken() string { return tokenPrefix + randomText(tokenLength-len(tokenPrefix)) }

var tokenText = lazy.Compile(`(?i)cohort(?:_|%5f)lease(?:_|%5f)[a-z0-9]*`)

// Redact replaces each lease token in text, for a log.
func Redact(text string) string {
	if !strings.ContainsAny(text, "_%") {
		return text
	}
	return tokenText().ReplaceAllLiteralString(text, "[lease-token]")
}
