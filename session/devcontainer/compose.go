package devcontainer

import (
	"cmp"
	"context"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cohort/session/config"
	"cohort/session/workspace/git"
	"cohort/vm/lazy"
)

// A service is what a compose file says of one container.
type service struct {
	Image, User string
	Build       serviceBuild
	Environment pairs
	Rest        map[string]yaml.Node `yaml:",inline"`
}

type serviceBuild struct {
	Context, Dockerfile, Target string
	Args                        pairs
}

func (b *serviceBuild) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&b.Context)
	}
	type fields serviceBuild
	return node.Decode((*fields)(b))
}

// pairs is a map, or a list of NAME=value. A name with no value means the host's.
type pairs map[string]string

func (p *pairs) UnmarshalYAML(node *yaml.Node) error {
	if *p == nil {
		*p = pairs{}
	}
	var list []string
	if node.Kind == yaml.SequenceNode {
		if err := node.Decode(&list); err != nil {
			return err
		}
		for _, item := range list {
			name, value, found := strings.Cut(item, "=")
			if (*p)[name] = value; !found {
				(*p)[name] = "$" + name
			}
		}
		return nil
	}
	var named map[string]*string
	err := node.Decode(&named)
	for name, value := range named {
		(*p)[name] = *cmp.Or(value, new("$"+name))
	}
	return err
}

var composeVariable = lazy.Compile(`\$(?:(\$)|(\w+)|\{(\w+)(?::?-([^}]*)|[^}]*)\})`)

// interpolate respells compose's variables, which are the host's, as devcontainer.json has them.
func interpolate(text string) string {
	return composeVariable().ReplaceAllStringFunc(text, func(whole string) string {
		parts := composeVariable().FindStringSubmatch(whole)
		return cmp.Or(parts[1], "${localEnv:"+parts[2]+parts[3]+":"+parts[4]+"}")
	})
}

// addService takes the image, user and variables of the one service that is worked in.
func (r *reader) addService(files []string, name string) error {
	if len(files) > 16 {
		return r.mistake("it names more than 16 compose files").Hint("Merge some")
	}
	var own service
	others := map[string]bool{}
	for i, file := range files {
		if files[i] = r.resolve(path.Dir(r.File), file); !filepath.IsLocal(files[i]) {
			return r.mistake("%.100q is outside the project", file).Hint("Run this in the folder that holds it")
		}
		text, err := config.ReadText(r.dir, files[i])
		if err != nil {
			return err
		}
		var compose struct{ Services map[string]yaml.Node }
		err = yaml.Unmarshal(text, &compose)
		if node, found := compose.Services[name]; found && err == nil {
			env, args := maps.Clone(own.Environment), maps.Clone(own.Build.Args)
			if err = node.Decode(&own); r.isIgnored(files[i]) { // A later file goes over an earlier one.
				own.Environment, own.Build.Args = env, args
				r.note("git ignores %.100s, so its variables and arguments are left out. They may be secret", files[i])
			}
		}
		if err != nil {
			return r.mistake("%s: %.200s", files[i], err).Hint("Correct it")
		}
		for other := range compose.Services {
			others[other] = true
		}
	}
	if !others[name] {
		return r.mistake("%.200s has no service %.60q", strings.Join(files, " or "), name).Hint("Correct `service`")
	}
	delete(others, name)
	r.noteService(name, own, slices.Sorted(maps.Keys(others)))
	r.User = r.expand(interpolate(own.User))
	for variable, value := range sorted(own.Environment) {
		r.setEnv(variable, interpolate(value), nil)
	}
	build := own.Build
	if build.Context+build.Dockerfile == "" {
		return r.setImage(r.expand(interpolate(own.Image)))
	}
	r.Build.Target = r.expand(interpolate(build.Target))
	for arg, value := range sorted(build.Args) {
		r.addArg(arg, interpolate(value))
	}
	folder := r.resolve(path.Dir(files[0]), interpolate(build.Context))
	return r.setBuildPaths(r.resolve(folder, cmp.Or(interpolate(build.Dockerfile), "Dockerfile")), folder)
}

// isIgnored reports whether git ignores the file that a name leads to.
func (r *reader) isIgnored(name string) bool {
	file, _ := filepath.EvalSymlinks(filepath.Join(r.dir, name)) // It has just been read.
	ignored, _ := git.Runner{Dir: r.dir}.Line(context.Background(), "check-ignore", "--", file)
	return ignored != "" // Outside a repository, nothing is.
}

func (r *reader) noteService(name string, own service, others []string) {
	r.note("the sandbox stands in for the compose service %.60q, with its image, user and environment", name)
	if len(own.Rest) > 0 {
		r.note("these keys of that service are left out: %.300s", strings.Join(slices.Sorted(maps.Keys(own.Rest)), ", "))
	}
	if len(others) > 0 {
		r.note("these services are not started: %.300s. In a VM, add \"docker\" to packages and run `docker compose up` there", strings.Join(others, ", "))
	}
}
