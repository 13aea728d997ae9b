package config

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"cohort/vm/lazy"
)

// A project's files go into commands, so only a plain version is taken from them.
var (
	plainVersion   = lazy.Compile(`^[v^~=]*(\d+(?:\.\d+){0,2})(?:\.[x*])*$`)
	managerVersion = lazy.Compile(`^(pnpm|yarn)@(\d+\.\d+\.\d+)(?:\+.*)?$`)
	leastVersion   = lazy.Compile(`^>= ?v?(\d+)[\d.]*$`)
	plainFolder    = lazy.Compile(`^\w[\w./-]*$`)
)

// installTool needs no root, and ~/.local/bin is on the PATH.
const installTool = "npm install --global --prefix ~/.local "

// What the default image has or can install. Another version must be downloaded.
const (
	imageNode   = "20"
	imagePython = "3.13"
)

// A tree is a project's files, as survey found them.
type tree struct {
	dir   string
	files []string
}

func (t tree) has(name string) bool { return slices.Contains(t.files, name) }

// text is empty for a file that cannot be read, which then asks for nothing.
func (t tree) text(name string) string {
	data, _ := readInside(t.dir, name)
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
}

// pinned returns the version in the first of the files that has one, or else the tool's in asdf's or mise's file.
func (t tree) pinned(tool string, files ...string) string {
	candidates := mapped(files, t.text)
	entry := regexp.MustCompile(`(?m)^(?:` + tool + `)[ \t=]+["']?([^\s"']+)`)
	for _, name := range []string{".tool-versions", "mise.toml", ".mise.toml"} {
		if found := entry.FindStringSubmatch(t.text(name)); found != nil {
			candidates = append(candidates, found[1])
		}
	}
	return cmp.Or(mapped(candidates, versionIn)...)
}

func versionIn(text string) string {
	if found := plainVersion().FindStringSubmatch(text); found != nil {
		return found[1]
	}
	return ""
}

// addToolchains proposes what builds the project.
func (d *draft) addToolchains(t tree) {
	if t.has("package.json") {
		d.Setup = slices.Concat(d.Start, nodeSetup(t)) // A private registry's sign-in comes first.
	}
	d.addGo(t)
	d.addPython(t)
	if t.has("Cargo.toml") {
		d.addRust(t)
	}
}

func nodeSetup(t tree) (setup []string) {
	var manifest struct {
		PackageManager string
		Engines, Volta struct{ Node string }
	}
	_ = json.Unmarshal([]byte(t.text("package.json")), &manifest) // The lock file then names the manager.
	node := cmp.Or(t.pinned("node|nodejs", ".nvmrc", ".node-version"), versionIn(manifest.Volta.Node), versionIn(manifest.Engines.Node))
	if least := leastVersion().FindStringSubmatch(manifest.Engines.Node); node == "" && least != nil && len(least[1]) == len(imageNode) && least[1] > imageNode {
		node = least[1]
	}
	if node != "" {
		setup = []string{installTool + "node@" + node}
	}
	manager, version := "", "latest"
	if found := managerVersion().FindStringSubmatch(manifest.PackageManager); found != nil {
		manager, version = found[1], found[2]
	}
	switch {
	case manager == "pnpm" || t.has("pnpm-lock.yaml") || t.has("pnpm-workspace.yaml"):
		return append(setup, installTool+"pnpm@"+strings.Replace(version, "latest", "10", 1), "pnpm install")
	case manager == "yarn" && !strings.HasPrefix(version, "1."):
		return append(setup, installTool+"@yarnpkg/cli-dist@"+version, "yarn install")
	case manager == "yarn" || t.has("yarn.lock"):
		return append(setup, installTool+"yarn@"+version, "yarn install")
	case t.has("package-lock.json"):
		return append(setup, "npm ci")
	}
	return append(setup, "npm install --no-package-lock")
}

func (d *draft) addGo(t tree) {
	const mostModules = 8
	var downloads []string
	for _, file := range t.files {
		if folder := filepath.Dir(file); filepath.Base(file) == "go.mod" && plainFolder().MatchString(folder) && len(downloads) < mostModules {
			downloads = append(downloads, "go -C "+folder+" mod download")
		}
	}
	if t.has("go.mod") || t.has("go.work") {
		downloads = []string{"go mod download"}
	}
	if len(downloads) > 0 {
		// Debian's Go fetches the version that go.mod asks for.
		d.Packages, d.Env["GOTOOLCHAIN"] = append(d.Packages, "golang-go"), "auto"
		d.Setup = append(d.Setup, downloads...)
	}
}

func (d *draft) addPython(t tree) {
	const installUV = "pip install --user --break-system-packages uv"
	wanted := pythonRequirements(t)
	if len(wanted) == 0 && !t.has("uv.lock") {
		return
	}
	version := t.pinned("python", ".python-version")
	if version == "3" || strings.HasPrefix(version+".", imagePython+".") {
		version = ""
	}
	python := ""
	if version != "" {
		python = " --python " + version
		d.Downloads = append(d.Downloads,
			download{"uv fetches Python " + version + " from here,", "releases.astral.sh", "/github/python-build-standalone/**"},
			download{"or from here,", "github.com", "/astral-sh/python-build-standalone/releases/download/**"},
			download{"which redirects here.", "release-assets.githubusercontent.com", "/**"})
	}
	switch {
	case t.has("uv.lock"):
		d.Setup = append(d.Setup, installUV, "~/.local/bin/uv sync --frozen"+python+strings.Join(mapped(testExtras(t), func(e string) string { return " --extra " + e }), ""))
	case version != "":
		d.Setup = append(d.Setup, installUV, "~/.local/bin/uv venv --allow-existing"+python, "~/.local/bin/uv pip install "+strings.Join(wanted, " "))
	default:
		d.Setup = append(d.Setup, "python3 -m venv .venv", ".venv/bin/pip install "+strings.Join(wanted, " "))
	}
}

// testSets are the names under which projects list what their tests need.
var testSets = []string{"dev", "test", "tests", "testing"}

type pyproject struct {
	Project *struct {
		Extras map[string]any `toml:"optional-dependencies"`
	}
	BuildSystem map[string]any `toml:"build-system"`
	Groups      map[string]any `toml:"dependency-groups"`
}

func readPyproject(t tree) (p pyproject) {
	_ = toml.Unmarshal([]byte(t.text("pyproject.toml")), &p) // pip would refuse a broken one too.
	return p
}

func testSetsIn(sets map[string]any) []string {
	return slices.DeleteFunc(slices.Clone(testSets), func(name string) bool { return sets[name] == nil })
}

func testExtras(t tree) []string {
	if project := readPyproject(t).Project; project != nil {
		return testSetsIn(project.Extras)
	}
	return nil
}

// pythonRequirements returns pip's arguments for the project and its tests.
func pythonRequirements(t tree) (args []string) {
	for _, name := range slices.Concat([]string{"requirements.txt"}, mapped(testSets, func(set string) string { return "requirements-" + set + ".txt" })) {
		if t.has(name) {
			args = append(args, "-r "+name)
		}
	}
	p := readPyproject(t) // It may hold only tools' settings.
	switch extras := testExtras(t); {
	case len(extras) > 0:
		args = append(args, "-e '.["+strings.Join(extras, ",")+"]'")
	case p.BuildSystem != nil, !t.has("requirements.txt") && (p.Project != nil || t.has("setup.py")):
		args = append(args, "-e .")
	}
	return append(args, mapped(testSetsIn(p.Groups), func(group string) string { return "--group " + group })...)
}

// addRust leaves the version to rustup, which reads the project's own file.
func (d *draft) addRust(t tree) {
	switch version := t.pinned("rust"); {
	case t.has("rust-toolchain.toml") || t.has("rust-toolchain"):
		d.Setup = append(d.Setup, "cargo --version")
	case version != "":
		d.Setup = append(d.Setup, "rustup default "+version)
	default:
		d.Packages = append(d.Packages, "cargo")
		return
	}
	d.Packages = append(d.Packages, "rustup", "gcc", "libc6-dev")
	d.Downloads = append(d.Downloads, download{"rustup fetches the project's Rust from here.", "static.rust-lang.org", "/dist/**"})
}
