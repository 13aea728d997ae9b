package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"cohort/session/config/tomlfile"
	"cohort/session/dockerfile"
	"cohort/vm/image"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// ImageUser is the value of `user` that takes the one whom the image names for development.
const ImageUser = image.DevelopmentUser

// Build is the [build] table. Its paths are relative to the project.
type Build struct {
	Dockerfile string            `toml:"dockerfile"`
	Context    string            `toml:"context"`
	Target     string            `toml:"target"`
	Args       map[string]string `toml:"args" text:"raw"`
}

// BuildSettings is a Build, with what it may use.
type BuildSettings struct {
	Build
	accepted recipe
	// Env has the presets' variables, as NAME=value, by which a command finds the mirrors that they allow.
	Env []string
}

// A recipe is what the user accepts of a Dockerfile. The host pulls its images with their login.
type recipe struct {
	Instructions []string `json:"instructions"`
	Images       []string `json:"images"`
}

// Read parses the Dockerfile of the project in dir.
func (b Build) Read(dir string) (*dockerfile.File, error) {
	text, err := ReadText(dir, b.Dockerfile)
	if err != nil {
		return nil, err
	}
	return dockerfile.Parse(text, dockerfile.Options{Name: b.Dockerfile, Target: b.Target, Args: b.Args})
}

func (b Build) readRecipe(dir string) (*dockerfile.File, recipe, error) {
	file, err := b.Read(dir)
	if err != nil {
		return nil, recipe{}, err
	}
	images, err := file.Images()
	return file, recipe{file.Instructions(), images}, err
}

// recipe returns the known one while the Dockerfile has a mistake, which a build reports.
func (b Build) recipe(dir string, known recipe) recipe {
	if b.Dockerfile == "" {
		return recipe{}
	} else if _, now, err := b.readRecipe(dir); err == nil {
		return now
	}
	return known
}

// ReadAccepted is Read, and fails unless the Dockerfile is the one that the user has accepted.
func (b BuildSettings) ReadAccepted(dir string) (*dockerfile.File, error) {
	file, now, err := b.readRecipe(dir)
	if err == nil && (!slices.Equal(now.Instructions, b.accepted.Instructions) || !slices.Equal(now.Images, b.accepted.Images)) {
		return nil, problem.New("%q has changed since you accepted it", b.Dockerfile).Hint("Run `cohort trust` on the project's folder")
	}
	return file, err
}

var userSyntax = lazy.Compile(`^([A-Za-z_][\w.-]{0,31}|\d{1,9})$`)

// IsUserName reports whether `user` can be name.
func IsUserName(name string) bool { return userSyntax().MatchString(name) }

// IsPackageName reports whether `packages` can have name.
func IsPackageName(name string) bool { return packageSyntax().MatchString(name) }

func (p Project) checkUser() error {
	switch user := p.Sandbox.User; {
	case !p.file.Has("sandbox.user"):
	case !IsUserName(user):
		return p.file.Errorf("sandbox.user", "%.60q is not a user's name", user).Hint("Write a name or a number, with no group, or %q.", ImageUser)
	case ResolveImage("/", p.Sandbox.Image)+p.Build.Dockerfile == "":
		return p.file.Errorf("sandbox.user", "the default image's user is always dev").Hint("Remove the line, or name another image or a [build] in this file.")
	}
	return nil
}

func (p Project) checkBuild() error {
	b := p.Build
	switch {
	case !p.file.Has("build"):
		return nil
	case p.name == UserFile:
		return p.file.Errorf("build", "[build] reads a project's files").Hint("Move it to that project's %s.", ProjectFile)
	case b.Dockerfile == "":
		return p.file.Errorf("build.dockerfile", "[build] names no dockerfile").Hint("Write, for example, dockerfile = \"Dockerfile\".")
	case p.Sandbox.Image != "":
		return p.file.Errorf("sandbox.image", "there is both an image and a [build]").Hint("Keep one. The Dockerfile's FROM names the image that it starts from.")
	}
	for _, path := range [][2]string{{"build.dockerfile", b.Dockerfile}, {"build.context", cmp.Or(b.Context, ".")}} {
		if !filepath.IsLocal(path[1]) {
			return p.file.Errorf(path[0], "%.100q leaves the project", path[1]).Hint("Write it from the project's folder down.")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		if len(name)+len(b.Args[name]) > maxText {
			return p.file.Errorf(tomlfile.Key("build.args", name), "%.60s is longer than %s", name, Size(maxText)).Hint("Put its text in a file.")
		}
	}
	return nil
}

// addImage lays the project's image over the user's. `user` goes with the image of
// its own file. So far, Env must have only the presets' variables.
func (s *Settings) addImage(user User, dir string, trusted Manifest) {
	u, p := user.defaults, trusted.project
	switch {
	case p.Build.Dockerfile != "":
		s.Image = image.As(p.Sandbox.User, image.BuiltFrom(filepath.Join(dir, p.Build.Dockerfile)))
		s.Build = BuildSettings{Build: p.Build, accepted: trusted.recipe}
		for _, name := range slices.Sorted(maps.Keys(s.Env)) {
			s.Build.Env = append(s.Build.Env, name+"="+s.Env[name])
		}
	case p.Sandbox.Image != "" && !s.withhold(checkImage(dir, p.Sandbox.Image)):
		s.Image = image.As(p.Sandbox.User, ResolveImage(dir, p.Sandbox.Image))
	default:
		s.Image = image.As(u.Sandbox.User, ResolveImage(user.dir, u.Sandbox.Image))
	}
}

// image reports the changes, other than to `image`, to what a new sandbox is made of.
func (d *diff) image(trusted, proposed Manifest) {
	before, after := trusted.project, proposed.project
	altered(d, "user", before.Sandbox.User, after.Sandbox.User)
	altered(d, "build the image, in a sandbox with these rules, from", before.Build.Dockerfile, after.Build.Dockerfile)
	altered(d, "the build's context", cmp.Or(before.Build.Context, "."), cmp.Or(after.Build.Context, "."))
	altered(d, "the build's target", before.Build.Target, after.Build.Target)
	d.env(before.Build.Args, after.Build.Args, " (for the build)")
	for _, name := range missingFrom(trusted.recipe.Images, proposed.recipe.Images, identity) {
		d.add(alters, "pull the image %s for the build, with your registry login", name)
	}
	if before.Build.Dockerfile == after.Build.Dockerfile { // Another file is accepted as a whole, by its name.
		d.commands("to build "+after.Build.Dockerfile, trusted.recipe.Instructions, proposed.recipe.Instructions)
	}
}
