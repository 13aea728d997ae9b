package devcontainer

import (
	_ "embed" // for the table of Features
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"cohort/session/config"
)

//go:embed features.toml
var featureTable []byte

// A standIn is one entry of features.toml, which explains the fields.
type standIn struct {
	Packages        []string
	Toolchain, Note string
	Options         map[string][]string
	Listed          string
}

func (r *reader) addFeatures(features map[string]any) {
	var standIns map[string]standIn
	if err := toml.Unmarshal(featureTable, &standIns); err != nil {
		panic(err)
	}
	for id, value := range sorted(features) {
		name, _, _ := strings.Cut(path.Base(strings.ToLower(id)), "@")
		name, _, _ = strings.Cut(name, ":")
		s, known := standIns[name]
		options, isObject := value.(map[string]any)
		if version, isText := value.(string); !isObject && isText {
			options = map[string]any{"version": version}
		}
		switch {
		case value == false || options["version"] == "none":
		case !known || strings.HasPrefix(id, "."): // One in the project is its own, whatever its name.
			r.note("the Feature %.150s cannot be installed. Add what it gives to packages or setup", id)
		default:
			r.addFeature(id, s, options)
		}
	}
	slices.Sort(r.Packages)
	r.Packages = slices.Compact(r.Packages)
}

func (r *reader) addFeature(id string, s standIn, options map[string]any) {
	r.Packages = append(r.Packages, s.Packages...)
	if s.Note != "" {
		r.note("the Feature %.150s %s", id, s.Note)
	}
	if s.Toolchain != "" {
		r.Toolchains[s.Toolchain] = ""
	}
	var leftOut []string
	for option, value := range sorted(options) {
		switch text := r.expand(fmt.Sprint(value)); {
		case option == "version" && slices.Contains([]string{"latest", "os-provided", "system"}, text):
		case option == "version" && s.Toolchain != "":
			r.Toolchains[s.Toolchain] = text
		case option == s.Listed:
			r.addListed(text)
		case s.Options[option] != nil && text == "true":
			r.Packages = append(r.Packages, s.Options[option]...)
		case text != "false" && text != "none" && text != "":
			leftOut = append(leftOut, option)
		}
	}
	if len(leftOut) > 0 {
		r.note("these options of the Feature %.150s are left out: %.200s", id, strings.Join(leftOut, ", "))
	}
}

func (r *reader) addListed(packages string) {
	for name := range strings.FieldsSeq(strings.ReplaceAll(packages, ",", " ")) {
		if config.IsPackageName(name) {
			r.Packages = append(r.Packages, name)
		} else {
			r.note("%.60q is left out, as it is not a package's name", name)
		}
	}
}
