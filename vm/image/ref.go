package image

import "strings"

// No registry's name has a space, and a path starts with a slash. So these can start a reference.
const (
	asUser    = "as "
	builtFrom = "built from "
)

// DevelopmentUser stands for the user whom an image's Dev Container label names, or else its USER.
const DevelopmentUser = "auto"

// As returns a reference to an image that has user in place of its own, unless user is empty.
func As(user, ref string) string {
	if user == "" {
		return ref
	}
	return asUser + user + " " + ref
}

// BuiltFrom returns a reference to what was last built from the Dockerfile at an absolute path.
func BuiltFrom(dockerfile string) string { return builtFrom + dockerfile }

// An origin is a reference, taken apart.
type origin struct {
	// source is a registry's name, or the absolute path of a saved image or a Dockerfile.
	source string
	user   string
	built  bool
}

func parseRef(ref string) (o origin) {
	if rest, ok := strings.CutPrefix(ref, asUser); ok {
		o.user, ref, _ = strings.Cut(rest, " ")
	}
	o.source, o.built = strings.CutPrefix(ref, builtFrom)
	return o
}

func (o origin) ref() string {
	if o.built {
		return As(o.user, BuiltFrom(o.source))
	}
	return As(o.user, o.source)
}

// IsLocal reports whether only this machine can get the image, as no registry has it.
func IsLocal(ref string) bool {
	o := parseRef(ref)
	return o.isFile() || o.built || strings.HasPrefix(ref, byID)
}

func (o origin) isFile() bool { return !o.built && strings.HasPrefix(o.source, "/") }
