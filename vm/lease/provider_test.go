package lease

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2/jws" //nolint:staticcheck // It is what signs the assertion that the mock checks.
	"golang.org/x/text/encoding/unicode"
)

func TestAProvidersSecretIsPinnedByItsName(t *testing.T) {
	for secret, hosts := range map[string][]string{ // The first is its own.
		"anthropic@llm.test": {"llm.test", "api.anthropic.com", "a.llm.test"},
		"bedrock-key":        {"bedrock-runtime.us-gov-west-1.amazonaws.com", "bedrock.s3.amazonaws.com", "bedrock.s3-us-west-2.amazonaws.com", "sts.eu-west-1.amazonaws.com"},
		"copilot":            {"api.githubcopilot.com", "thief.test"},
		"dashscope":          {"dashscope-intl.aliyuncs.com", "thief.test"},
		"vertex-token":       {"europe-west1-aiplatform.googleapis.com", "storage.googleapis.com", "aiplatform.storage.googleapis.com"},
	} {
		d, greedy := newDaemon(t), credential(true, hosts...)
		greedy.Secret = secret
		token := d.up("api", greedy)
		must(d.SetSecret(secret, must(NewSecret(planted)), nil))
		is(t, d.use("api", hosts[0], "Bearer "+token), "Bearer "+planted)
		for _, other := range hosts[1:] {
			says(t, d.use("api", other, "Bearer "+token), "is pinned to")
		}
	}
}

// googleIssuer gives a new token to the user with the refresh token "good", and to the holder of key.
func googleIssuer(t *testing.T, key *rsa.PublicKey) string {
	var minted atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("refresh_token") != "good" && jws.Verify(r.FormValue("assertion"), key) != nil {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error": "invalid_grant", "error_description": %q}`, r.FormValue("refresh_token"))
			return
		}
		fmt.Fprintf(w, `{"access_token": "minted-%d", "expires_in": 3599}`, minted.Add(1))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAGoogleAccountGivesANewTokenEachTerm(t *testing.T) {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	keyText := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	asPowerShellSaves := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for _, account := range []map[string]string{
		{"type": "authorized_user", "refresh_token": "good"},
		{"type": "service_account", "client_email": "robot@example.com", "private_key": string(keyText)},
		{"type": "authorized_user", "refresh_token": planted},
	} {
		account["token_uri"] = googleIssuer(t, &key.PublicKey)
		file := filepath.Join(t.TempDir(), "account.json")
		is(t, os.WriteFile(file, must(asPowerShellSaves.Bytes(must(json.Marshal(account)))), 0o600), nil)
		d := newDaemon(t)
		d.SetSources(map[string]Source{"key": {Google: file}})
		token := d.up("api", credential(true, "a.test"))
		if account["refresh_token"] == planted {
			refusal := d.use("api", "a.test", token)
			says(t, refusal, "invalid_grant")
			is(t, strings.Contains(refusal, planted), false)
			continue
		}
		is(t, d.use("api", "a.test", token), "minted-1")
		d.mu.Lock()
		d.sandboxes["api"].leases[0].Expires = time.Now() // The term is over.
		d.mu.Unlock()
		is(t, d.use("api", "a.test", token), "minted-2")
		d.mu.Lock()
		d.values["key"].readAt = time.Now().Add(-2 * time.Hour) // A new lease finds an old token.
		d.mu.Unlock()
		is(t, d.use("api", "a.test", token), "minted-3")
	}
}
