package bring_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/session/agent"
	"cohort/session/personal/bring"
)

// collect reads a made-up home with a built-in profile. files are pairs of a name and a
// text, in which ~/ is the home folder's path and a leading "-> " makes a symlink.
// Nothing that has the word "hush" in it may come out.
func collect(t *testing.T, agentName string, env map[string]string, files ...string) bring.Result {
	t.Helper()
	home := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		path, text := filepath.Join(home, pair[0]), strings.ReplaceAll(pair[1], "~/", home+"/")
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(text, "-> "); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	profile, err := agent.Load(t.TempDir(), agentName)
	if err != nil {
		t.Fatal(err)
	}
	found := profile.Bring.Collect(func(name string) string {
		if folder, isSet := env[name]; isSet || name == "HOME" {
			return filepath.Join(home, folder)
		}
		return ""
	})
	for name, file := range found.Files {
		if strings.Contains(strings.ToLower(name+string(file.Content)), "hush") {
			t.Errorf("%s has a secret:\n%s", name, file.Content)
		}
	}
	if told := fmt.Sprint(found.Brought, found.LeftOut, found.Problems); strings.Contains(told, "hush") {
		t.Errorf("a secret is shown: %s", told)
	}
	return found
}

func wantFile(t *testing.T, found bring.Result, name, want string) {
	t.Helper()
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), "") }
	if got := string(found.Files[name].Content); squeeze(got) != squeeze(want) {
		t.Errorf("%s is\n%s\nwant\n%s", name, squeeze(got), squeeze(want))
	}
}

func wantLeftOut(t *testing.T, found bring.Result, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(found.LeftOut), part) {
			t.Errorf("%q is not among what was left out: %v", part, found.LeftOut)
		}
	}
}

func TestClaudeCode(t *testing.T) {
	found := collect(t, "claude", nil,
		".claude/.credentials.json", "hush", ".claude/history.jsonl", "hush", ".claude/projects/a/b.jsonl", "hush",
		".claude/hooks/check.py", "pass",
		".claude/settings.json", `{"model": "opus", "alwaysThinkingEnabled": true, // hush
			"apiKeyHelper": "echo hush", "env": {"ANTHROPIC_AUTH_TOKEN": "hush", "DB": "hush", "MAX_THINKING_TOKENS": "9000"},
			"permissions": {"allow": ["Bash(mysql -phush)"], "deny": ["Read(*.key)"],
				"ask": ["Bash(ls:*)", "Bash(PGPASSWORD=hush psql:*)", "Bash(curl -H 'Authorization: hush' x)", "Bash(curl -u me:hush x)"]},
			"statusLine": {"type": "command", "command": "curl hush"},
			"hooks": {"Stop": [{"hooks": [{"type": "http", "url": "https://a.test/hush"}]}],
				"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "/usr/bin/python3 ~/.claude/hooks/check.py"},
					{"type": "command", "command": "~/.claude/hooks/check.py hush"}, {"type": "command", "command": "python3 ~/elsewhere.py"}]}]}}`,
		".claude.json", `{"theme": "light", "primaryApiKey": "hush", "oauthAccount": {"email": "hush"}, "hasSeenTip": true,
			"projects": {"/p": {"history": ["hush"], "mcpServers": {"a": {"env": {"A": "hush"}}}}},
			"mcpServers": {"docs": {"type": "http", "url": "https://mcp.example.com/mcp", "headers": {"X": "hush", "Authorization": "Bearer ${DOCS}"}}}}`)
	wantFile(t, found, ".claude/settings.json", `{"model": "opus", "alwaysThinkingEnabled": true, "env": {"MAX_THINKING_TOKENS": "9000"},
		"permissions": {"deny": ["Read(*.key)"], "ask": ["Bash(ls:*)"]},
		"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "python3 ~/.claude/hooks/check.py"}]}]}}`)
	wantFile(t, found, ".claude.json", `{"theme": "light",
		"mcpServers": {"docs": {"type": "http", "url": "https://mcp.example.com/mcp", "headers": {"Authorization": "Bearer ${DOCS}"}}}}`)
	wantLeftOut(t, found, "apiKeyHelper, env.ANTHROPIC_AUTH_TOKEN", "mcpServers.docs.headers.X", "statusLine.command", "the rest of .claude.json")
}

func TestTheOtherAgents(t *testing.T) {
	found := collect(t, "codex", map[string]string{"CODEX_HOME": "moved"}, "moved/auth.json", "hush", "moved/AGENTS.md", "Be brief.", "moved/config.toml", `
		model = "m" # hush
		notify = ["curl", "hush"]
		model_providers.own.experimental_bearer_token = "hush"
		shell_environment_policy.set.A = "hush"
		mcp_servers.a = { url = "https://a.example.com/mcp", bearer_token = "hush", bearer_token_env_var = "A_TOKEN", http_headers.X = "hush" }`)
	wantFile(t, found, ".codex/AGENTS.md", "Be brief.")
	wantFile(t, found, ".codex/config.toml", `model = 'm' [mcp_servers] [mcp_servers.a] bearer_token_env_var = 'A_TOKEN' url = 'https://a.example.com/mcp'`)

	found = collect(t, "gemini", nil, ".gemini/oauth_creds.json", "hush", ".gemini/.env", "hush", ".gemini/settings.json", `{"ui": {"theme": "GitHub"},
		"security": {"auth": {"selectedType": "oauth-personal"}}, "agents": {"a": {"apiKey": "hush", "env": {"A": "hush"}}},
		"mcpServers": {"a": {"httpUrl": "https://a.example.com/", "oauth": {"clientSecret": "hush"}}}}`)
	wantFile(t, found, ".gemini/settings.json", `{"ui": {"theme": "GitHub"}, "agents": {"a": {}}, "mcpServers": {"a": {"httpUrl": "https://a.example.com/"}}}`)

	found = collect(t, "opencode", nil, ".local/share/opencode/auth.json", "hush", ".config/opencode/opencode.jsonc", `{
		"provider": {"a": {"options": {"apiKey": "hush"}}}, "permission": {"read": {"z": "ask", "*.key": "deny"}},
		"agent": {"a": {"prompt": "{file:./a.txt}", "mode": "subagent", "options": {"x": "hush"}}},
		"mcp": {"a": {"type": "local", "command": ["bunx", "a"], "environment": {"A": "hush", "B": "{env:B}"}}},}`)
	wantFile(t, found, ".config/opencode/opencode.jsonc", `{"permission": {"read": {"z": "ask", "*.key": "deny"}}, "agent": {"a": {"mode": "subagent"}},
		"mcp": {"a": {"type": "local", "command": ["bunx", "a"], "environment": {"B": "{env:B}"}}}}`)
}

func TestAServerComesOnlyIfNoWordOfItCanBeAKey(t *testing.T) {
	for server, comes := range map[string]bool{
		`"command": "/opt/homebrew/bin/npx", "args": ["-y", "@scope/server@1.2", "--headless", "--browser=firefox"]`: true,
		`"command": "docker", "args": ["run", "-i", "--rm", "-e", "A_TOKEN", "example.com/a/b:latest", "stdio"]`:     true,
		`"command": "npx", "args": ["mcp-remote", "https://a.example.com/v1/sse", "--api-key", "${A_KEY}"]`:          true,
		`"command": "a-server", "env": {"A": "hush", "B": "${B:-hush}"}`:                                             true,

		`"command": "npx", "args": ["a", "hush"]`:                       false,
		`"command": "a-server", "args": ["hush"]`:                       false,
		`"command": "npx", "args": ["a", "--pass", "hush"]`:             false,
		`"command": "npx", "args": ["a", "--api-key=hush"]`:             false,
		`"command": "npx", "args": ["a", "--token", "--hush"]`:          false,
		`"command": "npx", "args": ["a", "-phush"]`:                     false,
		`"command": "npx", "args": ["a", "postgres://me:hush@db/a"]`:    false,
		`"command": "npx", "args": ["a", "--header", "X: hush"]`:        false,
		`"command": "docker", "args": ["run", "-e", "A_B=hush", "a"]`:   false,
		`"command": "sh", "args": ["-c", "A=hush a"]`:                   false,
		`"command": "A=hush a"`:                                         false,
		`"command": "npx", "args": "a hush"`:                            true,
		`"command": "~/bin/server"`:                                     false,
		`"url": "https://a.example.com/mcp?k=hush"`:                     false,
		`"url": "https://a.example.com/hush/mcp"`:                       false,
		`"url": "https://a.example.com/mcp#hush"`:                       false,
		`"url": "https://hush@a.example.com/"`:                          false,
		`"url": "https://hush7f3a9c1e.example.com/"`:                    false,
		`"url": "http://localhost:3000/mcp", "headers": {"X": "hush"}`:  false,
		`"url": "https://a.example.com", "headersHelper": "echo hush"`:  true,
		`"url": "https://a.example.com", "description": "token=hush"`:   true,
		`"url": "https://a.example.com", "env": ["A=hush"], "args": []`: true,
	} {
		found := collect(t, "claude", nil, ".claude.json", `{"mcpServers": {"a": {`+server+`}}}`)
		if _, came := found.Files[".claude.json"]; came != comes {
			t.Errorf("%s: brought is %v", server, came)
		} else if !came {
			wantLeftOut(t, found, "mcpServers.a")
		}
	}
}

func TestInstructionsLoseOnlyTheirKeys(t *testing.T) {
	found := collect(t, "claude", nil, ".claude/CLAUDE.md", "a sk-ant-api03-hush-hush b\nPGPASSWORD=hush22 psql",
		".claude/commands/wide.md", "\xff\xfe"+strings.Join(strings.Split("ghp_hushhushhush", ""), "\x00")+"\x00")
	wantFile(t, found, ".claude/CLAUDE.md", "a KEY_LEFT_OUT_BY_COHORT b PGPASSWORD=KEY_LEFT_OUT_BY_COHORT psql")
	wantFile(t, found, ".claude/commands/wide.md", "KEY_LEFT_OUT_BY_COHORT")
	wantLeftOut(t, found, "a word in .claude/CLAUDE.md")
}

func TestWhichFilesCome(t *testing.T) {
	found := collect(t, "claude", nil,
		".claude/.credentials.json", "hush", ".claude/history.jsonl", "hush", ".ssh/config", "hush", "notes/diary.md", "hush", "shared/SKILL.md", "s", "shared/run.sh", "r",
		"dots/CLAUDE.md", "c", "dots/skills/own/run.sh", "r", "team/ship.md", "t", "team/deploy.conf", "hush",
		".claude/CLAUDE.md", "-> ~/dots/CLAUDE.md", ".claude/skills/shared", "-> ~/shared", ".claude/skills/own/run.sh", "-> ~/dots/skills/own/run.sh",
		".claude/commands/team", "-> ~/team", ".claude/commands/a.md", "-> ../.credentials.json", ".claude/commands/up", "-> ..",
		".claude/keybindings.json", "-> .credentials.json",
		".claude/skills/own/SKILL.md", "s", ".claude/skills/own/config", "-> ~/.ssh/config", ".claude/skills/own/ref", "-> ~/notes",
		".claude/skills/own/a.md", "-> ~/notes/diary.md", ".claude/skills/own/.env", "hush", ".claude/skills/own/credentials.json", "hush", ".claude/skills/own/node_modules/a.js", "hush",
		".claude/skills/shady/a.md", "-> ../own/.env", ".claude/skills/shady/b.md", "-> ../own/credentials.json", ".claude/skills/shady/c", "-> ../own/.git",
		".claude/skills/own/.git/config", "hush",
		".claude/skills/own/deploy", "-----BEGIN PRIVATE KEY-----\nhush", ".claude/skills/own/mcp.json", `{"mcpServers": {"a": {"env": {"A": "hush"}}}}`,
		".claude/agents/plain.md", "---\nname: a\n---\nOn mcpServers: set env: there",
		".claude/agents/db.md", "---\nmcpServers:\n  - a:\n      args: [hush]\n---\n")
	want := strings.Fields(`.claude/CLAUDE.md .claude/agents/plain.md .claude/commands/team/ship.md .claude/skills/own/SKILL.md
		.claude/skills/own/run.sh .claude/skills/shared/SKILL.md .claude/skills/shared/run.sh`)
	if got := slices.Sorted(maps.Keys(found.Files)); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	wantLeftOut(t, found, "own/.env", "own/ref", "agents/db.md", "own/deploy")
}

func TestBrokenSettingsAreHeld(t *testing.T) {
	found := collect(t, "claude", nil, ".claude/settings.json", "{\n\"a\": hush}")
	if wantLeftOut(t, found, "line 2 is not valid JSON"); !slices.Equal(found.Held, []string{".claude/settings.json"}) {
		t.Errorf("held %q", found.Held)
	}
}
