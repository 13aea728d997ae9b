package detect

import (
	"cmp"
	"embed"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
	"cohort/session/devcontainer"
	"cohort/vm/lazy"
)

// maxFolders is how many folders of one toolchain are set up.
const maxFolders = 8

// A toolchain is one data file. The file's name is the one that a devcontainer's Feature uses.
type toolchain struct {
	name string
	// Files are patterns for the files that mark a folder as one of its projects. Inside
	// such a folder, another counts only if it has one of Locks.
	Files []string `toml:"files"`
	Locks []string `toml:"locks"`
	// Needs are the packages that the steps rely on, and that only the default image is sure to have.
	Needs []string `toml:"needs"`
	// Tools has the toolchain's own first.
	Tools []tool `toml:"tool"`
	Steps []step `toml:"step"`
}

// A step adds to the draft, in each folder of its toolchain. Its texts are templates: see scope.
// One that comes out empty is left out.
type step struct {
	// If is a condition, written without braces. Of the steps with the same OneOf, the first that holds is taken.
	If    string `toml:"if" text:"raw"`
	OneOf string `toml:"one_of"`

	Image    string   `toml:"image"`
	Packages []string `toml:"packages"`
	// Install has commands that install tools. Those of Setup run in the folder, after them.
	Install []string          `toml:"install" text:"raw"`
	Setup   []string          `toml:"setup" text:"raw"`
	Env     map[string]string `toml:"env" text:"raw"`
	// Path is a folder of programs, below the step's folder or below ~.
	Path string `toml:"path"`

	Exclude   []string   `toml:"exclude"`
	Presets   []string   `toml:"presets"`
	Downloads []download `toml:"downloads"`
	// Registries find the URLs of those that the project names itself.
	Registries []source `toml:"registries"`
	// Subdomains allows those of the Registries too.
	Subdomains bool   `toml:"subdomains"`
	Note       string `toml:"note" text:"raw"`
}

// A download is where a toolchain comes from.
type download struct {
	Why  string `toml:"why"`
	Host string `toml:"host"`
	Path string `toml:"path"`
}

func (s step) installs() bool {
	return s.Image != "" || len(s.Packages)+len(s.Install)+len(s.Setup) > 0
}

//go:embed toolchains/*.toml
var toolchainFiles embed.FS

func loadToolchains() (all []toolchain) {
	files, _ := fs.Glob(toolchainFiles, "toolchains/*.toml") // The pattern is valid.
	for _, file := range files {
		tc := toolchain{name: strings.TrimSuffix(path.Base(file), ".toml")}
		text, _ := toolchainFiles.ReadFile(file) // It is embedded.
		if _, err := tomlfile.Decode(file, text, &tc, nil); err != nil {
			panic(err)
		}
		all = append(all, tc)
	}
	return all
}

// addToolchains proposes what builds the project.
func (d *draft) addToolchains(t *tree, container *devcontainer.Config) {
	unknown := maps.Clone(t.managedTools("."))
	var setup []string // It follows every install, as one language's build may call another's tool.
	for _, tc := range loadToolchains() {
		for _, tl := range tc.Tools {
			maps.DeleteFunc(unknown, func(name string, _ statement) bool { return slices.Contains(tl.Managed, name) })
		}
		setup = append(setup, d.addToolchain(t, tc, container)...)
	}
	d.Setup = append(d.Setup, setup...)
	if container.HasImage() {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(unknown)) {
		d.note("%s names %.60s, which is not installed. Add it to packages or setup.", unknown[name].file, name)
	}
}

// addToolchain returns the commands that set the project's folders up.
func (d *draft) addToolchain(t *tree, tc toolchain, container *devcontainer.Config) (setup []string) {
	_, isFeature := container.Toolchains[tc.name]
	inImage := container.HasImage() && !isFeature
	folders := tc.folders(t)
	toolsOnly := len(folders) == 0 || container.HasImage() && len(container.Setup) > 0
	if len(folders) == 0 && (isFeature || len(tc.Tools) > 0 && len(tc.Tools[0].pins(t, ".")) > 0) {
		folders = []string{"."}
	}
	if len(folders) == 0 {
		return nil
	}
	if container.HasImage() && isFeature {
		d.Sandbox.Packages = appendNew(d.Sandbox.Packages, tc.Needs...)
		d.addToPath(".", "~/.local/bin")
	}
	versions := tc.chooseVersions(t, folders, container)
	for _, folder := range folders {
		s := scope{t, folder, versions, container.HasImage()}
		for _, st := range s.steps(tc.Steps) {
			if inImage && st.installs() || container.HasImage() && st.Image != "" {
				continue
			}
			d.addStep(s, st)
			for _, command := range s.expandAll(st.Setup) {
				if !toolsOnly {
					setup = append(setup, inFolder(folder, command))
				}
			}
		}
	}
	return setup
}

// chooseVersions returns each tool's version. A dev container's image has its own, unless a Feature adds the toolchain.
func (tc toolchain) chooseVersions(t *tree, folders []string, container *devcontainer.Config) map[string]string {
	featureVersion, isFeature := container.Toolchains[tc.name]
	versions := map[string]string{}
	s := scope{t, folders[0], versions, container.HasImage()}
	for i, tl := range tc.Tools {
		var first []statement
		if i == 0 {
			first = []statement{{container.File, featureVersion}}
		}
		if container.HasImage() {
			tl.Have = nil
		}
		for word, meaning := range tl.Aliases {
			tl.Aliases[word] = s.expand(meaning)
		}
		if versions[tl.Name] = ""; isFeature || !container.HasImage() {
			versions[tl.Name] = tl.chooseForAll(t, folders, first)
		}
	}
	for _, tl := range slices.Backward(tc.Tools) {
		versions[tl.Name] = cmp.Or(versions[tl.Name], s.expand(tl.Default))
	}
	return versions
}

// chooseForAll takes the version of the first folder that needs a particular one.
func (tl tool) chooseForAll(t *tree, folders []string, first []statement) (version string) {
	for _, folder := range folders {
		own := tl.choose(t, slices.Concat(first, tl.statements(t, folder)))
		if version = cmp.Or(version, own); own != "" && !sameSeries(own, version) {
			t.note("%s needs %s %s, but the sandbox gets one version, which is %s.", folder, tl.Title, own, version)
		}
	}
	return version
}

func (d *draft) addStep(s scope, st step) {
	d.Sandbox.Image = cmp.Or(d.Sandbox.Image, s.expand(st.Image))
	d.Sandbox.Packages = appendNew(d.Sandbox.Packages, s.expandAll(st.Packages)...)
	d.Setup = appendNew(d.Setup, s.expandAll(st.Install)...)
	d.Presets, d.Exclude = appendNew(d.Presets, st.Presets...), appendNew(d.Exclude, st.Exclude...)
	d.addToPath(s.folder, st.Path)
	for name, value := range st.Env {
		if value = s.expand(value); value != "" && d.Env[name] == "" {
			d.Env[name] = value
		}
	}
	for _, dl := range st.Downloads {
		if !slices.ContainsFunc(d.Downloads, func(old download) bool { return old.Host == dl.Host && old.Path == dl.Path }) {
			d.Downloads = append(d.Downloads, download{s.expand(dl.Why), dl.Host, dl.Path})
		}
	}
	for _, src := range st.Registries {
		d.addNamedRegistries(src.read(s.tree, s.folder), st.Subdomains)
	}
	if note := s.expand(st.Note); note != "" {
		d.note("%s", note)
	}
}

func (d *draft) addToPath(folder, programs string) {
	if inHome, ok := strings.CutPrefix(programs, "~"); ok {
		d.path = appendNew(d.path, "${containerEnv:HOME}"+inHome)
	} else if programs != "" {
		d.path = appendNew(d.path, path.Join("/workspace", folder, programs))
	}
}

var (
	plainFolder = lazy.Compile(`^(\.|[\pL\pN_@][\pL\pN_@ ./+-]*)$`)
	// A project in one of these is not the one that people work on.
	sideFolder = lazy.Compile(`(?i)(^|/)(docs?|examples?|samples?|demos?|tests?|e2e|bench(es|marks?)?|templates?|fuzz|build)(/|$)`)
)

// folders lists the toolchain's projects, shallowest first.
func (tc toolchain) folders(t *tree) (folders []string) {
	for _, file := range t.files {
		folder := path.Dir(file)
		if !matchesAny(path.Base(file), tc.Files...) || slices.Contains(folders, folder) || sideFolder().MatchString(folder) {
			continue
		}
		nested := slices.ContainsFunc(folders, func(outer string) bool { return outer == "." || strings.HasPrefix(folder, outer+"/") })
		switch {
		case nested && len(t.find(folder, tc.Locks...)) == 0:
		case !plainFolder().MatchString(folder):
			t.note("%.200q is not set up, as its name is not safe in a command.", folder)
		case len(folders) == maxFolders:
			t.note("Only the first %d projects like %s are set up.", maxFolders, file)
			return folders
		default:
			folders = append(folders, folder)
		}
	}
	return folders
}

func inFolder(folder, command string) string {
	if folder == "." {
		return command
	}
	if strings.Contains(folder, " ") {
		folder = "'" + folder + "'"
	}
	return "cd " + folder + " && " + command
}
