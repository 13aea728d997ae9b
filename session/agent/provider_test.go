package agent

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"

	"cohort/session/agent/provider"
	"cohort/session/config"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

// environment has the variables of "NAME=value …", and a home folder with pairs of a file's name and its text.
func environment(t *testing.T, variables string, files ...string) func(string) string {
	all := map[string]string{"HOME": t.TempDir()}
	all["CLAUDE_CODE_MANAGED_SETTINGS_PATH"] = filepath.Join(all["HOME"], "managed")
	t.Chdir(all["HOME"]) // It is the cloned repository too.
	for pair := range slices.Chunk(files, 2) {
		write(t, filepath.Join(all["HOME"], pair[0]), pair[1])
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		all[name] = strings.Replace(value, "~", all["HOME"], 1)
	}
	return func(name string) string { return all[name] }
}

func dropSecret(string, []byte) error { return nil }

func using(t *testing.T, dir, name string) *Profile {
	t.Helper()
	p, err := Load(dir, name)
	must(t, err)
	user, err := config.LoadUser(dir)
	must(t, err)
	p, err = p.Using(dir, user.Providers[name])
	must(t, err)
	return p
}

func TestAKeyIsOfferedOnlyToItsHost(t *testing.T) {
	const (
		codexGateway = "model_provider = 'corp'\n[model_providers.corp]\nbase_url = 'https://gw.test/v1'\n"
		claudeFile   = ".claude/settings.json"
		claudeEnv    = `{"env": {"ANTHROPIC_BASE_URL": "https://gw.test"}}`
		opencodeFile = ".config/opencode/opencode.json"
		onVertex     = "GOOGLE_GENAI_USE_VERTEXAI=1 GOOGLE_CLOUD_PROJECT=acme GOOGLE_CLOUD_LOCATION=eu "
		ownAccount   = ".config/gcloud/application_default_credentials.json"
	)
	inUTF16 := func(text string) string { return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00" }
	opencode := func(providers string) []string { return []string{opencodeFile, `{"provider": {` + providers + `}}`} }
	pi := func(providers string) []string {
		return []string{".pi/agent/models.json", `{"providers": {` + providers + `}}`}
	}
	qwen := func(address string) []string {
		return []string{".qwen/settings.json", `{"env": {"DASHSCOPE_API_KEY": "k"}, "model": {"name": "m"}, "modelProviders": {"openai": [
			{"id": "other", "baseUrl": "https://other.test/v1", "envKey": "OTHER"}, {"id": "m", "baseUrl": "` + address + `", "envKey": "DASHSCOPE_API_KEY"}]}}`}
	}
	for _, test := range []struct {
		agent, env string
		files      []string
		want       string // the secret and its value, or a part of the error
	}{
		{"claude", "ANTHROPIC_API_KEY=k", nil, "anthropic=k"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://API.anthropic.com./", nil, "anthropic=k"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gw.test", nil, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://api.anthropic.com.gw.test", nil, "anthropic@api.anthropic.com.gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=https://gw.test:8443/a", nil, "anthropic@gw.test=t"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://gw.test", nil, "only over TLS"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://localhost:4000", nil, "anthropic@model-4000.host.internal=k"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gw.test/sk-helicone-a1b2c3d-e4f5g6h/v1", nil, "has a key in its path"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gw.test/v1/0123456789abcdef0123456789abcdef/team", nil, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://model.host.internal", nil, "only over TLS"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://localhost", nil, "https on loopback"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=gw.test", nil, "$ANTHROPIC_BASE_URL cannot be used"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://api.anthropic.com@gw.test", nil, "a user, a password"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gw.test/*", nil, "no rule can name"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_API_HOST=gw.test", nil, "anthropic="},
		{"claude", "ANTHROPIC_AUTH_TOKEN=sk-ant-oat01-k CLAUDE_CODE_OAUTH_TOKEN=k", nil, "anthropic="},
		{"claude", "ANTHROPIC_API_KEY=k", []string{claudeFile, "\uFEFF{\r\n// ours\r\n\"env\": {\"ANTHROPIC_BASE_URL\": \"https://gw.test\", \"N\": 1},}\r\n"}, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k", []string{claudeFile, `{"env": {"ANTHROPIC_BASE_URL": "https://gw`}, "cannot be parsed"},
		{"claude", "ANTHROPIC_API_KEY=k CLAUDE_CODE_USE_BEDROCK=0 AWS_BEARER_TOKEN_BEDROCK=b", nil, "anthropic=k"},
		{"claude", "ANTHROPIC_API_KEY=k CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_BEARER_TOKEN_BEDROCK=b", nil, "bedrock-key=b"},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_ACCESS_KEY_ID=i AWS_SECRET_ACCESS_KEY=s", nil, "bedrock-aws=i:s"},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_PROFILE=work", nil, "bedrock-aws=aws configure export-credentials --profile=work"},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=1", nil, "Set $AWS_REGION"},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=x.gw.test/", nil, "$AWS_REGION cannot be used"},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 CLAUDE_CODE_SKIP_BEDROCK_AUTH=1 ANTHROPIC_AUTH_TOKEN=t", nil, "bedrock-key="},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 CLAUDE_CODE_SKIP_BEDROCK_AUTH=1 ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BEDROCK_BASE_URL=https://gw.test", nil, "bedrock-key@gw.test=t"},
		{"claude", "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=eu", nil, "Set $ANTHROPIC_VERTEX_PROJECT_ID"},
		{"codex", "OPENAI_API_KEY=k", nil, "openai=k"},
		{"codex", "OPENAI_API_KEY=k OPENAI_API_BASE=https://gw.test/v1", nil, "openai@gw.test=k"},
		{"codex", "OPENAI_API_KEY=k", []string{".codex/config.toml", "openai_base_url = 'https://gw.test/v1'"}, "openai@gw.test=k"},
		{"codex", "OPENAI_API_KEY=k CORP=c", []string{".codex/config.toml", codexGateway + "env_key = 'CORP'"}, "openai@gw.test=c"},
		{"codex", "OPENAI_API_KEY=k", []string{".codex/config.toml", codexGateway + "env_key = 'CORP'"}, "openai@gw.test="},
		{"codex", "OPENAI_API_KEY=k", []string{".codex/config.toml", codexGateway}, "openai@gw.test="},
		{"gemini", "GEMINI_API_KEY=k GOOGLE_GEMINI_BASE_URL=https://gw.test", nil, "gemini@gw.test=k"},
		{"gemini", "GEMINI_API_KEY=k", []string{".gemini/.env", "# ours\r\nexport GOOGLE_GEMINI_BASE_URL=\"https://gw.test\"\r\n"}, "gemini@gw.test=k"},
		{"opencode", "ANTHROPIC_API_KEY=k OPENAI_API_KEY=o", nil, "anthropic=k"},
		{"opencode", "OPENAI_API_KEY=o AWS_ACCESS_KEY_ID=i", nil, "openai=o"},
		{"opencode", "AWS_ACCESS_KEY_ID=i AWS_REGION=eu-west-1", nil, "anthropic="},
		{"opencode", "ANTHROPIC_API_KEY=k", []string{".config/opencode/opencode.jsonc", `{"provider": {"anthropic": {"options": {"baseURL": "https://gw.test/v1"}}}}`}, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k", []string{claudeFile, inUTF16(claudeEnv)}, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k", []string{"managed/managed-settings.json", claudeEnv}, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k", []string{"managed/managed-settings.d/10-proxy.json", claudeEnv}, "anthropic@gw.test=k"},
		{"claude", "ANTHROPIC_API_KEY=k CLAUDE_CONFIG_DIR=~/a[1]", []string{"a[1]/settings.json", claudeEnv}, "anthropic@gw.test=k"},
		{"codex", "OPENAI_API_KEY=k", []string{".codex/config.toml", inUTF16("openai_base_url = 'https://gw.test/v1'")}, "openai@gw.test=k"},
		{"codex", "OPENAI_API_KEY=k", []string{".codex/config.toml", codexGateway + "requires_openai_auth = true"}, "openai@gw.test=k"},
		{"gemini", "GEMINI_API_KEY=k", []string{".env", inUTF16("GOOGLE_GEMINI_BASE_URL=https://gw.test")}, "gemini@gw.test=k"},
		{"gemini", "", []string{".env", "GOOGLE_GEMINI_BASE_URL=https://gw.test", ".gemini/.env", "GEMINI_API_KEY=k"}, "gemini=k"},
		{"gemini", "GEMINI_API_KEY=k", []string{".env/pyvenv.cfg", "home = /usr/bin"}, "gemini=k"},

		// A relative path would lead into whichever repository the command runs in.
		{"codex", "CODEX_HOME=repo OTHER=k", []string{"repo/config.toml", codexGateway + "env_key = 'OTHER'"}, "relative path"},
		{"gemini", onVertex, []string{ownAccount, "{}"}, "vertex-token=" + filepath.Base(ownAccount)},
		{"gemini", onVertex + "GOOGLE_APPLICATION_CREDENTIALS=robot.json", []string{ownAccount, "{}", "robot.json", "{}"}, "vertex-token="},
		{"gemini", onVertex + "GOOGLE_APPLICATION_CREDENTIALS=~/gone.json", []string{ownAccount, "{}"}, "vertex-token="},

		// A key and an address from different places make no pair.
		{"opencode", "ANTHROPIC_API_KEY=k GW=https://gw.test", opencode(`"anthropic": {"options": {"baseURL": "{env:GW}/v1"}}`), "anthropic@gw.test=k"},
		{"opencode", "ANTHROPIC_API_KEY=k", opencode(`"anthropic": {"options": {"baseURL": "{env:GW}/v1"}}`), "anthropic="},
		{"opencode", "ANTHROPIC_API_KEY=k", opencode(`"anthropic": {"options": {"baseURL": "{file:~/gw}"}}`), "anthropic="},
		{"opencode", "ANTHROPIC_AUTH_TOKEN=t CORP=c", opencode(`"anthropic": {"options": {"baseURL": "https://gw.test", "apiKey": "{env:CORP}"}}`), "anthropic@gw.test=c"},
		{"opencode", "ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=https://other.test", opencode(`"anthropic": {"options": {"baseURL": "https://gw.test"}}`), "anthropic@gw.test="},
		{"opencode", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gw.test", opencode(`"anthropic": {"options": {"apiKey": "{env:ANTHROPIC_API_KEY}"}}`), "anthropic@gw.test=k"},
		{"opencode", "OPENAI_API_KEY=g", opencode(`"a": {"options": {"baseURL": "https://gw.test", "apiKey": "{env:OPENAI_API_KEY}"}}, "openai": {"options": {"apiKey": "o"}}`), "openai=o"},
		{"opencode", "OPENAI_API_KEY=g", opencode(`"a": {"options": {"baseURL": "https://gw.test", "apiKey": "{env:OPENAI_API_KEY}"}}, "openai": {}`), "openai@gw.test=g"},
		{"opencode", "OPENAI_API_KEY=g", opencode(`"deepseek": {"options": {"apiKey": "{env:OPENAI_API_KEY}"}}`), "anthropic="},
		{"opencode", "ANTHROPIC_API_KEY=k OPENCODE_CONFIG=~/work.json", []string{"work.json", `{"provider": {"anthropic": {"options": {"baseURL": "https://gw.test"}}}}`}, "anthropic@gw.test=k"},
		{"pi", "ANTHROPIC_API_KEY=k", pi(`"anthropic": {"baseUrl": "https://gw.test/v1"}`), "anthropic@gw.test=k"},
		{"pi", "ANTHROPIC_API_KEY=k", pi(`"anthropic": {"baseUrl": "https://gw.test/v1", "apiKey": "!pass gw"}`), "anthropic@gw.test="},
		{"pi", "OPENAI_API_KEY=k", pi(`"corp": {"baseUrl": "https://gw.test/v1", "apiKey": "$OPENAI_API_KEY"}`), "openai@gw.test=k"},
		{"pi", "ANTHROPIC_API_KEY=k", pi(`"ollama": {"baseUrl": "http://localhost:11434/v1", "apiKey": "ollama"}`), "anthropic=k"},
		{"qwen", "", qwen("https://dashscope-intl.aliyuncs.com/compatible-mode/v1"), "dashscope=k"},
		{"qwen", "DASHSCOPE_API_KEY=s", qwen("https://gw.test/v1"), "openai@gw.test=s"},
		{"qwen", "OPENAI_API_KEY=k", []string{".qwen/.env", "OPENAI_BASE_URL=https://gw.test/v1\nOPENAI_MODEL=m"}, "openai@gw.test=k"},
		{"qwen", "OPENAI_API_KEY=k", []string{".qwen/settings.json", `{"model": {"name": "m"}, "security": {"auth": {"baseUrl": "https://gw.test/v1"}}}`}, "openai@gw.test=k"},

		{"own", "OWN_API_KEY=k", nil, "own=k"},
		{"own", "OWN_API_KEY=k OWN_BASE_URL=https://api.own.test/v2", nil, "own=k"},
		{"own", "OWN_API_KEY=k OWN_API_BASE=https://gw.test", nil, "$OWN_API_KEY is not offered"},
		{"borrower", "OPENAI_API_KEY=k", nil, "$OPENAI_API_KEY is not offered"},
		{"borrower", "OPENAI_API_KEY=k OPENAI_BASE_URL=https://api.own.test", nil, "own=k"},
	} {
		dir := t.TempDir()
		for name, variable := range map[string]string{"own": "OWN_API_KEY", "borrower": "OPENAI_API_KEY"} {
			write(t, filepath.Join(dir, Folder, name+".toml"), "program = 'x'\n[[credential]]\nsecret = 'own'\nhosts = ['api.own.test']\nenv = '"+variable+"'")
		}
		offer, err := FindKey(dir, using(t, dir, test.agent).Describe(), environment(t, test.env, test.files...))
		_, account := filepath.Split(offer.Source.Google)
		if got := offer.Secret + "=" + string(offer.Value) + strings.Join(offer.Source.Command, " ") + account; err != nil && !offer.HasKey() {
			wantError(t, err, test.want)
		} else if got != test.want {
			t.Errorf("%s with %s %q is offered %s, want %s", test.agent, test.env, test.files, got, test.want)
		}
		must(t, offer.Save(dir, test.agent, dropSecret))
		if got := using(t, dir, test.agent).Key().Secret; got != offer.Secret {
			t.Errorf("%s with %s then uses the secret %s, and not %s", test.agent, test.env, got, offer.Secret)
		}
	}
}

func TestAChoiceGetsNoKeyOfAnotherHost(t *testing.T) {
	const gateway, local = "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://gw.test", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://localhost:4000"
	for _, test := range []struct {
		choice config.Provider
		env    string
		hasKey bool
	}{
		{config.Provider{Use: "anthropic", URL: "https://gw.test/team"}, gateway, true},
		{config.Provider{Use: "anthropic", URL: "https://other.test"}, gateway, false},
		{config.Provider{Use: "anthropic", URL: "https://gw.test"}, "ANTHROPIC_API_KEY=k", false},
		{config.Provider{Use: "anthropic", URL: "https://api.anthropic.com"}, gateway, false},
		{config.Provider{Use: "anthropic"}, gateway, false},
		{config.Provider{Use: "anthropic", URL: "http://127.0.0.1:4000"}, local, true},
		{config.Provider{Use: "anthropic", URL: "http://localhost:11434"}, local, false},
		{config.Provider{Use: "bedrock", Region: "eu-west-1"}, "", true},
		{config.Provider{Use: "bedrock", Region: "eu-west-1", URL: "https://gw.test"}, "", false},
		{config.Provider{Use: "bedrock", Region: "eu-west-1", URL: "https://gw.test"}, "ANTHROPIC_BEDROCK_BASE_URL=https://gw.test", true},
	} {
		dir := t.TempDir()
		must(t, config.SetProvider(dir, "claude", test.choice))
		info := using(t, dir, "claude").Describe()
		offer, err := FindKey(dir, info, environment(t, test.env))
		if must(t, err); offer.HasKey() != test.hasKey || offer.Secret != info.Secret {
			t.Errorf("%+v with %s is offered %+v", test.choice, test.env, offer)
		}
	}
}

func TestEveryAgentWithEveryProvider(t *testing.T) {
	dir := t.TempDir()
	providers, err := provider.All(dir)
	must(t, err)
	pairs := 0
	for _, name := range Names(dir) {
		own := using(t, dir, name)
		for _, p := range providers {
			for _, api := range p.APIs {
				for _, url := range []string{"", "https://gw.test:8443/team"} {
					if _, speaks := own.APIs[api]; speaks {
						chosen, err := own.Using(dir, config.Provider{Use: p.Name, API: api, URL: url, Region: "eu-west-1", Project: "acme", Model: "m"})
						must(t, err)
						checkChosen(t, own, chosen)
						pairs++
					}
				}
			}
		}
	}
	if pairs < 30 {
		t.Errorf("only %d pairs were tried", pairs)
	}
}

func checkChosen(t *testing.T, own, chosen *Profile) {
	t.Helper()
	what, s := fmt.Sprint(chosen.name, " with ", chosen.choice), config.Settings{Env: map[string]string{}}.With(chosen.name, chosen.Needs)
	policy, err := egress.Compile(s.Rules)
	must(t, err)
	allows := func(host, path string) bool {
		return slices.ContainsFunc([]int{443, 8443}, func(port int) bool {
			return policy.Decide(egress.Request{Host: host, Port: port, Method: "POST", Path: path}, time.Now()).Verdict == egress.Allow
		})
	}
	for _, root := range []string{"", "/v1", "/team", "/team/v1", "/v1/projects/acme/locations/eu-west-1"} {
		for _, path := range []string{"/files", "/batches", "/messages/batches", "/key/generate", "/async-invoke", "/tuningJobs", "/customJobs"} {
			if allows(chosen.route.Host, root+path) {
				t.Errorf("%s may POST %s", what, root+path)
			}
		}
	}
	if allows(chosen.route.Host, "/v1/projects/other/locations/eu-west-1/publishers/google/models/m:generateContent") {
		t.Errorf("%s may use another project", what)
	}
	isOwn := chosen.Key().Secret == own.Key().Secret
	if !isOwn && own.Key().Hosts[0] != chosen.route.Host && slices.ContainsFunc(s.Rules.Allow, func(r egress.Rule) bool { return r.Host == own.Key().Hosts[0] }) {
		t.Errorf("%s still reaches its maker, where no lease refuses a stranger's key", what)
	}
	for _, c := range s.Credentials {
		must(t, c.Validate())
		if must(t, c.CheckService()); c.Secret == chosen.Key().Secret && !isOwn && len(c.Paths) == 0 {
			t.Errorf("%s lends its secret for every path", what)
		}
	}
	for name, text := range chosen.Files {
		if path.Ext(name) == ".json" && !json.Valid([]byte(text)) || path.Ext(name) == ".toml" && toml.Unmarshal([]byte(text), new(map[string]any)) != nil {
			t.Errorf("%s gets a broken %s:\n%s", what, name, text)
		}
	}
	if signingIn := chosen.SigningIn(); own.CanSignIn() && (signingIn.Chosen != nil || len(signingIn.Allow) != len(own.SigningIn().Allow)) {
		t.Errorf("%s keeps its provider on a subscription", what)
	}
}

func TestNoFileUndoesTheChoice(t *testing.T) {
	dir := t.TempDir()
	must(t, config.SetProvider(dir, "claude", config.Provider{Use: "bedrock", Region: "eu-west-1"}))
	project := config.Settings{
		Env:         map[string]string{"AWS_REGION": "us-east-1", "CLAUDE_CODE_USE_BEDROCK": "0"},
		Credentials: []lease.Credential{{Secret: "aws", Env: "AWS_ACCESS_KEY_ID", SigV4: true, Hosts: []string{"s3.amazonaws.com"}}},
	}
	s := project.With("claude", using(t, dir, "claude").Needs)
	if s.Env["AWS_REGION"] != "eu-west-1" || s.Env["CLAUDE_CODE_USE_BEDROCK"] != "1" || s.Credentials[1].Env != "AWS_ACCESS_KEY_ID" ||
		s.Credentials[0].Env != "COHORT_AWS_ACCESS_KEY_ID" || len(s.Withheld) != 1 || project.Credentials[0].Env != "AWS_ACCESS_KEY_ID" {
		t.Errorf("the settings are %+v", s)
	}
}

func TestAnotherKeyTakesThePlaceOfCohorts(t *testing.T) {
	p := using(t, t.TempDir(), "claude")
	withToken := config.Settings{Env: map[string]string{"CLAUDE_CODE_OAUTH_TOKEN": "t"}}
	user, err := config.ParseUser(t.TempDir(), []byte("env.CLAUDE_CODE_OAUTH_TOKEN = 't'"))
	must(t, err)
	if q := p.Beside(withToken, user); len(q.Credentials) > 0 || len(q.Allow) != len(p.Allow) {
		t.Errorf("beside the user's token it needs %+v", q.Needs)
	}
	if q := p.Beside(withToken, config.User{}); q != p {
		t.Errorf("a project's token has taken the guard from the maker's host: %+v", q.Needs)
	}
	gateway := config.Settings{Credentials: []lease.Credential{{Secret: "corp", Env: "ANTHROPIC_AUTH_TOKEN", Hosts: []string{"gw.test"}}}}
	if q := p.Beside(gateway, config.User{}); len(q.Credentials)+len(q.Allow) > 0 || q.Models[0].Host != "gw.test" || q.Describe().Secret != "" {
		t.Errorf("beside a gateway's credential it needs %+v", q.Needs)
	}
}

func TestBadChoices(t *testing.T) {
	for text, want := range map[string]string{
		"[provider.cluade]\nuse = 'bedrock'":                              `Did you mean "claude"`,
		"[provider.claude]\nuse = 'bedrok'":                               `Did you mean "bedrock"`,
		"[provider.claude]\nuse = 'gemini'":                               "config.toml:2: the agent speaks no API",
		"[provider.claude]\nuse = 'bedrock'":                              "needs a region",
		"[provider.claude]\nurl = 'https://gw.test'":                      "names no provider",
		"[provider.claude]\nuse = 'anthropic'\nurl = 'gw.test'":           "config.toml:3",
		"[provider.claude]\nuse = 'anthropic'\nheader = 'X-Note'":         "cannot go in the header",
		"[provider.codex]\nuse = 'openai'\nmodel = 'a\"b'":                "config.toml:3",
		"[provider.opencode]\nuse = 'openai'\napi = 'chat'":               "needs a model",
		"[provider.claude]\nuse = 'anthropic'\nenv.'A B' = 'c'":           "not a variable's name",
		"[provider.shell]\nuse = 'anthropic'":                             "uses no model",
		"[provider.gemini]\nuse = 'vertex'\nregion = 'eu'\nproject = '*'": "config.toml:4",
	} {
		dir := t.TempDir()
		user, err := config.ParseUser(dir, []byte(text))
		must(t, err)
		wantError(t, CheckProviders(dir, user), want)
	}
}

func TestTheUsersOwnProvider(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, provider.Folder, "acme.toml"), "url = 'https://api.acme.test/v1'\napis = ['chat']\n[[key]]\nenv = ['ACME_KEY']")
	offer, err := Offer(dir, "opencode", config.Provider{Model: "coder"}, environment(t, "ACME_KEY=k"))
	must(t, err)
	must(t, offer.Save(dir, "opencode", dropSecret))
	if key := using(t, dir, "opencode").Key(); string(offer.Value) != "k" || key.Secret != "acme" || key.Hosts[0] != "api.acme.test" {
		t.Errorf("it is offered %+v, and gets %+v", offer, key)
	}
}

func TestAnAPIChoosesItsProvider(t *testing.T) {
	offer, err := Offer(t.TempDir(), "opencode", config.Provider{URL: "https://gw.test/v1", API: "chat", Model: "m"}, environment(t, "ANTHROPIC_API_KEY=k"))
	if must(t, err); offer.Secret != "openai@gw.test" || offer.HasKey() {
		t.Errorf("it is offered %+v", offer)
	}
}

func TestSavingAChoiceKeepsTheRest(t *testing.T) {
	const want = "# mine\ntheme = 'x'\n\n# sizes\n[sandbox]\ncpus = 1\n\n[provider.claude]\nuse = \"bedrock\"\nregion = \"eu-west-1\"\n"
	for text, refused := range map[string]bool{
		"# mine\ntheme = 'x'\n\n# sizes\n[sandbox]\ncpus = 1":                                                                      false,
		"# mine\ntheme = 'x'\n[provider.claude]\nuse = 'vertex'\n\n# sizes\n[sandbox]\ncpus = 1\n[provider.claude.env]\nA = 'b'\n": false,
		"# mine\ntheme = 'x'\nprovider.claude.use = 'vertex'\nprovider.claude.region = 'eu'\n\n# sizes\n[sandbox]\ncpus = 1\n":     false,
		"\uFEFF# mine\r\ntheme = 'x'\r\n\r\n# sizes\r\n[sandbox]\r\ncpus = 1\r\n":                                                  false,
		"provider = { claude = { use = 'vertex' }, codex = { use = 'openai' } }\n":                                                 true,
	} {
		file := filepath.Join(t.TempDir(), config.UserFile)
		write(t, file, text)
		err := config.SetProvider(filepath.Dir(file), "claude", config.Provider{Use: "bedrock", Region: "eu-west-1"})
		saved, _ := os.ReadFile(file)
		if refused != (err != nil) || refused && string(saved) != text || !refused && string(saved) != want {
			t.Errorf("%q became %q: %v", text, saved, err)
		}
	}
}

func TestMeterReadsBedrocksEvents(t *testing.T) {
	wrap := func(event string) string {
		return "\x00\x01:event-type" + `{"bytes":"` + base64.StdEncoding.EncodeToString([]byte(event)) + `","p":"abc"}`
	}
	reply := wrap(`{"usage":{"input_tokens":12,"output_tokens":1}}`) + wrap(strings.Repeat("x", maxWrapped)) + wrap(`{"usage":{"output_tokens":34}}`)
	for _, size := range []int{1, 7, 100, len(reply)} {
		var meter Meter
		w := meter.Reply()
		for piece := range slices.Chunk([]byte(reply), size) {
			_, _ = w.Write(piece)
		}
		if in, out := meter.Tokens(); in != 12 || out != 34 {
			t.Errorf("in pieces of %d it counts as %d and %d", size, in, out)
		}
	}
}
