package preset

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
	"cohort/vm/lazy"
)

// A manager is what differs between package managers. Each part may be absent.
type manager struct {
	name string
	// program is what ask runs.
	program string
	// ask has the host's own copy say what it uses.
	ask func(context.Context, host) (answer, error)
	// unconfigured hides the user's settings from ask, to tell a mirror from the default.
	// Without it, the answer tells.
	unconfigured func(host) host
	// alwaysMirrored means that the guest's copy has another default.
	alwaysMirrored bool
	// inImage picks the indexes of the image's copy.
	inImage func(Registries) []string
	// downloads asks an index for the folders that its files are in.
	downloads func(context.Context, *probe) error
	// useMirror makes the guest's copy use these indexes.
	useMirror func(p *Preset, indexes []*url.URL, a answer)
}

// An answer is what a package manager says that it uses.
type answer struct {
	indexes []string
	others  []string          // more URLs that it reads below
	env     map[string]string // settings that go with the indexes
	// mirrorOf names the default index, if the manager says that the first one replaces it.
	mirrorOf string
}

var managers = map[string]manager{
	"apt": {name: "apt", inImage: func(r Registries) []string { return r.Apt }},
	"npm": {
		name: "npm", ask: askNPM, downloads: npmDownloads, inImage: npmInImage, useMirror: useNPMMirror,
		unconfigured: func(h host) host {
			return h.with("NPM_CONFIG_", "NPM_CONFIG_USERCONFIG=/nonexistent/user", "NPM_CONFIG_GLOBALCONFIG=/nonexistent/global")
		},
	},
	// Yarn's default is another name for npm's, so it is always sent to npm's choice.
	"yarn": {name: "npm", ask: askNPM, downloads: npmDownloads, inImage: npmInImage, useMirror: useYarnMirror, alwaysMirrored: true},
	"pip": {
		name: "pip", ask: askPip, downloads: pipDownloads, useMirror: usePipMirror,
		inImage:      func(r Registries) []string { return strings.Fields(r.Pip) },
		unconfigured: func(h host) host { return h.with("PIP_", "PIP_CONFIG_FILE="+os.DevNull) },
	},
	"go": {
		name: "go", program: "go", ask: askGo, downloads: goDownloads, useMirror: useGoMirror,
		unconfigured: func(h host) host { return h.with("GO", "GOENV=off") },
	},
	"cargo": {
		name: "cargo", program: "cargo", ask: askCargo, downloads: cargoDownloads, useMirror: useCargoMirror,
		unconfigured: func(h host) host { return h.with("CARGO_", "CARGO_HOME="+os.DevNull) },
	},
	"maven":  {name: "maven", program: "mvn", ask: askMaven, downloads: mavenDownloads, useMirror: useMavenMirror},
	"gradle": {name: "gradle", program: "gradle", ask: askGradle, downloads: mavenDownloads},
	"gem":    {name: "gem", program: "ruby", ask: askRuby, useMirror: useGemMirror},
	"composer": {
		name: "composer", program: "composer", ask: askComposer, useMirror: useComposerMirror,
		unconfigured: func(h host) host { return h.with("COMPOSER", "COMPOSER_HOME="+os.DevNull) },
	},
}

func npmInImage(r Registries) []string { return strings.Fields(r.NPM) }

// useNPMMirror also serves Bun and Deno. From version 11, pnpm has a variable of its own.
func useNPMMirror(p *Preset, indexes []*url.URL, _ answer) {
	p.Env = map[string]string{"NPM_CONFIG_REGISTRY": indexes[0].String(), "pnpm_config_registry": indexes[0].String()}
}

// useYarnMirror gives Yarn 1 a file, as its variable stops Yarn 2 to 3.4 from running.
func useYarnMirror(p *Preset, indexes []*url.URL, _ answer) {
	p.Env = map[string]string{"YARN_NPM_REGISTRY_SERVER": strings.TrimRight(indexes[0].String(), "/")}
	p.Setup = []string{`touch ~/.yarnrc && sed -i '/^registry /d' ~/.yarnrc && printf '\nregistry "%s"\n' ` + shellWord(indexes[0]) + " >>~/.yarnrc"}
	if indexes[0].Scheme == "http" {
		p.Env["YARN_UNSAFE_HTTP_WHITELIST"] = indexes[0].Hostname()
	}
}

func shellWord(u *url.URL) string { return "'" + strings.ReplaceAll(u.String(), "'", "%27") + "'" }

var npmRegistry = lazy.Compile(`(?m)^registry = "(.*)"\s*$`)

// askNPM reads the long listing, which masks a password in the registry's URL.
// Every other way of asking then withholds the whole URL.
func askNPM(ctx context.Context, h host) (answer, error) {
	out, _, err := h.run(ctx, "npm", "config", "list", "--long", "--json=false", "--no-update-notifier", "--logs-max=0")
	if err != nil {
		return answer{}, err
	}
	found := npmRegistry().FindStringSubmatch(WithoutLogins(out))
	if found == nil || strings.Contains(found[1], "***") {
		return answer{}, errors.New("it keeps the URL secret")
	}
	return answer{indexes: found[1:]}, nil
}

var (
	pipSetting = lazy.Compile(`(?m)^(\S+index-url)='(.*)'$`)
	pipDefault = lazy.Compile(`--index-url <url>[^(]*\(default:?\s+(\S+)\)`)
)

func askPip(ctx context.Context, h host) (answer, error) {
	program := "pip3"
	if _, err := h.lookPath(program); err != nil {
		program = "pip"
	}
	out, _, err := h.run(ctx, program, "config", "list")
	if err != nil {
		return answer{}, err
	}
	settings := map[string]string{}
	for _, found := range pipSetting().FindAllStringSubmatch(out, -1) {
		settings[found[1]] = strings.ReplaceAll(found[2], `\n`, " ")
	}
	setting := func(name string) string {
		return cmp.Or(settings[":env:."+name], settings["install."+name], settings["global."+name])
	}
	index := setting("index-url")
	if index == "" {
		// Only its help tells pip's default.
		help, _, err := h.with("", "COLUMNS=1000").run(ctx, program, "install", "--help")
		if err != nil {
			return answer{}, err
		}
		if found := pipDefault().FindStringSubmatch(help); found != nil {
			index = found[1]
		}
	}
	return answer{indexes: strings.Fields(index + " " + setting("extra-index-url"))}, nil
}

func usePipMirror(p *Preset, indexes []*url.URL, _ answer) {
	p.Env = map[string]string{}
	for _, name := range []string{"PIP_INDEX_URL", "UV_DEFAULT_INDEX", "PDM_PYPI_URL", "PIPENV_PYPI_MIRROR", "POETRY_PYPI_MIRROR_URL"} {
		p.Env[name] = indexes[0].String()
	}
	add := func(name, word string) { p.Env[name] = strings.TrimSpace(p.Env[name] + " " + word) }
	for i, index := range indexes {
		if i > 0 {
			add("PIP_EXTRA_INDEX_URL", index.String())
		}
		if index.Scheme == "http" {
			add("PIP_TRUSTED_HOST", index.Host)
		}
	}
}

func askGo(ctx context.Context, h host) (answer, error) {
	out, _, err := h.with("", "GOTOOLCHAIN=local").run(ctx, "go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY")
	if err != nil {
		return answer{}, err
	}
	var a answer
	if err := json.Unmarshal([]byte(out), &a.env); err != nil {
		return answer{}, err
	}
	for _, proxy := range strings.FieldsFunc(a.env["GOPROXY"], func(r rune) bool { return r == ',' || r == '|' }) {
		if proxy = strings.TrimSpace(proxy); proxy != "direct" && proxy != "off" {
			a.indexes = append(a.indexes, withScheme(proxy))
		}
	}
	// GOSUMDB is "off", or "name[+key] [url]".
	switch database := strings.Fields(a.env["GOSUMDB"]); {
	case len(database) == 2:
		a.others = database[1:]
		a.env["GOSUMDB"] = database[0] + " " + WithoutLogins(database[1])
	case len(database) == 1 && database[0] != "off":
		name, _, _ := strings.Cut(database[0], "+")
		a.others = []string{withScheme(name)}
	}
	return a, nil
}

var login = lazy.Compile(`://[^/\s]*@`)

// WithoutLogins takes the user and password out of each URL in text. A mirror's often has them.
func WithoutLogins(text string) string { return login().ReplaceAllString(text, "://") }

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "https://" + address
}

func useGoMirror(p *Preset, indexes []*url.URL, a answer) {
	var proxies []string
	for _, index := range indexes {
		proxies = append(proxies, index.String())
	}
	if strings.HasSuffix(a.env["GOPROXY"], "direct") {
		proxies = append(proxies, "direct")
	}
	p.Env = map[string]string{"GOPROXY": strings.Join(proxies, ",")}
	for _, name := range []string{"GOSUMDB", "GONOSUMDB", "GONOPROXY"} {
		if a.env[name] != "" {
			p.Env[name] = a.env[name]
		}
	}
}

const cargoManifest = `package = { name = "p", version = "0.0.0" }
lib.path = "p.rs"
dependencies.cohort-probe = "1"
workspace = {}
`

var cargoIndex = lazy.Compile("`(https?://[^`]+/)(?:config\\.json|co/ho/cohort-probe)`")

// askCargo has cargo resolve a dependency through a proxy that cannot exist.
// Stable cargo has no command that prints its index, but that failure names it,
// after any source replacement and with no connection made.
func askCargo(ctx context.Context, h host) (answer, error) {
	dir, err := folderWith("Cargo.toml", cargoManifest)
	if err != nil {
		return answer{}, err
	}
	defer os.RemoveAll(dir)
	manifest := filepath.Join(dir, "Cargo.toml")
	if slices.Contains(h.env, "CARGO_HOME="+os.DevNull) { // cargo must be able to write there
		h = h.with("", "CARGO_HOME="+dir)
	}
	_, complaint, err := h.run(ctx, "cargo", "generate-lockfile", "--manifest-path", manifest, "--color=never",
		"--config", `http.proxy="none://none"`, "--config", "net.retry=0", "--config", "net.offline=false", "--config", "net.git-fetch-with-cli=false")
	if found := cargoIndex().FindStringSubmatch(complaint); found != nil {
		return answer{indexes: found[1:]}, nil
	}
	if errors.Is(err, errNotInstalled) {
		return answer{}, err
	}
	return answer{}, errors.New("it names no sparse index")
}

// useCargoMirror writes a file, as no variable can replace a source. Cargo reads
// /.cargo from any folder, and the guest user's own settings stay untouched.
func useCargoMirror(p *Preset, indexes []*url.URL, _ answer) {
	config := "source = { crates-io.replace-with = \"mirror\", mirror.registry = " + tomlfile.Quote("sparse+"+indexes[0].String()) + " }"
	p.Start = []string{fmt.Sprintf("sudo mkdir -p /.cargo && echo '%s' | sudo tee /.cargo/config.toml >/dev/null",
		strings.ReplaceAll(config, "'", "%27"))}
}
