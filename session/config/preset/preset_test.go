package preset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"cohort/vm/egress"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// lookup stands for DNS, so that no test asks a real resolver.
func lookup(_ context.Context, _, name string) ([]netip.Addr, error) {
	addr, err := netip.ParseAddr(map[string]string{"public.test": "203.0.113.1", "vpn.test": "10.0.0.1"}[name])
	return []netip.Addr{addr}, err
}

// index serves pages by path; one that starts with "-> " is a redirect. It
// returns its URL and its port.
func index(t *testing.T, pages map[string]string) (url, port string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page, found := pages[r.URL.Path]
		target, redirects := strings.CutPrefix(page, "-> ")
		switch {
		case !found:
			http.NotFound(w, r)
		case page == "401":
			w.WriteHeader(http.StatusUnauthorized)
		case redirects:
			http.Redirect(w, r, target, http.StatusFound)
		default:
			fmt.Fprint(w, page)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, server.URL[strings.LastIndexByte(server.URL, ':')+1:]
}

func learn(t *testing.T, l Learner, name string) Preset {
	t.Helper()
	l.lookup = lookup
	set, err := l.Learn(t.Context(), []string{name}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return set[name]
}

func image(r Registries) Learner {
	return Learner{Image: func(context.Context) (Registries, error) { return r, nil }}
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// wantRules writes the mock's port as P.
func wantRules(t *testing.T, p Preset, port string, want ...string) {
	t.Helper()
	var got []string
	for _, rule := range p.Allow {
		got = append(got, strings.ReplaceAll(rule.String(), ":"+port, ":P"))
	}
	wantEqual(t, got, want)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func TestNPMMirrorInTheUsersNPMRC(t *testing.T) {
	url, port := index(t, map[string]string{"/npm/ms": `{"versions": {"1.0.0": {"dist": {"tarball": "https://files.test/tarballs/ms/-/ms.tgz"}}}}`})
	project, npmrc := t.TempDir(), filepath.Join(t.TempDir(), "npmrc")
	write(t, npmrc, "registry="+url+"/npm/\n")
	t.Setenv("NPM_CONFIG_USERCONFIG", npmrc)
	for _, name := range []string{"NPM_CONFIG_REGISTRY", "npm_config_registry"} {
		t.Setenv(name, "")
	}

	// The project tries each way of steering npm.
	ran := filepath.Join(project, "ran")
	write(t, project+"/package.json", "{}")
	write(t, project+"/.npmrc", "registry=https://steered.test/\n")
	write(t, project+"/bin/npm", "#!/bin/sh\ntouch "+ran)
	write(t, project+"/hook.js", fmt.Sprintf("require('fs').writeFileSync(%q, '')", ran))
	t.Chdir(project)
	t.Setenv("PATH", "bin:"+project+"/bin:"+os.Getenv("PATH"))
	t.Setenv("NODE_OPTIONS", "--require="+project+"/hook.js")

	p := learn(t, Learner{Project: project}, "npm")
	wantEqual(t, p.Problem, "")
	wantRules(t, p, port,
		"npm.host.internal:P GET,HEAD /npm/** via 127.0.0.1:P",
		"npm.host.internal:P POST /npm/-/npm/v1/security/advisories/bulk via 127.0.0.1:P",
		"files.test:443 GET,HEAD /tarballs/**")
	wantEqual(t, p.Env, map[string]string{
		"NPM_CONFIG_REGISTRY": "http://npm.host.internal:" + port + "/npm/", "pnpm_config_registry": "http://npm.host.internal:" + port + "/npm/",
	})
	if _, err := os.Stat(ran); err == nil {
		t.Error("the project's code ran on the host")
	}
}

func TestAMirrorsPasswordStaysOnTheHost(t *testing.T) {
	url, port := index(t, map[string]string{"/m/ms": "401"})
	url = strings.Replace(url, "//", "//me:hunter2@", 1)
	for name, variable := range map[string]string{"npm": "NPM_CONFIG_REGISTRY", "pip": "PIP_INDEX_URL", "go": "GOPROXY"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(variable, url+"/m/")
			t.Setenv("PIP_EXTRA_INDEX_URL", url+"/extra/")
			t.Setenv("GOSUMDB", "sums.test+key "+url+"/sums")
			p := learn(t, Learner{}, name)
			wantEqual(t, p.Env[variable], "http://"+name+".host.internal:"+port+"/m/")
			if stored, _ := json.Marshal(p); strings.Contains(string(stored), "hunter2") || !strings.Contains(p.Problem, "[[credential]]") {
				t.Errorf("got %s", stored)
			}
		})
	}
}

func TestPipMirrors(t *testing.T) {
	url, port := index(t, map[string]string{
		"/simple/pip/":    `<link href="/style.css"><a href="../../f/ab/pip-1.whl#sha256=0">pip</a>`,
		"/f/ab/pip-1.whl": "-> https://storage.test/bucket/ab?signature=1",
	})
	conf := filepath.Join(t.TempDir(), "pip.conf")
	write(t, conf, "[global]\nindex-url = "+url+"/simple\n")
	t.Setenv("PIP_CONFIG_FILE", conf)
	t.Setenv("PIP_INDEX_URL", "")
	t.Setenv("PIP_EXTRA_INDEX_URL", url+"/extra/simple file:///wheels")
	p := learn(t, Learner{}, "pip")
	wantEqual(t, p.Problem, "")
	wantRules(t, p, port,
		"pip.host.internal:P GET,HEAD /simple/** via 127.0.0.1:P",
		"pip.host.internal:P GET,HEAD /pypi/** via 127.0.0.1:P",
		"pip.host.internal:P GET,HEAD /f/** via 127.0.0.1:P",
		"storage.test:443 GET,HEAD /bucket/**",
		"pip.host.internal:P GET,HEAD /extra/simple/** via 127.0.0.1:P")
	host := "pip.host.internal:" + port
	wantEqual(t, p.Env, map[string]string{
		"PIP_INDEX_URL": "http://" + host + "/simple", "UV_DEFAULT_INDEX": "http://" + host + "/simple",
		"PDM_PYPI_URL": "http://" + host + "/simple", "POETRY_PYPI_MIRROR_URL": "http://" + host + "/simple", "PIPENV_PYPI_MIRROR": "http://" + host + "/simple",
		"PIP_EXTRA_INDEX_URL": "http://" + host + "/extra/simple", "PIP_TRUSTED_HOST": host + " " + host,
	})
}

func TestGoMirror(t *testing.T) {
	url, port := index(t, map[string]string{"/" + largeGoModule: "-> https://storage.test/modules/0a.zip"})
	for name, value := range map[string]string{"GOENV": "off", "GOPROXY": url + ",direct", "GOSUMDB": "vpn.test+key", "GOPRIVATE": "", "GONOPROXY": "", "GONOSUMDB": "corp.test"} {
		t.Setenv(name, value)
	}
	p := learn(t, Learner{}, "go")
	wantEqual(t, p.Problem, "")
	wantRules(t, p, port, "go.host.internal:P GET,HEAD via 127.0.0.1:P", "storage.test:443 GET,HEAD /modules/**", "vpn.test:443 GET,HEAD private")
	wantEqual(t, p.Env, map[string]string{"GOPROXY": "http://go.host.internal:" + port + ",direct", "GOSUMDB": "vpn.test+key", "GONOSUMDB": "corp.test"})
}

func TestCargoSourceReplacement(t *testing.T) {
	url, port := index(t, map[string]string{"/index/config.json": `{"dl": "https://files.test/crates/{crate}/{version}"}`})
	home := t.TempDir()
	write(t, home+"/config.toml", "[source.crates-io]\nreplace-with = 'corp'\n[source.corp]\nregistry = 'sparse+"+url+"/index/'\n")
	t.Setenv("CARGO_HOME", home)
	p := learn(t, Learner{}, "cargo")
	wantEqual(t, p.Problem, "")
	wantRules(t, p, port, "cargo.host.internal:P GET,HEAD /index/** via 127.0.0.1:P", "files.test:443 GET,HEAD /crates/**")

	// Cargo itself must understand what the guest's command writes.
	command := strings.NewReplacer("sudo ", "", "/.cargo", home).Replace(strings.Join(p.Start, "\n"))
	if out, err := exec.Command("sh", "-c", command).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	found, err := askCargo(t.Context(), host{env: os.Environ()})
	wantEqual(t, []any{found.indexes, err}, []any{[]string{"http://cargo.host.internal:" + port + "/index/"}, nil})
}

func TestEachManagerTellsItsDefaultWhichIsNoMirror(t *testing.T) {
	for name, m := range managers {
		if m.ask == nil || m.alwaysMirrored {
			continue
		}
		t.Run(name, func(t *testing.T) {
			h := host{env: os.Environ(), image: func() (Registries, error) { return Registries{}, nil }}
			if m.unconfigured != nil {
				h = m.unconfigured(h)
			} else {
				h = h.with("BUNDLE_", "HOME="+t.TempDir(), "MAVEN_OPTS=-Duser.home="+t.TempDir())
			}
			if m.program != "" {
				need(t, m.program)
			}
			found, mirrored, err := m.find(t.Context(), h)
			if err != nil || mirrored || len(found.indexes) == 0 || !strings.HasPrefix(found.indexes[0], "https://") {
				t.Errorf("%d indexes, mirrored %v, error %v", len(found.indexes), mirrored, err)
			}
		})
	}
}

func TestTheImageStandsInForAMissingManager(t *testing.T) {
	url, port := index(t, nil)
	t.Setenv("PATH", t.TempDir())
	l := image(Registries{Pip: url + "/simple", Apt: []string{"http://public.test/debian/", "https://vpn.test/security", "http://public.test/debian"}})
	wantRules(t, learn(t, l, "pip"), port, "pip.host.internal:P GET,HEAD /simple/** via 127.0.0.1:P")
	wantRules(t, learn(t, l, "apt"), port, "public.test:80 GET,HEAD /debian/**", "vpn.test:443 GET,HEAD /security/** private")
	if p := learn(t, l, "go"); len(p.Allow) > 0 || !strings.Contains(p.Problem, "not installed") {
		t.Errorf("got %+v", p)
	}
}

func TestAnIndexCannotSendTheGuestJustAnywhere(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for _, link := range []string{"http://169.254.0.1/a/x.whl", "http://localhost:1/x.whl", "http://10.0.0.1/x.whl", "https://*/x.whl", "file:///x.whl"} {
		// The probe calls only the index, so none of these is ever dialled.
		url, port := index(t, map[string]string{"/pip/": "<a href='" + link + "'>"})
		wantRules(t, learn(t, image(Registries{Pip: url}), "pip"), port, "pip.host.internal:P GET,HEAD via 127.0.0.1:P")
	}
}

func TestProblemsAreToldAndRetried(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for page, want := range map[string]string{"401": "wants a sign-in", "<h1>Wi-Fi login": "not an npm registry's"} {
		url, _ := index(t, map[string]string{"/ms": page})
		broken := learn(t, image(Registries{NPM: url}), "npm")
		if len(broken.Allow) == 0 || !strings.Contains(broken.Problem, want) {
			t.Errorf("got %+v, want rules and %q", broken, want)
		}
		still, _ := Learner{}.Learn(t.Context(), []string{"npm"}, Set{"npm": broken})
		wantEqual(t, still["npm"], broken)
		good, _ := index(t, nil)
		mended, _ := image(Registries{NPM: good}).Learn(t.Context(), []string{"npm"}, Set{"npm": broken})
		wantEqual(t, mended["npm"].Problem, "")
	}
}

func TestAManagerThatHangsIsEnded(t *testing.T) {
	bin := t.TempDir()
	write(t, bin+"/npm", "#!/bin/sh\nsleep 1000 &\nwait\n")
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := (Learner{}).Learn(ctx, []string{"npm"}, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestDataFiles(t *testing.T) {
	wantEqual(t, Names(), []string{"anthropic", "apt", "cargo", "composer", "gem", "gemini", "github", "go", "gradle", "maven", "npm", "openai", "pip", "yarn"})
	for name, def := range definitions() {
		if _, known := managers[def.Manager]; known != (len(def.Index) > 0) || !known && len(def.Allow) == 0 {
			t.Errorf("%s needs either rules, or a manager and index rules", name)
		}
	}
	policy, err := egress.Compile(egress.Rules{Allow: learn(t, Learner{}, "github").Allow})
	if err != nil {
		t.Fatal(err)
	}
	for request, want := range map[string]egress.Verdict{
		"POST github.com/a/b.git/git-upload-pack":        egress.Allow,
		"POST github.com/a/b.git/git-receive-pack":       egress.Deny,
		"GET api.github.com/repos/a/b":                   egress.Allow,
		"POST github.com/a/b.git/info/lfs/objects/batch": egress.Allow,
		"POST github.com/a/b.git/info/lfs/locks":         egress.Deny,
		"PUT github-cloud.githubusercontent.com/a":       egress.Deny,
		"POST api.github.com/graphql":                    egress.Deny,
	} {
		method, url, _ := strings.Cut(request, " ")
		if d, _ := policy.Check("", method, url, time.Now()); d.Verdict != want {
			t.Errorf("%s is %s", request, d.Verdict)
		}
	}
}
