package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/test/mock"
	"cohort/test/rig"
)

// providerStory is a user with no secret yet, whose every provider is the mock.
type providerStory struct{ agentStory }

func newProviderStory(t *testing.T) providerStory {
	s := providerStory{agentStory{rig.NewUser(t), mock.NewProviders(t)}}
	reachRegistries(s.User, s.model.PEM())
	s.Write(filepath.Join(s.Home, "config.toml"), s.model.Allow(slices.Concat(mock.Hosts, mock.ProviderHosts)...))
	return s
}

// signInToGoogle leaves what `gcloud auth application-default login` does.
func (s providerStory) signInToGoogle() {
	s.Write(filepath.Join(s.Dir, ".config", "gcloud", "application_default_credentials.json"), fmt.Sprintf(
		`{"type": "authorized_user", "client_id": "id", "client_secret": "made-up-client", "refresh_token": "made-up-refresh", "token_uri": "%s/token"}`,
		strings.Replace(s.model.URL, "127.0.0.1", "localhost", 1)))
}

// checkGuest looks for every made-up secret in a sandbox.
func (s providerStory) checkGuest(sandbox string) {
	s.T.Helper()
	rig.Equal(s.T, "the secrets in the guest", s.Sh(sandbox, `{ env; grep -rah -D skip 'made-u[p]-' ~ /tmp /workspace; } | grep -ao 'made-u[p]-[a-z0-9-]*' || :`), "")
}
