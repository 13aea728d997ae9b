//go:build long

package test

import (
	"fmt"
	"strings"
	"testing"

	"cohort/test/mock"
	"cohort/test/rig"
)

// Codex's own login is in TestLongRealAgentsOnASubscription.
func TestLongRealSignInsThatCallBack(t *testing.T) {
	t.Parallel()
	const server = "https://" + mock.OAuthHost + "/mcp"
	for _, test := range []struct{ agent, login, token string }{
		{"codex", "codex mcp add tools --url " + server, "made-up-mcp-token"},
		{"claude", "claude mcp add --transport http tools " + server + " && claude mcp login tools", "made-up-mcp-token"},
		{"pi", "pi mcp add tools --url " + server + " && pi mcp login tools", "made-up-mcp-token"},
		// With no display, Gemini CLI has the user paste a code instead.
		{"gemini", "sed -i s/gemini-api-key/oauth-personal/ ~/.gemini/settings.json; echo y | DISPLAY=:0 NO_BROWSER= gemini --prompt=hello", "made-up-access-token"},
	} {
		t.Run(test.agent, func(t *testing.T) {
			s := newAgentStory(t, mock.OAuthHost)
			rules := s.model.Rules() + s.model.Allow(mock.OAuthHost) + s.model.Allow(mock.SignInHosts...)
			s.Run("up", s.Project("app", "cohort.toml", "agent = '"+test.agent+"'\n"+rules), "--backend", "container", "--yes")
			pane := s.Run("pane", "new", "app", "--", "sh", "-c", test.login+"; exec sh")
			rig.Eventually(t, func() error {
				if !strings.Contains(s.Run("ls", "--json"), `"sign_in"`) {
					return fmt.Errorf("no sign-in waits. The pane shows:\n%s", s.Run("pane", "capture", pane))
				}
				return nil
			})
			signInByBrowser(s.User, "app")
			rig.Eventually(t, func() error {
				if s.Try("exec", "app", "--", "sh", "-c", "grep -rqs "+test.token+" ~/."+test.agent).Status != 0 {
					return fmt.Errorf("it has stored no token. The pane shows:\n%s", s.Run("pane", "capture", pane))
				}
				return nil
			})
		})
	}
}
