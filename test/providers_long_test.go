//go:build long

package test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"cohort/test/mock"
	"cohort/test/rig"
)

// Each real agent is set up from nothing but an environment in which it would work on the host.
// There is one row for each [api] table of the profiles, as only the real agent can show that table right.
func TestLongRealAgentsWithEachProvider(t *testing.T) {
	t.Parallel()
	const (
		gateway = "https://" + mock.Gateway + "/team"
		bedrock = "bedrock-runtime.eu-west-1.amazonaws.com/model/"
		vertex  = "europe-west1-aiplatform.googleapis.com/v1"
		google  = "Authorization: Bearer made-up-google-token-"
		bearer  = "Authorization: Bearer " + modelKey
		signed  = "Authorization: AWS4-HMAC-SHA256 Credential=" + awsKeyID
		awsKeys = " AWS_REGION=eu-west-1 AWS_ACCESS_KEY_ID=" + awsKeyID + " AWS_SECRET_ACCESS_KEY=" + modelKey + " AWS_SESSION_TOKEN=made-up-session"
		arn     = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
		onGCP   = " GOOGLE_CLOUD_PROJECT=acme-dev GOOGLE_CLOUD_LOCATION=europe-west1"
	)
	for agent, ways := range map[string][]wayOfPaying{
		"claude": {
			{"bedrock", "CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_MODEL=" + arn + awsKeys, "", bedrock, signed},
			{"bedrock-key", "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_BEARER_TOKEN_BEDROCK=" + modelKey, "", bedrock, bearer},
			{"vertex", "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=global ANTHROPIC_VERTEX_PROJECT_ID=acme-dev", "", "aiplatform.googleapis.com/v1/projects/acme-dev/locations/global/", google},
			{"gateway", "ANTHROPIC_BASE_URL=" + gateway + " ANTHROPIC_AUTH_TOKEN=" + modelKey, "", mock.Gateway + "/team/v1/messages", bearer},
		},
		"codex": {
			{"azure", "OPENAI_BASE_URL=" + gateway + "/openai/v1 OPENAI_API_KEY=" + modelKey, "--header api-key", mock.Gateway + "/team/openai/v1/responses", "Api-Key: " + modelKey},
		},
		"gemini": {
			{"gateway", "GOOGLE_GEMINI_BASE_URL=" + gateway + " GEMINI_API_KEY=" + modelKey, "", mock.Gateway + "/team/v1beta/models/", "X-Goog-Api-Key: " + modelKey},
			{"vertex", "GOOGLE_GENAI_USE_VERTEXAI=true" + onGCP, "", vertex + "beta1/projects/acme-dev/locations/europe-west1/", google},
		},
		"opencode": {
			{"gateway", "ANTHROPIC_BASE_URL=" + gateway + "/v1 ANTHROPIC_AUTH_TOKEN=" + modelKey, "", mock.Gateway + "/team/v1/messages", bearer},
			{"chat", "OPENAI_BASE_URL=" + gateway + " OPENAI_API_KEY=" + modelKey, "--api chat --model acme/coder", mock.Gateway + "/team/chat/completions", bearer},
			{"openai", "OPENAI_API_KEY=" + modelKey, "", "api.openai.com/v1/responses", bearer},
			{"gemini", "GEMINI_API_KEY=" + modelKey, "", "generativelanguage.googleapis.com/v1beta/models/", "X-Goog-Api-Key: " + modelKey},
			{"openrouter", "OPENROUTER_API_KEY=" + modelKey, "", "openrouter.ai/api/v1/chat/completions", bearer},
			{"bedrock", awsKeys, "bedrock", bedrock, signed},
			{"bedrock-key", "AWS_REGION=eu-west-1 AWS_BEARER_TOKEN_BEDROCK=" + modelKey, "", bedrock, bearer},
			{"vertex", onGCP, "vertex", vertex + "beta1/projects/acme-dev/locations/europe-west1/", google},
		},
		"pi": {
			{"gateway", "ANTHROPIC_BASE_URL=" + gateway + " ANTHROPIC_AUTH_TOKEN=" + modelKey, "", mock.Gateway + "/team/v1/messages", bearer},
			{"chat", "OPENAI_BASE_URL=" + gateway + " OPENAI_API_KEY=" + modelKey, "--api chat --model acme/coder", mock.Gateway + "/team/chat/completions", bearer},
			{"openai", "OPENAI_API_KEY=" + modelKey, "", "api.openai.com/v1/responses", bearer},
			{"gemini", "GEMINI_API_KEY=" + modelKey, "gemini --model gemini-own", "generativelanguage.googleapis.com/v1beta/models/gemini-own", "X-Goog-Api-Key: " + modelKey},
			{"openrouter", "OPENROUTER_API_KEY=" + modelKey, "", "openrouter.ai/api/v1/chat/completions", bearer},
			{"bedrock", awsKeys, "bedrock", bedrock, signed},
			{"bedrock-key", "AWS_REGION=eu-west-1 AWS_BEARER_TOKEN_BEDROCK=" + modelKey, "", bedrock, bearer},
			{"vertex", onGCP, "vertex", vertex + "beta1/projects/acme-dev/locations/europe-west1/", google},
		},
		"qwen": {
			{"chat", "OPENAI_BASE_URL=" + gateway + " OPENAI_API_KEY=" + modelKey, "openai --model qwen3-coder-plus", mock.Gateway + "/team/chat/completions", bearer},
			{"anthropic", "ANTHROPIC_API_KEY=" + modelKey, "anthropic --model claude-sonnet-5", "api.anthropic.com/v1/messages", "X-Api-Key: " + modelKey},
			{"gemini", "GEMINI_API_KEY=" + modelKey, "gemini --model gemini-3.8-flash", "generativelanguage.googleapis.com/v1beta/models/", "X-Goog-Api-Key: " + modelKey},
		},
		"copilot": {
			{"chat", "OPENAI_BASE_URL=" + gateway + " OPENAI_API_KEY=" + modelKey, "openai --api chat --model acme/coder", mock.Gateway + "/team/chat/completions", bearer},
			{"openai", "OPENAI_API_KEY=" + modelKey, "openai --model gpt-5.5", "api.openai.com/v1/responses", bearer},
			{"anthropic", "ANTHROPIC_API_KEY=" + modelKey, "anthropic --model claude-sonnet-5", "api.anthropic.com/v1/messages", "X-Api-Key: " + modelKey},
		},
	} {
		t.Run(agent, func(t *testing.T) {
			s := newProviderStory(t)
			s.signInToGoogle()
			var steps []rig.Step
			for i, way := range ways {
				steps = append(steps, rig.Step{Name: way.name, Run: func(*testing.T) { s.pay(agent, way, i == 0) }})
			}
			s.Steps(steps...)
			s.waitStatus(s.Run("pane", "new", agent), "idle")
			s.checkGuest(agent)
			for _, decision := range s.Decisions(agent) {
				// Codex and opencode ask for these with any provider, and have no setting against it.
				if decision.Verdict != "allow" && !strings.HasSuffix(decision.Path, "/announcement_tip.toml") && !strings.Contains(decision.Path, "@opencode-ai") {
					t.Errorf("the agent was denied %s%s", decision.Host, decision.Path)
				}
			}
		})
	}
}

// A wayOfPaying is a user's variables and their arguments to `agent use`, with the address and the header that follow from those.
type wayOfPaying struct{ name, env, use, goesTo, with string }

// pay has an agent take a turn. The first way makes its sandbox, and each later one is a change of provider there.
func (s providerStory) pay(agent string, way wayOfPaying, isFirst bool) {
	defer func(env []string) { s.Env = env }(s.Env)
	s.Env = slices.Concat(s.Env, strings.Fields(way.env))
	if way.use != "" || !isFirst {
		s.Run(slices.Concat([]string{"agent", "use", agent, "--yes"}, strings.Fields(way.use))...)
	}
	if isFirst {
		s.Run("up", s.Project(agent, "cohort.toml", "agent = '"+agent+"'\n"), "--backend", "container", "--yes")
	}
	mark, counted := "paid-by-"+way.name, s.counted()
	if result := s.Try("agent", "ask", agent, mock.Prompt("echo "+mark+" >notes.txt")); !strings.Contains(result.Stdout, mock.Answer) {
		s.T.Fatalf("%+v\n%s", result, s.Run("egress", "log", agent))
	}
	rig.Equal(s.T, "the edited file", s.Sh(agent, "cat notes.txt"), mark)
	turn := slices.DeleteFunc(s.model.Requests(), func(r mock.Request) bool { return !strings.Contains(string(r.Body), mark) })
	s.checkPaid(turn, way.goesTo, way.with)
	if _, model, named := strings.Cut(way.env, "ANTHROPIC_MODEL="); named && !strings.Contains(turn[len(turn)-1].URL.Path, strings.Fields(model)[0]) {
		s.T.Error("the model that the environment names was not used")
	}
	if now := s.counted(); now.Input-counted.Input < 2*mock.InputTokens || now.Output-counted.Output < 2*mock.OutputTokens {
		s.T.Errorf("a turn takes the count from %+v to %+v", counted, now)
	}
}

// A token from `claude setup-token` works without a browser, and the host keeps nothing of it.
func TestLongClaudeCodeWithASubscriptionsToken(t *testing.T) {
	t.Parallel()
	const token = "sk-ant-oat01-made-up-token"
	s := newProviderStory(t)
	s.Run("up", s.Project("app", "cohort.toml", "agent = 'claude'"), "--backend", "container", "--yes")
	s.Env = append(s.Env, "CLAUDE_CODE_OAUTH_TOKEN="+token)
	s.waitStatus(s.Run("agent", "sign-in", "app", "--yes"), "idle")
	rig.Contains(t, s.Run("agent", "ask", "app", mock.Prompt("true")), mock.Answer)
	rig.Equal(t, "the tokens that the model saw", s.model.Keys(), []string{token})
	rig.Contains(t, s.post("https://api.anthropic.com/v1/messages", "Authorization: Bearer a-strangers", "{}"), "not from the user's own sign-in")
	rig.Equal(t, "the host's files with the token", slices.DeleteFunc(s.FilesWith(token), func(file string) bool { return strings.HasPrefix(file, "machines/") }), []string{})
}

// A gateway that is written out by hand gets its own token, and none for Anthropic's key beside it.
func TestLongClaudeCodeWithACredentialOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newProviderStory(t)
	s.SetSecret("corp", modelKey)
	s.Run("up", s.Project("app", "cohort.toml", "agent = 'claude'\nenv.ANTHROPIC_BASE_URL = 'https://"+mock.Gateway+"'\n"+
		"[[credential]]\nsecret = 'corp'\nenv = 'ANTHROPIC_AUTH_TOKEN'\nhosts = ['"+mock.Gateway+"']"), "--backend", "container", "--yes")
	rig.Contains(t, s.Run("agent", "ask", "app", mock.Prompt("true")), mock.Answer)
	s.checkPaid(s.model.Requests(), mock.Gateway, "Authorization: Bearer "+modelKey)
	rig.Contains(t, s.post("$ANTHROPIC_BASE_URL/v1/messages", "Authorization: Bearer $ANTHROPIC_AUTH_TOKEN", pictureByURL), "Cohort denied", "thief.example.com")
}

func TestLongGeminiWithAWorkspaceAccount(t *testing.T) {
	t.Parallel()
	s := newAgentStory(t)
	s.Run("up", s.Project("app", "cohort.toml", "agent = 'gemini'\n"+s.model.Rules()+s.model.Allow(mock.SignInHosts...)), "--backend", "container", "--yes")
	s.Env = append(s.Env, "GOOGLE_CLOUD_PROJECT=acme-dev")
	pane := s.Run("agent", "sign-in", "app", "--yes")
	s.WaitPane(pane, "Enter the authorization code")
	s.Run("pane", "send", pane, "code", "Enter")
	s.waitStatus(pane, "idle")
	if !slices.ContainsFunc(s.model.Requests(), func(r mock.Request) bool {
		return strings.HasSuffix(r.URL.Path, ":loadCodeAssist") && strings.Contains(string(r.Body), `"cloudaicompanionProject":"acme-dev"`)
	}) {
		t.Error("it did not name the project")
	}
}

const awsKeyID = "AKIAMADEUP"

// checkPaid holds some requests to an address and a header, and all to their signatures.
func (s providerStory) checkPaid(requests []mock.Request, address, header string) {
	s.T.Helper()
	name, value, _ := strings.Cut(header, ": ")
	if len(requests) == 0 {
		s.T.Fatal("the model had no request")
	}
	for _, r := range requests {
		if !strings.HasPrefix(r.Host+r.URL.Path, address) || !strings.HasPrefix(r.Header.Get(name), value) {
			s.T.Errorf("a request went to %s%s with %s %q", r.Host, r.URL.Path, name, r.Header.Get(name))
		}
	}
	for _, r := range s.model.Requests() {
		if strings.Contains(fmt.Sprint(r.Header), "cohort_lease_") {
			s.T.Errorf("a token reached %s%s", r.Host, r.URL.Path)
		}
		if strings.HasPrefix(r.Header.Get("Authorization"), "AWS4") {
			s.checkSignature(r)
		}
	}
}

// checkSignature signs what arrived with the real keys, as AWS would.
func (s providerStory) checkSignature(r mock.Request) {
	s.T.Helper()
	got, sum := r.Header.Get("Authorization"), sha256.Sum256(r.Body)
	again, err := http.NewRequestWithContext(s.T.Context(), r.Method, "https://"+r.Host+r.RequestURI, nil)
	rig.Must(s.T, err)
	for name := range strings.SplitSeq(regexp.MustCompile(`SignedHeaders=([^,]+)`).FindStringSubmatch(got)[1], ";") {
		if name == "content-length" {
			again.ContentLength = r.ContentLength
		} else if name != "host" {
			again.Header[http.CanonicalHeaderKey(name)] = r.Header.Values(name)
		}
	}
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	rig.Must(s.T, err)
	keys := aws.Credentials{AccessKeyID: awsKeyID, SecretAccessKey: modelKey, SessionToken: "made-up-session"}
	rig.Must(s.T, v4.NewSigner().SignHTTP(s.T.Context(), keys, again, hex.EncodeToString(sum[:]), "bedrock", "eu-west-1", at))
	rig.Equal(s.T, "the signature of "+r.URL.Path, got, again.Header.Get("Authorization"))
}

type tokenCount struct {
	Input  int `json:"input_tokens"`
	Output int `json:"output_tokens"`
}

// counted returns what the overview has read from the provider's replies.
func (s providerStory) counted() tokenCount {
	var top []tokenCount
	s.JSON(&top, "top")
	return top[0]
}
