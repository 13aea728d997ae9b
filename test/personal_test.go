package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/mock"
	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

const inContainers = "[sandbox]\nbackend = 'container'\n"

// waitPrints waits until a script in a sandbox prints a text.
func waitPrints(u *rig.User, sandbox, script, want string) {
	u.T.Helper()
	rig.Eventually(u.T, func() error {
		if got := u.Try("exec", sandbox, "--", "sh", "-c", script); strings.TrimSpace(got.Stdout) != want {
			return fmt.Errorf("%s gives %+v, want %q", script, got, want)
		}
		return nil
	})
}

// inNewShell types a line into a new pane, and waits for a text.
func inNewShell(u *rig.User, sandbox, line, want string) {
	u.T.Helper()
	pane := u.Run("pane", "new", sandbox)
	u.WaitPane(pane, "@"+sandbox)
	u.Run("pane", "send", pane, line, "Enter")
	u.WaitPane(pane, want)
}

func TestASandboxIsLikeTheUsersMachine(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, "SHELL=/usr/local/bin/zsh", "TZ=Asia/Tokyo", "LANG=en_US.UTF-8", "LC_TIME=de_DE.UTF-8", "LC_PAPER=xx_XX.UTF-8")
	dotfiles := filepath.Join(u.Home, "dotfiles")
	u.Write(filepath.Join(u.Home, "config.toml"), inContainers)
	project := u.Project("app", "cohort.toml", `setup = ["echo 'PATH=$PATH:/toolchain' >>~/.profile; echo '# from setup' >>~/.bashrc"]`)
	u.Run("up", project, "--yes")
	u.Steps(
		rig.Step{Name: "tools", Run: func(t *testing.T) {
			rig.Equal(t, "the program's output", u.Sh("app", `cd /tmp; echo 'int main() { __builtin_puts("[42]"); }' >a.cc; make -s a
				type gcc unzip wget gh git-lfs rsync >/dev/null; fd -e cc -x rg -q puts; ./a | jq '.[0]'`), "42")
			rig.Equal(t, "an alias", u.Sh("app", `echo "alias hi='echo hello'" >~/.bash_aliases; bash -ic hi 2>/dev/null`), "hello")
		}},
		rig.Step{Name: "time zone and locale", Run: func(t *testing.T) {
			rig.Equal(t, "the date", u.Sh("app", `exec 2>&1; date -d @0 '+%A %z'; locale >/dev/null; perl -e 1; echo $LANG`), "Donnerstag +0900\nen_US.UTF-8")
		}},
		rig.Step{Name: "the login shell, and then the configured one", Run: func(t *testing.T) {
			inNewShell(u, "app", `echo ${ZSH_NAME}+$path[-1]+$path[(r)*.local*]`, "zsh+/toolchain+/home/dev/.local/bin")
			u.Write(filepath.Join(u.Home, "config.toml"), "shell = 'fish'\n"+inContainers)
			waitPrints(u, "app", "echo $SHELL", "/usr/bin/fish")
			inNewShell(u, "app", `echo (basename (status fish-path))+$PATH[-1]`, "fish+/toolchain")
			rig.Contains(t, u.Try("up", "--yes", u.Project("pushy", "cohort.toml", "shell = 'zsh'")).Stderr, "each person's choice")
		}},
		rig.Step{Name: "dotfiles follow", Run: func(t *testing.T) {
			u.Run("stop", "app") // The first dotfile is merged at a boot too.
			u.Write(filepath.Join(dotfiles, ".bashrc"), "# mine\n")
			u.Run("resume", "app")
			waitPrints(u, "app", "cat ~/.bashrc", "# mine\n# from setup")

			real := filepath.Join(u.Dir, "dots", "tool")
			u.Write(filepath.Join(real, "rc"), "one\n")
			rig.Must(t, os.Symlink(real, filepath.Join(dotfiles, ".tool")))
			rig.Must(t, os.Symlink(filepath.Join(real, "rc"), filepath.Join(dotfiles, ".rc")))
			waitPrints(u, "app", "cat ~/.rc ~/.tool/rc", "one\none")
			u.Sh("app", "echo agent >>~/.rc")
			u.Write(filepath.Join(real, "rc"), "two\n")
			u.Write(filepath.Join(real, "new", "file"), "three\n")
			waitPrints(u, "app", "cat ~/.rc ~/.tool/new/file", "two\nagent\nthree")

			u.Run("stop", "app")
			rig.Must(t, os.RemoveAll(dotfiles))
			u.Run("resume", "app")
			waitPrints(u, "app", "cat ~/.rc; ls -d ~/.tool; grep -c -e 'from setup' -e HISTSIZE ~/.bashrc", "agent\n2")
			u.Write(filepath.Join(dotfiles, ".new"), "four\n")
			waitPrints(u, "app", "cat ~/.new", "four")
		}},
	)
}

func TestAnImageWithNoZonesLocalesOrZsh(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.OwnCache()
	u.Env = append(u.Env, "SHELL=/bin/zsh", "TZ=Asia/Tokyo", "LANG=de_DE.UTF-8")
	it.Save(t, filepath.Join(u.Dir, "small.tar"), it.Image(t, v1.Config{}, it.Tar(t, it.Busybox(t)...)))
	u.Write(filepath.Join(u.Home, "dotfiles", ".rc"), "one\n")
	project := u.Project("small", "cohort.toml", inContainers+"image = '../small.tar'\n")
	rig.Contains(t, u.Try("up", project, "--yes").Stderr, "small opens its own shell, as its image has no zsh")
	waitPrints(u, "small", "echo $(date +%z) $TZ $LANG $SHELL", "+0900 Asia/Tokyo C.UTF-8 /bin/sh")
	u.Run("exec", "small", "--", "sh", "-c", "echo agent >>~/.rc")
	u.Write(filepath.Join(u.Home, "dotfiles", ".rc"), "two\n")
	waitPrints(u, "small", "cat ~/.rc", "two\nagent")
	u.Run("stop", "small")
	rig.Equal(t, "the next start", strings.Contains(u.Try("resume", "small").Stderr, "zsh"), false)
}

// An agentsOwnFiles is where one agent keeps what the user has told it, and its sign-in.
type agentsOwnFiles struct{ instructions, skill, signIn, settings, text string }

const (
	ownKey = "own-secret-5e1f77c2"
	// ownServer is an MCP server that the sandbox lacks.
	ownServer = `{"mcpServers": {"own-server": {"command": "own-server", "args": [], "env": {"A": "` + ownKey + `"}}}}`
)

var ownFiles = map[string]agentsOwnFiles{
	"claude": {".claude/CLAUDE.md", ".claude/skills", ".claude/.credentials.json", ".claude/settings.json",
		`{"model": "own-model", "env": {"A": "` + ownKey + `"}, "apiKeyHelper": "echo ` + ownKey + `"}`},
	"codex": {".codex/AGENTS.md", ".agents/skills", ".codex/auth.json", ".codex/config.toml",
		"model = 'own-model'\nsandbox_mode = 'read-only'\n[mcp_servers.a]\ncommand = 'true'\nenabled = false\nenv.A = '" + ownKey + "'\n"},
	"gemini": {".gemini/GEMINI.md", ".gemini/skills", ".gemini/oauth_creds.json", ".gemini/settings.json",
		`{"model": {"name": "own-model"}, /* ` + ownKey + ` */ "security": {"auth": {"selectedType": "oauth-personal"}}}`},
	"opencode": {".config/opencode/AGENTS.md", ".config/opencode/skills", ".local/share/opencode/auth.json", ".config/opencode/opencode.json",
		`{"agent": {"build": {"prompt": "own-model"}}, "provider": {"anthropic": {"options": {"apiKey": "` + ownKey + `"}}},}`},
	"copilot": {".copilot/copilot-instructions.md", ".copilot/skills", ".copilot/config.json", ".copilot/mcp-config.json", ownServer},
	"pi":      {".pi/agent/AGENTS.md", ".pi/agent/skills", ".pi/agent/auth.json", ".pi/agent/mcp.json", ownServer},
	"qwen":    {".qwen/QWEN.md", ".qwen/skills", ".qwen/oauth_creds.json", ".qwen/settings.json", ownServer},
}

func (s agentStory) haveOwn(agent string) {
	own := ownFiles[agent]
	s.Project(".", own.instructions, "Speak like a lighthouse keeper.\n", own.signIn, `{"token": "`+ownKey+`"}`, own.settings, own.text,
		own.skill+"/tides/SKILL.md", "---\nname: tides\ndescription: Reads tide tables\n---\nLook them up.\n")
}

// heardOwn has the agent take a turn, and shows that it knew the user's files and nothing more.
func (s agentStory) heardOwn(agent string) {
	s.Run("agent", "ask", agent, mock.Prompt("touch /workspace/made"))
	s.Sh(agent, "test -e made")
	heard := []string{"lighthouse keeper", "tides"}
	if own := ownFiles[agent]; own.text == ownServer {
		rig.Contains(s.T, s.Sh(agent, "cat ~/"+own.settings), "own-server")
	} else {
		heard = append(heard, "own-model")
	}
	for _, text := range heard {
		if !slices.ContainsFunc(s.model.Requests(), func(r mock.Request) bool { return strings.Contains(r.URL.Path+string(r.Body), text) }) {
			s.T.Errorf("no request has %q", text)
		}
	}
	rig.Equal(s.T, "the files with the key", s.Sh(agent, "grep -rl "+ownKey+" ~ -D skip || :"), "")
}

func TestTheFirstRunBringsTheUsersAgent(t *testing.T) {
	t.Parallel()
	s := newAgentStory(t)
	s.haveOwn("claude")
	s.Write(filepath.Join(s.Home, "config.toml"), inContainers+s.model.Rules())
	s.Project("claude", "notes.txt", "one\n")
	term := s.Terminal(80, 24)
	term.Line("cd claude && cohort")
	term.Wait("Which agent?", "Esc later")
	term.Keys(term.Match(`(\d)  Claude Code`)[1])
	term.Wait("Bring your agent's settings?", ".claude/CLAUDE.md, .claude/skills/ (1)", "env.A, apiKeyHelper", "y bring them")
	s.waitStatus(s.Panes("claude")[0], "idle")
	rig.Equal(t, "what came before the answer", s.Sh("claude", "grep -rl -e lighthouse -e own-model ~ -D skip || :"), "")
	term.Keys("y")
	waitPrints(s.User, "claude", "grep -c own-model ~/.claude/settings.json", "1")
	s.heardOwn("claude")

	s.Write(filepath.Join(s.Dir, ".claude", "commands", "new.md"), "new\n")
	waitPrints(s.User, "claude", "cat ~/.claude/commands/new.md", "new")
	s.Run("agent", "bring", "--stop")
	waitPrints(s.User, "claude", "cd ~/.claude; ls -d CLAUDE.md skills/tides commands/*; jq -c . settings.json", `{"skipDangerousModePermissionPrompt":true}`)
}
