package agent

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/session/config"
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
		{"gemini", "GEMINI_API_KEY=k", []string{".gemini/.env", "# ours\rexport GOOGLE_GEMINI_BASE_URL=\"https://gw.test\"\r\n"}, "gemini@gw.test=k"},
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
		{"qwen", "DASHSCOPE_API_KEY=s GEMINI_API_KEY=g", qwen("https://gw.test/v1"), "openai@gw.test=s"},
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

func TestALaterTokenBringsItsHeader(t *testing.T) {
	dir := t.TempDir()
	must(t, config.SetProvider(dir, "claude", config.Provider{Use: "anthropic", URL: "https://gw.test"}))
	offer, err := FindKey(dir, using(t, dir, "claude").Describe(), environment(t, "ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=https://gw.test"))
	if must(t, err); offer.Choice.Header != "Authorization" {
		t.Errorf("it is offered %+v", offer)
	}
}
