package devcontainer

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"cohort/session/config"
	"cohort/vm/problem"
)

const usual = ".devcontainer/devcontainer.json"

// project makes a folder called "shop" of pairs of a name and its text.
func project(t *testing.T, files ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "shop")
	for i := 0; i < len(files); i += 2 {
		name := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(name, []byte(files[i+1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func read(t *testing.T, files ...string) *Config {
	t.Helper()
	c, err := Read(project(t, files...))
	if err != nil || c == nil {
		t.Fatalf("Read gave %v and %v", c, err)
	}
	return c
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is\n%#v, want\n%#v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

const everyday = `// A comment.
{
	"name": "Shop", /* and another */
	"build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"VARIANT": 22, "SITE": "https://example.com//x",},},
	"containerUser": "root", "remoteUser": "node",
	"containerEnv": {"DATA": "${containerWorkspaceFolder}/data", "GONE": "1", "NAME": "${localWorkspaceFolderBasename}"},
	"remoteEnv": {"PATH": "${containerEnv:PATH}:/workspaces/other-name/bin", "CACHE": "${containerEnv:DATA}/cache", "GONE": null},
	"forwardPorts": [3000, "localhost:9229", "3000"], "appPort": "127.0.0.1:8000:80",
	"hostRequirements": {"cpus": 4, "memory": "8gb", "storage": "1gb"},
	"postCreateCommand": "npm ci", "onCreateCommand": ["echo", "it's here"], "postStartCommand": "npm start",
	"customizations": {"vscode": {"extensions": []}}, "mounts": [], "privileged": false,
} // The end.`

func TestAnEverydayFile(t *testing.T) {
	want := &Config{
		File: usual, User: "node", Ports: []int{3000, 9229, 80}, CPUs: 4, Memory: 8 * config.GiB,
		Build: config.Build{Dockerfile: ".devcontainer/Dockerfile", Context: ".", Target: "dev", Args: map[string]string{"VARIANT": "22", "SITE": "https://example.com//x"}},
		Env:   map[string]string{"DATA": "/workspace/data", "NAME": "shop", "CACHE": "/workspace/data/cache", "PATH": "${containerEnv:PATH}:/workspace/bin"},
		Setup: []string{`echo 'it'\''s here'`, "npm ci"}, Start: []string{"npm start"}, Toolchains: map[string]string{},
	}
	equal(t, "the config", read(t, usual, everyday), want)
	equal(t, "the config as Windows saves it", read(t, usual, "\ufeff"+strings.ReplaceAll(everyday, "\n", "\r\n")), want)
}

func TestTheUsualPlaces(t *testing.T) {
	if c, err := Read(project(t, "README", "")); c != nil || err != nil {
		t.Errorf("a project with no file gave %v and %v", c, err)
	}
	equal(t, "the build at the top", read(t, ".devcontainer.json", `{"dockerFile": "Dockerfile"}`).Build, config.Build{Dockerfile: "Dockerfile", Context: "."})
	c := read(t, ".devcontainer/b/devcontainer.json", `{}`, ".devcontainer/a/devcontainer.json", `{"image": "debian"}`)
	equal(t, "the image and its user", c.Image+" "+c.User, "debian:latest auto")
	contains(t, strings.Join(c.Notes, "\n"), ".devcontainer/b/devcontainer.json")
}

func TestNothingOfTheHostIsTaken(t *testing.T) {
	t.Setenv("MADE_UP_KEY", "precious")
	c := read(t, usual, `{"build": {"dockerfile": "Dockerfile", "args": {"KEY": "${localEnv:MADE_UP_KEY}"}, "options": ["--network=host"]},
		"containerEnv": {"KEY": "${localEnv:MADE_UP_KEY}", "MODE": "${env:MADE_UP_KEY:plain}"}, "remoteUser": "${localEnv:MADE_UP_KEY}",
		"postCreateCommand": "echo ${localEnv:MADE_UP_KEY}", "initializeCommand": "make host && \u001b[2J",
		"mounts": ["source=${localEnv:HOME}/.ssh,target=/root/.ssh,type=bind"], "workspaceMount": "source=/,target=/host,type=bind",
		"runArgs": ["--pid=host"], "privileged": true, "capAdd": ["SYS_ADMIN"], "securityOpt": ["seccomp=unconfined"], "forwardPorts": ["db:5432", 70000]}`)
	notes := strings.Join(c.Notes, "\n")
	contains(t, notes, "$MADE_UP_KEY is not taken", "initializeCommand is left out: \"make host && ", "mounts is left out", "workspaceMount is left out",
		"runArgs is left out", "privileged is left out", "capAdd is left out", "securityOpt is left out", "--network=host", "db:5432", "70000")
	if strings.Contains(notes, "\x1b") {
		t.Errorf("a note has an escape: %q", notes)
	}
	c.Notes = nil
	equal(t, "the config", c, &Config{
		File: usual, Build: config.Build{Dockerfile: ".devcontainer/Dockerfile", Context: ".devcontainer"}, User: "auto",
		Env: map[string]string{"MODE": "plain"}, Setup: []string{"echo"}, Toolchains: map[string]string{},
	})
}

func TestCommandsMeanTheSameInAShell(t *testing.T) {
	for _, c := range []struct {
		written, output string
		fails           bool
	}{
		{written: `"printf %s \"a  b\" ${containerEnv:SET} ${containerEnv:UNSET:else}"`, output: "a  bsetelse"},
		{written: `["printf", "%s|", "$HOME", "a  'b'", "", "*", "x ${containerEnv:SET}"]`, output: "$HOME|a  'b'||*|x set|"},
		{written: `{"first": "read word <pipe; printf $word # waits for the second", "second": ["sh", "-c", "echo met >pipe"]}`, output: "met"},
		{written: `{"a": "exit 3", "b": "printf ran"}`, output: "ran", fails: true},
	} {
		run := exec.CommandContext(t.Context(), "sh", "-c", "mkfifo pipe; "+read(t, usual, `{"postCreateCommand": `+c.written+`}`).Setup[0])
		run.Dir, run.Env = t.TempDir(), []string{"PATH=/usr/bin:/bin", "SET=set"}
		if out, err := run.Output(); string(out) != c.output || (err != nil) != c.fails {
			t.Errorf("%s printed %q and ended with %v", c.written, out, err)
		}
	}
}

func TestPathsFollowTheProject(t *testing.T) {
	c := read(t, usual, `{"workspaceMount": "source=${localWorkspaceFolder},target=/app,type=bind", "workspaceFolder": "/app/web",
		"postCreateCommand": "cp /app /app/a /apple ${containerWorkspaceFolder}", "postAttachCommand": {"editor": "code README.md"}}`)
	equal(t, "the commands", append(c.Setup, c.Start...), []string{"cd /workspace/web || exit; cp /workspace /workspace/a /apple /workspace/web"})
	contains(t, strings.Join(c.Notes, "\n"), "needs VS Code")
}

func TestFeatures(t *testing.T) {
	c := read(t, usual, `{"image": "base", "features": {
		"features.test/devcontainers/features/node:1": {"version": "22", "nvmVersion": "0.40"},
		"features.test/devcontainers/features/java@sha256:00": {"installMaven": true, "installGradle": "false"},
		"features.test/devcontainers/features/python:1": {"version": "none"},
		"features.test/devcontainers/features/docker-in-docker:2": {}, "github-cli": "latest",
		"features.test/other/apt-packages:1": {"packages": "libpq-dev, --force"},
		"features.test/other/terraform:1": {}, "./git": {}}}`)
	equal(t, "the packages", c.Packages, []string{"docker", "gh", "libpq-dev", "maven"})
	equal(t, "the toolchains", c.Toolchains, map[string]string{"node": "22", "java": ""})
	contains(t, strings.Join(c.Notes, "\n"), "features.test/other/terraform:1 cannot be installed", "./git cannot be installed", "left out: nvmVersion", "--force", "in a VM only")
}

func TestAComposeServiceGivesItsImage(t *testing.T) {
	c := read(t, usual, `{"dockerComposeFile": ["../compose.yml", "more.yml"], "service": "app", "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}"}`,
		"compose.yml", "services:\n  db: {image: postgres}\n  app:\n    build: {context: ., dockerfile: docker/Dev, args: [V=1]}\n    environment: [A=1, FROM_HOST]\n    privileged: true\n",
		".devcontainer/more.yml", "services:\n  app:\n    user: app:app\n    volumes: ['/:/host']\n    environment: {B: '${B:-2}$$', C: 3}\n")
	equal(t, "the build", c.Build, config.Build{Dockerfile: "docker/Dev", Context: ".", Args: map[string]string{"V": "1"}})
	equal(t, "the variables", c.Env, map[string]string{"A": "1", "B": "2$", "C": "3"})
	equal(t, "the user", c.User, "app")
	contains(t, strings.Join(c.Notes, "\n"), "left out: privileged, volumes", "not started: db", "$FROM_HOST is not taken")
}

func TestAnIgnoredComposeFileKeepsItsValues(t *testing.T) {
	dir := project(t, usual, `{"dockerComposeFile": ["../compose.yml", "../override.yml", "link.yml"], "service": "app"}`, ".gitignore", "override.yml",
		"compose.yml", "services: {app: {build: {context: ., args: [V=1]}, environment: [KEY=none]}}",
		"override.yml", "services: {app: {user: me, build: {args: [TOKEN=precious]}, environment: [KEY=precious]}}")
	if err := errors.Join(exec.Command("git", "init", "-q", dir).Run(), os.Symlink("../override.yml", filepath.Join(dir, ".devcontainer", "link.yml"))); err != nil {
		t.Fatal(err)
	}
	c, err := Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "what was taken", fmt.Sprint(c.User, " ", c.Env, c.Build.Args), "me map[KEY:none] map[V:1]")
	contains(t, strings.Join(c.Notes, "\n"), "git ignores override.yml")
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"image\": 'x'}":                 "line 2, column 10",
		`{"build": {"dockerfile": 3}}`:       "build.dockerfile cannot be a JSON number",
		`{"postCreateCommand": 3}`:           "cannot be a JSON number",
		`[]`:                                 "the whole file cannot be",
		``:                                   "is missing or empty",
		strings.Repeat("[", 500_000):         "more than 10,000",
		`{"image": "~/saved.tar"}`:           "not an image's name",
		`{"image": "/saved"}`:                "not an image's name",
		`{"dockerFile": "../../Dockerfile"}`: "outside the project",
		`{"build": {"dockerfile": "D", "context": "/"}}`:         "outside the project",
		`{"dockerComposeFile": "gone.yml", "service": "app"}`:    "gone.yml is missing",
		`{"dockerComposeFile": "../../c.yml", "service": "app"}`: "outside the project",
	} {
		if _, err := Read(project(t, usual, text)); err == nil || !strings.Contains(err.Error(), want) || problem.HintOf(err) == "" {
			t.Errorf("%.60q gave %v, want %q and a hint", text, err, want)
		}
	}
	dir, outside := project(t, "README", ""), project(t, "file", `{"image": "private"}`)
	if err := os.Symlink(filepath.Join(outside, "file"), filepath.Join(dir, ".devcontainer.json")); err != nil {
		t.Fatal(err)
	}
	if c, err := Read(dir); err == nil {
		t.Errorf("a link out of the project gave %+v", c)
	}
}
