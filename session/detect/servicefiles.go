package detect

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cohort/session/config"
	"cohort/vm/lazy"
)

const maxServiceFiles = 32

var (
	// These say what a project runs beside itself. A real .env is never read.
	composeFile  = lazy.Compile(`^(docker-)?compose[\w.-]*\.ya?ml$`)
	settingsFile = lazy.Compile(`^(\.env\.(example|sample|template|dist)|schema\.prisma|database\.yml)$`)

	variableWithDefault = lazy.Compile(`\$\{\w+:?-([^{}]*)\}`)
	imageName           = lazy.Compile(`^(?:\S*/)?([a-z][\w.-]{0,60})`)
	// Only plain names are taken, as they go into commands.
	plainHostname = lazy.Compile(`^\w[\w.-]{0,62}$`)
)

// serviceFiles is what a project's compose files and examples of settings say, taken together.
type serviceFiles struct {
	// settings has one name=value a line, wherever and however a file had it.
	settings strings.Builder
	images   []string
	namesOf  map[string][]string // the services that run each image
}

// readServiceFiles also looks in the devcontainer's folder, which the tree leaves out.
func readServiceFiles(t *tree, devcontainerFolder string) *serviceFiles {
	files := slices.Clone(t.files)
	if devcontainerFolder != "." {
		entries, _ := fs.ReadDir(t, devcontainerFolder) // The devcontainer was read from there.
		for _, entry := range entries {
			files = append(files, path.Join(devcontainerFolder, entry.Name()))
		}
	}
	files = slices.DeleteFunc(files, func(file string) bool {
		known := composeFile().MatchString(path.Base(file)) || settingsFile().MatchString(path.Base(file))
		return !known || strings.Contains(file, "example") && sideFolder().MatchString(file)
	})
	s := &serviceFiles{namesOf: map[string][]string{}}
	for _, file := range files[:min(len(files), maxServiceFiles)] {
		var compose yaml.Node
		if text := t.text(file); settingsFile().MatchString(path.Base(file)) { // Rails's database.yml is a template, and no YAML.
			for name, value := range config.ParseDotenv(text) {
				s.add(name, value)
			}
		} else if err := yaml.Unmarshal([]byte(text), &compose); err != nil {
			t.note(unparsedFile, file, err)
		} else {
			s.addCompose(&compose)
			s.addServiceNames(&compose)
		}
	}
	return s
}

func withDefaults(value string) string { return variableWithDefault().ReplaceAllString(value, "$1") }

func (s *serviceFiles) add(name, value string) {
	s.settings.WriteString(strings.ReplaceAll(name+"="+withDefaults(value), "\n", " ") + "\n")
}

// imageOf returns an image's name without its registry, owner and tag.
func imageOf(reference string) string {
	if found := imageName().FindStringSubmatch(withDefaults(reference)); found != nil {
		return found[1]
	}
	return ""
}

// addCompose reads a shared block once, where it is written, however many services use it.
func (s *serviceFiles) addCompose(node *yaml.Node) {
	const mostImages, longestValue = 100, 1000
	for i, child := range node.Content {
		s.addCompose(child)
		value := cmp.Or(child.Alias, child).Value
		switch isValue := node.Kind == yaml.MappingNode && i%2 == 1; {
		case value == "" || len(value) > longestValue:
		case node.Kind == yaml.SequenceNode:
			name, rest, _ := strings.Cut(value, "=")
			s.add(name, rest)
		case isValue && node.Content[i-1].Value != "image":
			s.add(node.Content[i-1].Value, value)
		case isValue && imageOf(value) != "" && len(s.images) < mostImages:
			s.images = appendNew(s.images, imageOf(value))
		}
	}
}

func (s *serviceFiles) addServiceNames(node *yaml.Node) {
	var compose struct {
		Services map[string]struct{ Image string }
	}
	_ = node.Decode(&compose) // It keeps the services that have the right form.
	for name, service := range compose.Services {
		if image := imageOf(service.Image); plainHostname().MatchString(name) {
			s.namesOf[image] = append(s.namesOf[image], name)
		}
	}
}
