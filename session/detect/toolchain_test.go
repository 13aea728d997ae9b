package detect

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"cohort/session/config"
	"cohort/session/config/preset"
)

var shorter = strings.NewReplacer("npm install --global --prefix ~/.local ", "+", "PIP_BREAK_SYSTEM_PACKAGES=1 pip install --user ", "+", "uv tool install ", "+")

// plan lists the packages and the set-up, with "+" for "install this tool".
func plan(t *testing.T, contents files) string {
	t.Helper()
	p, _, _ := initProject(t, "", contents)
	for _, command := range p.Setup {
		if out, err := exec.Command("sh", "-nc", command).CombinedOutput(); err != nil {
			t.Errorf("%s: %s", command, out)
		}
	}
	return shorter.Replace(strings.Join(append(p.Sandbox.Packages, p.Setup...), "; "))
}

func TestEachProjectManager(t *testing.T) {
	const venv = "python3 -m venv .venv; .venv/bin/pip install "
	for want, contents := range map[string]files{
		"+node@22.3; +pnpm@9.1.0; pnpm install":      {".nvmrc": "v22.3\r\n", "package.json": `{"packageManager": "pnpm@9.1.0+sha512.ab"}`},
		"+node@24; +pnpm@11.1.2; pnpm install":       {"package.json": `{"packageManager": "pnpm@11.1.2"}`, "package-lock.json": ""},
		"+node@22; +pnpm@11; pnpm install":           {"package.json": `{"engines": {"node": ">=22"}, "devEngines": {"packageManager": {"name": "pnpm", "version": "^11.0.0"}}}`},
		"+pnpm@8; pnpm install":                      {"package.json": "{}", "pnpm-lock.yaml": "lockfileVersion: '6.0'\n"},
		"+bun@1.2.3; bun install":                    {"package.json": `{"packageManager": "bun@1.2.3"}`, "yarn.lock": ""},
		"+bun@latest; bun install":                   {"package.json": "{}", "bun.lockb": ""},
		"+yarn@1; yarn install":                      {"package.json": "{}", "yarn.lock": "# yarn lockfile v1\n"},
		"+@yarnpkg/cli-dist@4.1.0; yarn install":     {"package.json": `{"packageManager": "yarn@4.1.0"}`},
		"+@yarnpkg/cli-dist@4; yarn install":         {"package.json": "{}", "yarn.lock": "__metadata:\r\n  version: 8\r\n"},
		"+npm@11.2.0; npm ci":                        {"package.json": `{"packageManager": "npm@11.2.0"}`, "package-lock.json": ""},
		"+deno@latest":                               {"deno.json": "{}"},
		"+node@22":                                   {".nvmrc": "22"},
		"npm ci; cd 'my web' && npm ci":              {"package.json": "{}", "package-lock.json": "", "my web/package.json": "{}", "my web/package-lock.json": "", "lib/package.json": "{}"},
		"golang-go; go mod download":                 {"go.mod": "", "pyproject.toml": "[tool.ruff]", "docs/package.json": ""},
		"golang-go; cd api && go mod download":       {"api/go.mod": "", "$(id)/go.mod": ""},
		venv + "-e '.[test]' --group dev":            {".python-version": "3.13.1", "pyproject.toml": "[project.optional-dependencies]\ntest = []\ndocs = []\n[dependency-groups]\ndev = []"},
		venv + "-r requirements-dev.txt -e . pytest": {"setup.py": "", "requirements-dev.txt": "", "pytest.ini": ""},
		venv + "-e '.[tests]'":                       {"setup.py": "setup(extras_require={\n'tests': []})"},
		"+uv; +poetry; poetry install --with test":   {"pyproject.toml": "[tool.poetry.group.test]\noptional = true"},
		"+uv; +'pdm[locked]'; pdm install":           {"pyproject.toml": "", "pdm.lock": ""},
		"+uv; +pipenv; pipenv sync --dev":            {"Pipfile": "", "Pipfile.lock": ""},
		"+uv; +hatch; hatch env create":              {"pyproject.toml": "[tool.hatch.envs.default]"},
		"+uv; uv python install 3.11; uv venv --allow-existing --python 3.11; uv sync --frozen": {".python-version": "3.11\n", "uv.lock": ""},
		"cargo-web": {"Cargo.toml": "[package]\nrust-version = '1.70'"},
		"rustup; gcc; libc6-dev; cargo --version":                      {"Cargo.toml": "", "rust-toolchain.toml": ""},
		"rustup; gcc; libc6-dev; rustup default 1.99":                  {"Cargo.toml": "[workspace.package]\nrust-version = '1.99'"},
		"default-jdk-headless; maven":                                  {"pom.xml": "<!-- <release>25</release> --><maven.compiler.source>1.8</maven.compiler.source>"},
		"openjdk-25-jdk-headless; maven":                               {"pom.xml": "<release>${java.version}</release><java.version>24</java.version>"},
		"default-jdk-headless; gradle":                                 {"build.gradle": "sourceCompatibility = JavaVersion.VERSION_17"},
		"default-jdk-headless":                                         {"build.gradle.kts": "", wrapper: gradle("8.14.3")},
		"build-essential; pkgconf; cmake":                              {"CMakeLists.txt": ""},
		"sudo; nodejs; npm; python3-pip; python3-venv; bundle install": {"Gemfile": "ruby file: '.ruby-version'", ".ruby-version": "3.2.2"},
		"ruby; ruby-dev; bundler; build-essential; libyaml-dev; pkgconf; libpq-dev; bundle config set --global path ~/.local/share/bundle; bundle install": {"Gemfile": "gem 'pg'"},
		"composer; php-curl; php-mbstring; php-xml; php-zip; php-intl; composer install --no-interaction":                                                  {"composer.json": `{"require": {"php": "^7.4|~8.1", "ext-intl": "*"}}`},
	} {
		wantEqual(t, plan(t, contents), want)
	}
}

const wrapper = "gradle/wrapper/gradle-wrapper.properties"

func gradle(version string) string {
	return `distributionUrl=https\://gradle.test/distributions/gradle-` + version + "-bin.zip\n"
}

func inUTF16(text string) string {
	return string(must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))))
}

func TestEveryWayToStateAVersion(t *testing.T) {
	engines := func(node string) string { return `{"engines": {"node": "` + node + `"}}` }
	python := func(versions string) string { return "[project]\nrequires-python = '" + versions + "'" }
	chosen := regexp.MustCompile(`(?:node@|--python |temurin-|openjdk-|GOTOOLCHAIN = "go|rustup default |ruby:|asks for PHP )(\w[\w.]*\w|\d)`)
	for _, c := range []struct{ manifest, file, text, want string }{
		{"package.json", ".nvmrc", "lts/jod\n", "22"},
		{"package.json", ".nvmrc", "lts/*", "26"},
		{"package.json", ".nvmrc", "# ours\r\n\r\n  lts/Iron # until spring\r\n", "20"},
		{"package.json", ".nvmrc", inUTF16("v18.20.1\r\n"), "18.20.1"},
		{"package.json", ".nvmrc", "node", "latest"},
		{"package.json", ".nvmrc", "system", ""},
		{"web/package.json", ".node-version", "22.x", "22"},
		{"package.json", ".tool-versions", "# nodejs 16\nnodejs\t18.2.0 20.1.0\r\n", "18.2.0"},
		{"package.json", "mise.toml", "[env]\nnode = '1'\n[tools]\nnode = ['22', '20']", "22"},
		{"package.json", ".config/mise.toml", "tools.node = { version = 'lts' }", "26"},
		{"", "package.json", "\ufeff" + `{"volta": {"node": "22.1.0"}, "engines": {"node": ">=24"}}`, "22.1.0"},
		{"", "package.json", `{"devEngines": {"runtime": {"name": "node", "version": "^24.4.0"}}}`, "24"},
		{"", "package.json", `{"engines": ["node >= 0.4"]}`, ""},
		{"", "package.json", engines(">= 18"), ""},
		{"", "package.json", engines("^20.19.0 || >=22.12.0"), ""},
		{"", "package.json", engines(">=24.1"), "24"},
		{"", "package.json", engines(">=16 <19"), "18"},
		{"", "package.json", engines("~22.13.1"), "22.13"},
		{"requirements.txt", ".python-version", "cpython-3.12.4\n3.11\n", "3.12.4"},
		{"requirements.txt", ".python-version", "3", ""},
		{"requirements.txt", "runtime.txt", "python-3.11.9", "3.11.9"},
		{"", "Pipfile", "[requires]\npython_version = '3.10'", "3.10"},
		{"", "pyproject.toml", python(">=3.9"), ""},
		{"", "pyproject.toml", python("~=3.11"), ""},
		{"", "pyproject.toml", python("~=3.11.0"), "3.11"},
		{"", "pyproject.toml", python("==3.12.*"), "3.12"},
		{"", "pyproject.toml", python(">=3.9, <3.13, !=3.12.*"), "3.11"},
		{"", "pyproject.toml", python(">=3.14"), "3.14"},
		{"", "pyproject.toml", "[tool.poetry.dependencies]\npython = '~3.10'", "3.10"},
		{"pyproject.toml", "pdm.lock", "cffi-1.16.0-cp311-cp311-linux.whl cffi-1.16.0-cp312-cp312-linux.whl", "3.12"},
		{"pyproject.toml", "poetry.lock", "cffi-2.0.0-cp312-cp312-linux.whl cffi-2.0.0-cp313-cp313-linux.whl", ""},
		{"go.mod", ".go-version", "1.25", "1.25.0"},
		{"go.mod", ".tool-versions", "golang 1.25.3", "1.25.3"},
		{"Cargo.toml", "mise.toml", "tools.rust = 'nightly'", "nightly"},
		{"pom.xml", ".java-version", "1.8", "8"},
		{"pom.xml", ".java-version", "temurin64-17.0.9", "17"},
		{"pom.xml", ".java-version", "21.0", ""},
		{"pom.xml", ".sdkmanrc", "# sdk env\njava=25.0.1-tem\n", "25"},
		{"pom.xml", ".tool-versions", "java corretto-11.0.21.9.1", "11"},
		{"", "pom.xml", "<source>1.6</source>", "8"},
		{"", "build.gradle.kts", "languageVersion = JavaLanguageVersion.of(17)", "17"},
		{"settings.gradle", "app/build.gradle", "kotlin { jvmToolchain(11) }", "11"},
		{"build.gradle", wrapper, gradle("7.6"), "17"},
		{"Gemfile", ".ruby-version", "ruby-3.2.2\n", "3.2.2"},
		{"Gemfile", ".ruby-version", "3.3.5", ""},
		{"", "Gemfile", "ruby '~> 3.1'", ""},
		{"", "Gemfile", `ruby "3.3.5"`, "3.3.5"},
		{"", "Gemfile", `ruby ">= 3.4"`, "3.4"},
		{"", "composer.json", `{"require": {"php": "~8.2.0"}}`, "8.2"},
		{"", "composer.json", `{"require": {"php": ">=7.4"}}`, ""},
	} {
		contents := files{c.file: c.text}
		if c.manifest != "" {
			contents[c.manifest] = ""
		}
		_, text, notes := initProject(t, "", contents)
		if got := append(chosen.FindStringSubmatch(text+notes), "", "")[1]; got != c.want || strings.Contains(notes, "cannot") {
			t.Errorf("%s with %q gives %q, not %q. %s", c.file, c.text, got, c.want, notes)
		}
	}
}

func TestWhatCannotBeHandledIsSaid(t *testing.T) {
	for want, contents := range map[string]files{
		`.nvmrc asks for Node "22; id"`:                      {".nvmrc": "22; id", "package.json": "{}"},
		`package.json asks for pnpm "$(id)"`:                 {"package.json": `{"packageManager": "pnpm@$(id)"}`},
		`.python-version asks for Python "pypy3.10"`:         {".python-version": "pypy3.10", "setup.py": ""},
		"package.json cannot be parsed":                      {"package.json": "{"},
		"environment.yml: conda's environment is not set up": {"environment.yml": ""},
		"src/App/App.csproj: .NET is not set up":             {"src/App/App.csproj": ""},
		"mise.toml names terraform":                          {"mise.toml": "[tools]\nterraform = '1'\nnode = '22'"},
		"images in the compose files: mongo.":                {"compose.yaml": "image: mongo:8\nimage: redis"},
		"web needs Node 18":                                  {"api/package.json": "{}", "api/.nvmrc": "22", "web/package.json": "{}", "web/.nvmrc": "18"},
		`"$(id)" is not set up`:                              {"$(id)/go.mod": ""},
		"cohort.toml stays out":                              {"pom.xml": "<parent>\n<groupId>org.apache.commons</groupId>"},
		".npmrc names a registry whose":                      {".npmrc": "registry=${URL}"},
		"so npm is used":                                     {"package.json": `{"packageManager": "pnpm"}`},
		"mise.toml was skipped":                              {"mise.toml": strings.Repeat("[", 1<<20)},
		`asks for Node ">=1 >=1`:                             {".nvmrc": strings.Repeat(">=1 ", 1000)},
		"no Gradle wrapper":                                  {"build.gradle": ""},
		"names 10.0.0.1, a private address":                  {"requirements.txt": "-i http://10.0.0.1/simple"},
		"The devcontainer is left out":                       {".devcontainer.json": "{"},
	} {
		p, _, notes := initProject(t, "", contents)
		wantIn(t, notes, want)
		if commands := strings.Join(p.Setup, " "); strings.Contains(commands, "id)") || strings.Contains(commands, "; id") || len(p.Egress.Allow) > 0 {
			t.Errorf("%s: %q, %v", want, p.Setup, p.Egress.Allow)
		}
	}
	t.Setenv("PATH", t.TempDir())
	_, _, notes := initProject(t, "", files{"composer.json": "{}"})
	wantIn(t, notes, "from composer, which is not on this machine")
}

func TestOnlyPlainFilesInsideTheProjectAreRead(t *testing.T) {
	outside, dir := project(t, files{"version": "16"}), project(t, files{"package.json": "{}"})
	check(os.Symlink(filepath.Join(outside, "version"), filepath.Join(dir, ".nvmrc")))
	check(syscall.Mkfifo(filepath.Join(dir, ".node-version"), 0o600))
	p, _, notes := propose(t, dir, Options{})
	wantEqual(t, p.Setup, []string{"npm install --no-package-lock"})
	wantIn(t, notes, ".nvmrc was skipped", ".node-version was skipped")
}

func TestAProjectsOwnRegistriesGetRulesForReading(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for want, contents := range map[string]files{
		"a.test":          {"package.json": "{}", "yarn.lock": "ms@2:\n  resolved \"https://a.test/ms.tgz#1\"\nx@1:\n  resolved \"https://a.test/x.tgz\"\n"},
		"b.test":          {"requirements.txt": "--extra-index-url https://me:hunter2@b.test/simple\n"},
		"c.test":          {"pyproject.toml": "[project]\nurl = 'https://no.test'\n[[tool.uv.index]]\nname = 'c'\nurl = 'https://c.test/'"},
		"d.test e.test":   {"pom.xml": "<url>https://no.test</url><repositories><repository><id>d</id><url>https://d.test/m2</url></repository>\n<repository><url>https://e.test</url></repository></repositories><distributionManagement><repository><url>https://no.test</url>"},
		"f.test g.test":   {"build.gradle.kts": "maven(\"https://f.test\")\nmaven {\n url = uri(\"https://g.test\") }"},
		"h.test *.h.test": {"Gemfile": `source "https://h.test"`},
	} {
		p, text, notes := initProject(t, "", contents)
		wantEqual(t, strings.Join(mapped(p.Egress.Allow, func(r config.Rule) string { return r.Host }), " "), want)
		wantEqual(t, slices.ContainsFunc(p.Egress.Allow, func(r config.Rule) bool { return !slices.Equal(r.Methods, []string{"GET", "HEAD"}) }), false)
		wantEqual(t, strings.Contains(text+notes, "hunter2"), false)
	}
	p, _, _ := initProject(t, "", files{"package.json": "{}", ".yarnrc.yml": `npmRegistryServer: "https://own.test/r"`})
	wantEqual(t, p.Env, files{"YARN_NPM_REGISTRY_SERVER": "https://own.test/r"})
}

func TestADevcontainerGivesTheImage(t *testing.T) {
	dir := project(t, files{
		"package.json": `{"packageManager": "pnpm@10.1.0"}`, "go.mod": "", ".devcontainer/Dockerfile": "FROM scratch",
		".devcontainer/devcontainer.json": `{ // ours
			"build": {"dockerfile": "Dockerfile", "args": {"a.b": "\"1\""}}, "remoteUser": "vscode", "containerEnv": {"MODE": "dev"},
			"forwardPorts": [3000, 8080], "hostRequirements": {"memory": "8gb"}, "features": {"example.com/features/node:1": {"version": "22"}},
			"postCreateCommand": "make deps", "postStartCommand": "make serve", "initializeCommand": "touch ran",
		}`,
	})
	p, _, notes := propose(t, dir, Options{})
	wantEqual(t, p.Build, config.Build{Dockerfile: ".devcontainer/Dockerfile", Context: ".devcontainer", Args: files{"a.b": `"1"`}})
	wantEqual(t, p.Sandbox, config.Sandbox{User: "vscode", Packages: []string{"nodejs", "npm", "libatomic1"}, Memory: 8 * config.GiB, Ports: []int{3000, 8080}})
	wantEqual(t, shorter.Replace(strings.Join(slices.Concat(p.Setup, p.Start), "; ")), "+node@22; +pnpm@10.1.0; make deps; make serve")
	wantEqual(t, []any{p.Egress.Presets, p.Env["MODE"]}, []any{[]string{"apt", "go", "npm"}, "dev"})
	wantIn(t, notes, "initializeCommand is left out")

	p, _, _ = propose(t, dir, Options{IgnoreDevcontainer: true})
	wantEqual(t, []any{p.Build.Dockerfile, p.Sandbox.Packages}, []any{"", []string{"golang-go"}})

	wantEqual(t, plan(t, files{"package.json": "{}", "package-lock.json": "", ".devcontainer.json": `{"postCreateCommand": "make"}`}), "npm ci; make")
}

func TestADevcontainersDatabaseKeepsItsName(t *testing.T) {
	p, _, notes := initProject(t, "", files{
		".devcontainer/devcontainer.json": `{"dockerComposeFile": "compose.yml", "service": "app"}`,
		".devcontainer/compose.yml":       "services:\n  app:\n    image: example.com/dev:1\n  cache:\n    image: redis:8\n  $(id):\n    image: redis\n  search:\n    image: solr",
	})
	wantEqual(t, p.Sandbox.Packages, []string{"redis-server", "sudo"})
	wantIn(t, strings.Join(p.Start, "; "), "echo '127.0.0.1 cache' | sudo tee -a /etc/hosts; sudo service redis-server start")
	wantIn(t, notes, "compose files: solr.")
}

// Each template and pattern is tried, whichever branch a project would take.
func TestTheDataFilesAreSound(t *testing.T) {
	tr := must(openTree(t.Context(), project(t, nil), t.Errorf))
	defer tr.root.Close()
	for _, tc := range loadToolchains() {
		s := scope{tr, ".", files{}, false}
		var sources []source
		for _, tl := range tc.Tools {
			s.versions[tl.Name], sources = "1.0", append(sources, tl.Sources...)
			regexp.MustCompile(tl.Plain)
		}
		for _, st := range tc.Steps {
			s.steps([]step{st})
			s.expandAll(slices.Concat(st.Packages, st.Install, st.Setup, []string{st.Image, st.Note}))
			sources = append(sources, st.Registries...)
			for _, name := range st.Presets {
				wantEqual(t, slices.Contains(preset.Names(), name), true)
			}
		}
		for _, src := range sources {
			if src.Pattern != "" && regexp.MustCompile(src.Pattern).NumSubexp() != 1 {
				t.Errorf("%s: %s needs one group", tc.name, src.Pattern)
			}
		}
	}
}

func FuzzAVersionStaysPlain(f *testing.F) {
	f.Add(">=22.1 <23 || $(id)")
	f.Add("temurin-17;id")
	plain := regexp.MustCompile(`^[\w.-]*$`)
	toolchains := loadToolchains()
	f.Fuzz(func(t *testing.T, text string) {
		for _, tc := range toolchains {
			for _, tl := range tc.Tools {
				version, _ := tl.understand(text)
				if atLeast(version, "1"); !plain.MatchString(version) {
					t.Errorf("%s takes %q from %q", tl.Name, version, text)
				}
			}
		}
	})
}
