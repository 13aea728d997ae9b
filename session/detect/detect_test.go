package detect

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"cohort/session/config"
	"cohort/vm/egress"
)

type files = map[string]string

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func mapped[T any](items []T, f func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, f(item))
	}
	return texts
}

func git(dir string, args ...string) {
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	check(cmd.Run())
}

func project(t *testing.T, contents files) string {
	dir := t.TempDir()
	for name, content := range contents {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func propose(t *testing.T, dir string, options Options) (p config.Project, text, notes string) {
	t.Helper()
	text, lines, err := Propose(t.Context(), dir, options)
	check(err)
	if notes = strings.Join(lines, " "); strings.ContainsFunc(notes, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("not plain text: %q", notes)
	}
	if p, err = config.Parse(config.ProjectFile, []byte(text)); err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return p, text, notes
}

func initProject(t *testing.T, remote string, contents files) (p config.Project, text, notes string) {
	t.Helper()
	dir := project(t, contents)
	if remote != "" {
		git(dir, "init")
		git(dir, "remote", "add", "backup", "https://github.com/someone/else")
		git(dir, "remote", "add", "origin", remote)
	}
	return propose(t, dir, Options{})
}

// manifest takes a text with no presets, which would ask the host's package managers.
func manifest(t *testing.T, text string) config.Manifest {
	return must(config.NewManifest(t.Context(), t.TempDir(), []byte(text), config.Manifest{}, nil))
}

func changes(t *testing.T, text string) []string {
	return mapped(config.Changes(config.Manifest{}, manifest(t, text)), func(c config.Change) string { return c.Text })
}

func TestInitFindsPresetsInAMonorepo(t *testing.T) {
	p, _, _ := initProject(t, "", files{
		"apps/web/package.json": "", "services/api/go.mod": "", "tools/requirements-dev.txt": "",
		"apps/web/node_modules/x/Cargo.toml": "", ".cache/Cargo.toml": "", "examples/shop/composer.json": "",
	})
	wantEqual(t, p.Egress.Presets, []string{"go", "npm", "pip"})

	_, empty, _ := initProject(t, "", nil)
	wantEqual(t, len(changes(t, empty)), 0)
	_, _, err := Propose(t.Context(), filepath.Join(t.TempDir(), "missing"), Options{})
	wantIn(t, err.Error(), "missing")
}

func TestInitProposesServers(t *testing.T) {
	for want, files := range map[string]files{
		"postgresql postgresql://shop@localhost:5432/orders":       {"compose.yaml": "  db:\r\n    image: postgres:17\r\n    environment:\r\n      POSTGRES_USER: shop\r\n      POSTGRES_DB: 'orders'\r\n"},
		"postgresql redis-server postgres://me@localhost:5432/app": {"api/.env.example": "DATABASE_URL=postgres://me:hunter2@db:5433/app\nCACHE=redis://cache"},
		"postgresql postgresql://postgres@localhost:5432/postgres": {"docker-compose.yml": "db:\n  image: postgres\n  environment:\n  - POSTGRES_USER=$(id)"},
		"mariadb-server mysql://shop@127.0.0.1:3306/orders":        {"compose.yml": "services:\n  db:\n    image: 'mysql:8.4'\n    environment:\n      - MYSQL_USER=shop\n      - MYSQL_PASSWORD=hunter2\n      - MYSQL_DATABASE=${DB:-orders} # ours\n"},
		"mariadb-server mysql+pymysql://me@127.0.0.1:3306/app":     {".env.example": "REDIS_URL=\nDATABASE_URL=mysql+pymysql://me:hunter2@db/app"},
		"mariadb-server mysql://root@127.0.0.1:3306/blog":          {".env.example": "DB_CONNECTION=mysql\nDB_DATABASE=blog\nDB_USERNAME=root\n"},
		"": {"compose.yaml": "# image: postgres", ".env": "DATABASE_URL=postgres://me:hunter2@db/app"},
	} {
		p, text, _ := initProject(t, "", files)
		wantEqual(t, strings.Join(append(p.Sandbox.Packages, p.Env["DATABASE_URL"]), " "), want)
		wantEqual(t, strings.Contains(text, "hunter2"), false)
	}
}

func TestInitFindsADatabaseHoweverItIsWritten(t *testing.T) {
	const db = "services:\n  db:\n    image: postgres\n    environment:"
	for _, files := range []files{
		{"compose.yaml": db + "\n      POSTGRES_USER:   shop\n      \"POSTGRES_DB\":\n        orders\n"},
		{"compose.yaml": db + ` ["POSTGRES_USER=shop", "POSTGRES_DB=orders"]`},
		{"compose.yaml": db + "\n      - \"DATABASE_URL=postgresql://${U:-shop}:hunter2@db/orders?sslmode=disable\"\n"},
		{"compose.yaml": `services: {db: {image: "${DB:-library/postgres:17}", environment: {POSTGRES_USER: shop, POSTGRES_DB: orders}}}`},
		{"compose.yaml": "x-user: &user shop\nx-db: &db {POSTGRES_DB: orders}\n" + db + "\n      <<: *db\n      POSTGRES_USER: *user\n"},
		{"compose.yaml": db + " {POSTGRES_USER: '${POSTGRES_USER}'}", ".env.example": "POSTGRES_USER=shop\nPOSTGRES_DB=orders"},
		{".env.example": "\ufeffexport  DATABASE_URL  =  'postgresql://shop:hunter2@db/orders' # ours\r\n"},
		{".env.example": "DB_USER=shop\nDATABASE_URL=postgresql://${DB_USER}:a/hunter2@db/orders"},
		{".env.example": "DB_USER=shop\nDATABASE_URL=postgresql://localhost/orders"},
		{".env.example": "DB_CONNECTION=\"pgsql\"\nDB_USERNAME=\"shop\"\nDB_DATABASE=\"orders\""},
		{".env.example": "DB_USER=shop\nDB_DATABASE=orders", "prisma/schema.prisma": "datasource db {\n  provider = \"postgresql\"\n}"},
		{".env.example": "DB_USER=shop\nDB_DATABASE=orders", "config/database.yml": "<% x %>\ndefault: &default\n  adapter: postgresql\n"},
	} {
		if p, text, _ := initProject(t, "", files); p.Env["DATABASE_URL"] != "postgresql://shop@localhost:5432/orders" || strings.Contains(text, "hunter2") {
			t.Errorf("%q gives:\n%s", files, text)
		}
	}
	_, _, notes := initProject(t, "", files{"compose.yaml": "services:\n\tdb: {}"})
	wantIn(t, notes, "compose.yaml cannot be parsed", "line 2")
}

func TestInitScopesGitHubToTheRepository(t *testing.T) {
	for _, remote := range []string{
		"https://github.com/acme/api.js", "https://me:hunter2@github.com/acme/api.js.git/",
		"git@github.com:acme/api.js.git", "ssh://git@github.com:22/acme/api.js.git",
	} {
		p, text, notes := initProject(t, remote, nil)
		if strings.Contains(text+notes, "hunter2") || !strings.Contains(notes, "cohort secret set github") {
			t.Errorf("%s:\n%s\n%s", remote, text, notes)
		}
		now := time.Now()
		policy := must(egress.Compile(config.Merge(config.User{}, config.Grants{}, "/p", manifest(t, text), now).Rules))
		for request, want := range map[string]egress.Verdict{
			"GET github.com/acme/api.js/info/refs":                                  egress.Allow,
			"POST github.com/acme/api.js.git/git-receive-pack":                      egress.Allow,
			"GET api.github.com/":                                                   egress.Allow,
			"POST api.github.com/graphql":                                           egress.Allow,
			"GET api.github.com/repos/acme/api.js":                                  egress.Allow,
			"POST api.github.com/repos/acme/api.js/pulls":                           egress.Allow,
			"POST api.github.com/repos/acme/api.js/issues/1/comments":               egress.Allow,
			"PATCH api.github.com/repos/acme/api.js/issues/1":                       egress.Allow,
			"PATCH api.github.com/repos/acme/api.js/issues/comments/1":              egress.Allow,
			"POST api.github.com/repos/acme/api.js/pulls/1/comments/2/replies":      egress.Allow,
			"POST github.com/acme/other.git/git-receive-pack":                       egress.Deny,
			"POST api.github.com/gists":                                             egress.Deny,
			"GET api.github.com/graphql":                                            egress.Deny,
			"GET api.github.com/user/repos":                                         egress.Deny,
			"POST api.github.com/repos/acme/api.js/keys":                            egress.Deny,
			"PUT api.github.com/repos/acme/api.js/pulls/1/merge":                    egress.Deny,
			"POST api.github.com/repos/acme/api.js/pulls/1/merge":                   egress.Deny,
			"POST api.github.com/repos/acme/api.js/pulls/1/update-branch":           egress.Deny,
			"POST api.github.com/repos/acme/api.js/pulls/1/reviews":                 egress.Deny,
			"PATCH api.github.com/repos/acme/api.js/pulls/1":                        egress.Deny,
			"POST api.github.com/repos/acme/api.js/merges":                          egress.Deny,
			"PATCH api.github.com/repos/acme/api.js/git/refs/heads/main":            egress.Deny,
			"POST api.github.com/repos/acme/api.js/releases":                        egress.Deny,
			"DELETE api.github.com/repos/acme/api.js/issues/comments/1":             egress.Deny,
			"POST api.github.com/repos/acme/api.js/issues/1/sub_issues":             egress.Deny,
			"GET api.github.com/repos/acme/api.js/issues/1/timeline":                egress.Deny,
			"GET api.github.com/repos/acme/api.js/issues/1/dependencies/blocked_by": egress.Deny,
		} {
			method, url, _ := strings.Cut(request, " ")
			if got := must(policy.Check("", method, url, now)).Verdict; got != want {
				t.Errorf("%s: %s is %s", remote, request, got)
			}
		}
		wantEqual(t, p.Credentials[0].Paths[0], "/acme/api.js.git/**")
	}
	for _, remote := range []string{"https://github.com.example.com/acme/api", "https://example.com/x@github.com/acme/api", "git@github.com:acme/..", "git@github.com:*/*"} {
		p, _, notes := initProject(t, remote, nil)
		if len(p.Credentials)+len(p.Egress.Allow) > 0 || !strings.Contains(notes, "not on github.com") {
			t.Errorf("%s gives %+v", remote, p)
		}
	}
}

func TestInitKeepsTheDefaultBranchFromTheAgent(t *testing.T) {
	for _, c := range []struct{ checkedOut, remoteHead, others, want string }{
		{"main", "main", "cohort/old", "cohort/** but"},
		{"cohort/task", "main", "", "cohort/** but"},
		{"main", "cohort/trunk", "cohort/old", "cohort/** but cohort/trunk"},
		{"main", "cohort/{a,b}", "", "cohort/** but cohort/*a*b*"},
		{"cohort/new", "", "cohort/old", "cohort/** but cohort/new cohort/old"},
		{"cohort", "main", "", "cohort-* but"},
		{"main", "cohort", "", "cohort-* but"},
		{"cohort", "cohort-1", "", "cohort-* but cohort-1"},
	} {
		dir := t.TempDir()
		git(dir, "init", "-b", c.checkedOut)
		git(dir, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "one")
		git(dir, "remote", "add", "hub", "git@github.com:acme/api")
		for _, branch := range strings.Fields(c.remoteHead + " " + c.others) {
			git(dir, "update-ref", "refs/remotes/hub/"+branch, "HEAD")
		}
		if c.remoteHead != "" {
			git(dir, "remote", "set-head", "hub", c.remoteHead)
		}
		p, _, _ := propose(t, dir, Options{})
		rules := p.Egress
		wantEqual(t, strings.Join(slices.Concat(rules.Allow[0].Refs, []string{"but"}, rules.Deny[0].Refs), " "), c.want)
	}
}

func TestInitTurnsNPMRCIntoRulesAndLeases(t *testing.T) {
	const token = "t0ken" + "ThatMustNotBeCopied"
	for npmrc, want := range map[string][]string{
		"\ufeff@acme:registry = \"https://npm.test/r/\"\r\n//npm.test/r/:_authToken=${CORP}\r\n; registry=https://old.test\r\n": {
			"allow npm.test:443 GET,HEAD", "send secret npm-npm.test to npm.test GET,HEAD (as $CORP)",
		},
		"@acme:registry=https://npm.test:8443/r/\n//npm.test:8443/r/:_authToken=" + token: {
			"allow npm.test:8443 GET,HEAD", "send secret npm-npm.test to npm.test GET,HEAD (as $NPM_TOKEN)",
			`run in the sandbox at every boot: "npm config set @acme:registry https://npm.test:8443/r/"`,
			`run in the sandbox at every boot: "npm config set //npm.test:8443/r/:_authToken \"$NPM_TOKEN\""`,
			`keep ".npmrc" out of the sandbox`,
		},
		"registry=https://me:" + token + "@npm.test": {
			"allow npm.test:443 GET,HEAD", "send secret npm-npm.test to npm.test GET,HEAD (as $NPM_TOKEN)",
			`run in the sandbox at every boot: "npm config set //npm.test/:_authToken \"$NPM_TOKEN\""`,
			`set NPM_CONFIG_REGISTRY="https://npm.test"`, `keep ".npmrc" out of the sandbox`,
		},
		"registry=https://npm.test/" + token + "/":                     {"allow npm.test:443 GET,HEAD", `keep ".npmrc" out of the sandbox`},
		"@a:registry=http://npm.test/\n//npm.test/:_authToken=${CORP}": {"allow npm.test:80 GET,HEAD"},
		"registry=https://*/\n@a:registry=${URL}\nfund=false":          nil,
	} {
		_, text, notes := initProject(t, "", files{".npmrc": npmrc})
		wantEqual(t, changes(t, text), want)
		if strings.Contains(text+notes, token) {
			t.Errorf("the token was copied:\n%s\n%s", text, notes)
		}
	}
}

func TestAnNPMRCCannotClaimAnotherHostsSecret(t *testing.T) {
	p, _, _ := initProject(t, "git@github.com:acme/api", files{
		".npmrc": "@a:registry=https://a.test\n//b.test/:_authToken=${NPM_TOKEN}\n//c.test/:_authToken=${GH_TOKEN}",
	})
	wantEqual(t, mapped(p.Credentials, func(c config.Credential) string { return c.Secret + " " + c.Hosts[0] }),
		[]string{"github github.com", "github api.github.com", "github api.github.com", "github api.github.com", "npm-a.test a.test", "npm-b.test b.test", "npm-c.test c.test"})
}

// The user may have stored a secret of that name for another project.
func TestASecretsNameStandsForItsHostsAlone(t *testing.T) {
	hostsOf := map[string]string{}
	for _, hosts := range []string{"a.test", "a.test b.test", "a.test c.test", "a1234567890123456789012.test", "b1234567890123456789012.test"} {
		var npmrc string
		for host := range strings.FieldsSeq(hosts) {
			npmrc += "//" + host + "/:_authToken=${CORP}\n"
		}
		p, _, _ := initProject(t, "", files{".npmrc": npmrc})
		secret := p.Credentials[0].Secret
		if hostsOf[secret] != "" {
			t.Errorf("%s goes to %s, and also to %s", secret, hostsOf[secret], hosts)
		}
		hostsOf[secret] = hosts
	}
}

func TestAnNPMRCThatStaysOutKeepsItsSwitches(t *testing.T) {
	p, _, _ := initProject(t, "", files{".npmrc": "legacy-peer-deps = true\nnode-linker=hoisted\npassword=plain\n//a.test/:_authToken=x"})
	wantEqual(t, p.Env, files{"npm_config_legacy_peer_deps": "true", "npm_config_node_linker": "hoisted"})
}

// To see whether a branch's commit exists, git would fetch it by the repository's own command.
func TestInitRunsNoProgramThatTheRepositoryNames(t *testing.T) {
	dir := t.TempDir()
	git(dir, "init")
	for key, value := range map[string]string{
		"remote.origin.url": "https://github.com/acme/api", "remote.more.url": ".", "remote.more.promisor": "true", "remote.more.uploadpack": "touch ran; false",
	} {
		git(dir, "config", key, value)
	}
	check(os.WriteFile(dir+"/.git/refs/heads/cohort", []byte(strings.Repeat("1", 40)+"\n"), 0o600))
	propose(t, dir, Options{})
	wantEqual(t, len(must(os.ReadDir(dir))), 1)
}

func FuzzInitAlwaysParses(f *testing.F) {
	f.Add("web", "@a:registry=https://a.test/$(reboot)\n//a.test/:_auth=x")
	f.Add("!\"[\x1b\xff", "//a.test:1/:_authToken=${A}\n//b.test/:_password=x\n//c.test/:_authToken=${A}")
	f.Fuzz(func(t *testing.T, folder, npmrc string) {
		name := "p" + strings.NewReplacer("/", "", "\x00", "").Replace(folder[:min(len(folder), 100)]) + "/.npmrc"
		p, _, _ := initProject(t, "", files{name: npmrc, ".npmrc": npmrc})
		if strings.ContainsAny(strings.Join(p.Start, " "), "();|&`<>") {
			t.Errorf("the .npmrc reached a command: %q", p.Start)
		}
	})
}
