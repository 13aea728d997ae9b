// Package devcontainer reads a project's devcontainer.json, and says what a cohort.toml
// needs to give the same environment. The file is hostile: nothing here runs any of it,
// reads a file outside the project, or looks at the host's variables.
//
// The package holds no state and starts no goroutines.
package devcontainer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"

	"cohort/session/config"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Config is a devcontainer.json in the terms of cohort.toml. What the file lacks is zero.
type Config struct {
	File string // relative to the project

	Image        string
	Build        config.Build
	User         string
	Env          map[string]string
	Ports        []int
	CPUs         int
	Memory, Disk config.Size
	Packages     []string
	// Toolchains has the version that a Feature asks for, or "", by names such as "node".
	Toolchains   map[string]string
	Setup, Start []string

	// Notes say what was left out or changed. Each is one line, fit for a terminal.
	Notes []string
}

// HasImage reports whether the sandbox gets another image than the default one.
func (c *Config) HasImage() bool { return c.Image != "" || c.Build.Dockerfile != "" }

// written is the part of the format that Cohort follows.
type written struct {
	Image string
	Build struct {
		Dockerfile, Context, Target string
		Args                        map[string]scalar
		Options                     []string
	}
	DockerFile, Context string // the older spelling of Build
	DockerComposeFile   oneOrMore[string]
	Service             string

	ContainerUser, RemoteUser       string
	ContainerEnv                    map[string]scalar
	RemoteEnv                       map[string]*scalar
	ForwardPorts, AppPort           oneOrMore[scalar]
	WorkspaceFolder, WorkspaceMount string
	Features                        map[string]any
	HostRequirements                struct {
		CPUs, Memory, Storage scalar
		GPU                   any
	}

	OnCreateCommand, UpdateContentCommand, PostCreateCommand command
	PostStartCommand, PostAttachCommand                      command
}

// A scalar is text, for which people also write a number or a boolean.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if !bytes.ContainsAny(data[:1], `"[{n`) {
		data = strconv.AppendQuote(nil, string(data))
	}
	return json.Unmarshal(data, (*string)(s))
}

type oneOrMore[T any] []T

func (o *oneOrMore[T]) UnmarshalJSON(data []byte) error {
	if !bytes.ContainsAny(data[:1], "[n") {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]T)(o))
}

// A reader fills a Config from one file.
type reader struct {
	Config
	dir string
	// mount is where the file expects the project, if it says. folder is where its commands run.
	mount, folder string
}

// Read returns the configuration of the project in dir, or nil if it has none.
func Read(dir string) (*Config, error) {
	files := find(dir)
	if len(files) == 0 {
		return nil, nil
	}
	r := reader{dir: dir, Config: Config{File: files[0], Env: map[string]string{}, Toolchains: map[string]string{}}}
	var file written
	var keys map[string]any
	if err := r.decode(&file, &keys); err != nil {
		return nil, err
	}
	if len(files) > 1 {
		r.note("it is the one that was read. These were not: %.300s", strings.Join(files[1:], ", "))
	}
	r.placeWorkspace(file)
	if err := r.addImage(file); err != nil {
		return nil, err
	}
	r.addUser(file)
	r.addEnv(file)
	r.addPorts(slices.Concat(file.ForwardPorts, file.AppPort))
	r.addRequirements(file)
	r.addFeatures(file.Features)
	r.addCommands(file)
	r.noteRefused(keys)
	return &r.Config, nil
}

// find lists the project's files in the order of the specification.
func find(dir string) (files []string) {
	for _, pattern := range []string{".devcontainer/devcontainer.json", ".devcontainer.json", ".devcontainer/*/devcontainer.json"} {
		found, _ := fs.Glob(os.DirFS(dir), pattern) // The patterns are valid.
		files = append(files, found...)
	}
	return files
}

func (r *reader) decode(into ...any) error {
	text, err := config.ReadText(r.dir, r.File)
	if err != nil {
		return err
	}
	// The parser recurses, and wants a last comment to end its line.
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > 10_000 {
		return r.mistake("it has more than 10,000 lists and objects").Hint("Shorten it")
	}
	if text, err = hujson.Standardize(append(text, '\n')); err != nil {
		return r.mistake("%s", strings.TrimPrefix(err.Error(), "hujson: ")).Hint("Correct it. It is JSON, and may have comments and trailing commas")
	}
	for _, target := range into {
		err := json.Unmarshal(text, target)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return r.mistake("%s cannot be a JSON %s", cmp.Or(lowerFirsts(wrong.Field), "the whole file"), wrong.Value).
				Hint("Write it as the Dev Container specification has it")
		} else if err != nil {
			return r.mistake("%s", err).Hint("Correct it")
		}
	}
	return nil
}

// lowerFirsts spells a path of Go's fields as the file does.
func lowerFirsts(field string) string {
	var names []string
	for name := range strings.FieldsFuncSeq(field, func(c rune) bool { return c == '.' }) {
		names = append(names, strings.ToLower(name[:1])+name[1:])
	}
	return strings.Join(names, ".")
}

func (r *reader) mistake(format string, args ...any) *problem.Error {
	return problem.New("%s", safetext.Escaped(r.File+": "+fmt.Sprintf(format, args...)))
}

func (r *reader) note(format string, args ...any) {
	const most = 100
	if note := safetext.Escaped(r.File + ": " + fmt.Sprintf(format, args...)); len(r.Notes) < most && !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	} else if len(r.Notes) == most {
		r.Notes = append(r.Notes, safetext.Escaped(r.File)+": more is left out than can be listed")
	}
}

func (r *reader) addImage(file written) (err error) {
	folder, build := path.Dir(r.File), file.Build
	if len(build.Options) > 0 {
		r.note("build.options is left out: %.200s", strings.Join(build.Options, " "))
	}
	switch dockerfile := cmp.Or(build.Dockerfile, file.DockerFile); {
	case len(file.DockerComposeFile) > 0:
		return r.addService(file.DockerComposeFile, file.Service)
	case dockerfile != "":
		r.Build.Target = r.expand(build.Target)
		for name, value := range sorted(build.Args) {
			r.addArg(name, string(value))
		}
		return r.setBuildPaths(r.resolve(folder, dockerfile), r.resolve(folder, cmp.Or(build.Context, file.Context)))
	}
	return r.setImage(r.expand(file.Image))
}

func (r *reader) setImage(image string) error {
	// To cohort.toml, such a name would be a file of the host's.
	if image != "" && image != "debian" && config.ResolveImage(r.dir, image) != image || filepath.IsAbs(image) {
		return r.mistake("%.100q is not an image's name", image).Hint("Write it as for `docker pull`")
	}
	if r.Image = image; image == "debian" { // which is the default image's name there
		r.Image += ":latest"
	}
	return nil
}

// addArg leaves an argument that only the host could fill to the Dockerfile's default.
func (r *reader) addArg(name, value string) {
	if expanded := r.expand(value); expanded != "" || value == "" {
		if r.Build.Args == nil {
			r.Build.Args = map[string]string{}
		}
		r.Build.Args[name] = expanded
	}
}

// resolve makes a path that was written in a file in folder relative to the project.
func (r *reader) resolve(folder, name string) string {
	name = strings.ReplaceAll(r.expand(name), `\`, "/")
	if rest, ok := strings.CutPrefix(name+"/", workspace+"/"); ok {
		return path.Join(".", rest)
	} else if path.IsAbs(name) {
		return name
	}
	return path.Join(folder, name)
}

func (r *reader) setBuildPaths(dockerfile, context string) error {
	for _, name := range []string{dockerfile, context} {
		if !filepath.IsLocal(name) {
			return r.mistake("the build reads %.100q, which is outside the project", name).Hint("Run this in the folder that holds all that the build needs")
		}
	}
	r.Build.Dockerfile, r.Build.Context = dockerfile, context
	return nil
}

func (r *reader) addUser(file written) {
	user, _, _ := strings.Cut(cmp.Or(r.expand(file.RemoteUser), r.expand(file.ContainerUser), r.User), ":")
	switch r.User = ""; {
	case !r.HasImage():
		if user != "" {
			r.note("the user %.60q is left out, as no image is named", user)
		}
	case user == "" || config.IsUserName(user):
		r.User = cmp.Or(user, config.ImageUser)
	default:
		r.User = config.ImageUser
		r.note("%.60q is not a user's name, so the image's own user is taken", user)
	}
}

func (r *reader) addPorts(ports []scalar) {
	for _, entry := range ports {
		// It is PORT, HOST:PORT, or as for `docker run -p`, which ends in the container's.
		parts := strings.Split(strings.TrimSuffix(r.expand(string(entry)), "/tcp"), ":")
		port, err := strconv.ParseUint(parts[len(parts)-1], 10, 16)
		switch own := len(parts) != 2 || parts[0] == "localhost" || strings.Trim(parts[0], "0123456789.") == ""; {
		case err != nil || port == 0 || !own || len(r.Ports) == config.MaxPorts:
			r.note("the port %.60q is not forwarded. Up to %d single TCP ports of the sandbox itself can be", entry, config.MaxPorts)
		case !slices.Contains(r.Ports, int(port)):
			r.Ports = append(r.Ports, int(port))
		}
	}
}

// addRequirements takes the file's least sizes where they are above the defaults.
func (r *reader) addRequirements(file written) {
	needs, usual := file.HostRequirements, config.DefaultResources()
	if cpus, _ := strconv.ParseUint(string(needs.CPUs), 10, 8); int(cpus) > usual.CPUs {
		r.CPUs = int(cpus)
	}
	above := func(text scalar, usual int64) (size config.Size) {
		if text != "" && (size.UnmarshalText([]byte(text)) != nil || size > config.TiB) {
			r.note("the size %.30q in hostRequirements is left out", text)
		} else if int64(size) > usual {
			return size
		}
		return 0
	}
	r.Memory, r.Disk = above(needs.Memory, usual.MemoryBytes), above(needs.Storage, usual.DiskBytes)
	if asksForSomething(needs.GPU) && needs.GPU != "optional" {
		r.note("it asks for a GPU, which no sandbox has")
	}
}

// refused has the keys that would reach the host or weaken the sandbox, with what to do instead.
var refused = map[string]string{
	"initializeCommand": "It would run on your machine. If you need it, read it and run it yourself",
	"mounts":            "To give the sandbox a copy of a folder, add a [[mount]]",
	"runArgs":           "A sandbox takes no options of Docker's",
	"privileged":        "In a VM, root has every privilege already",
	"capAdd":            "In a VM, root has every capability already",
	"securityOpt":       "A project cannot loosen the sandbox",
	"secrets":           "Lease each with a [[credential]]",
}

func (r *reader) noteRefused(keys map[string]any) {
	var others []string
	others, r.Notes = r.Notes, nil // These come first, so that no flood of others hides them.
	for key, advice := range sorted(refused) {
		if value := keys[key]; asksForSomething(value) {
			var text strings.Builder
			encoder := json.NewEncoder(&text)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(value) // It came from JSON.
			r.note("%s is left out: %.200s. %s", key, strings.TrimSpace(text.String()), advice)
		}
	}
	r.Notes = append(r.Notes, others...)
}

func asksForSomething(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return value != nil && value != false && value != ""
}

// sorted ranges over a map by its keys, so that the result is the same each time.
func sorted[V any](m map[string]V) func(func(string, V) bool) {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}
