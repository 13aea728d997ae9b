package devcontainer

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"cohort/session/config"
	"cohort/vm/lazy"
	"cohort/vm/lease"
)

// workspace is where every sandbox has its project.
const workspace = "/workspace"

// maxRepeated bounds a value that the file can have repeated many thousand times.
const maxRepeated = 4096

var (
	// variable is ${kind}, ${kind:NAME} or ${kind:NAME:default}.
	variable = lazy.Compile(`\$\{(\w+)(?::(\w+)(?::([^}]*))?)?\}`)
	// containerVariable is the one that expand leaves, as only the sandbox knows its value.
	containerVariable = lazy.Compile(`\$\{containerEnv:(\w+)(?::([^}]*))?\}`)
	mountOption       = lazy.Compile(`(?:^|,)\s*(source|src|target|dst|destination)=([^,]*)`)
	absolutePath      = lazy.Compile(`(^|[\s"'=:])/[^\s"':;&|)]*`)
	// usualMount matches a project's folder as other tools place it, whatever its clone is called.
	usualMount = lazy.Compile(`^/workspaces/[\w.-]+`)
)

// placeWorkspace finds where the file expects the project, and which folder of it the commands run in.
func (r *reader) placeWorkspace(file written) {
	r.folder = workspace
	folder := path.Clean(r.substitute(file.WorkspaceFolder))
	mount := cmp.Or(usualMount().FindString(folder), folder)
	for _, option := range mountOption().FindAllStringSubmatch(file.WorkspaceMount, -1) {
		if value := path.Clean(r.substitute(option[2])); option[1][0] != 's' {
			mount = value
		} else if value != workspace {
			r.note("workspaceMount is left out. The sandbox gets a copy of the project alone, at %s", workspace)
			mount = folder
			break
		}
	}
	if !path.IsAbs(mount) || mount == "/" || mount == "/workspaces" || len(folder) > maxRepeated {
		return
	}
	r.mount = mount
	if rest, inside := strings.CutPrefix(folder, mount+"/"); inside {
		r.folder = path.Join(workspace, rest)
	}
}

// expand fills in the variables of the specification, and moves paths in the project to where it is.
func (r *reader) expand(text string) string {
	return absolutePath().ReplaceAllStringFunc(r.substitute(text), func(found string) string {
		start := strings.IndexByte(found, '/')
		name := found[start:]
		if rest, ok := strings.CutPrefix(name, cmp.Or(usualMount().FindString(name), r.mount, workspace)); ok && (rest == "" || rest[0] == '/') {
			return found[:start] + workspace + rest
		}
		return found
	})
}

func (r *reader) substitute(text string) string {
	// Other tools name the folder after the project, and files spell that out.
	text = strings.ReplaceAll(text, "/workspaces/${localWorkspaceFolderBasename}", "/workspaces/project")
	return variable().ReplaceAllStringFunc(text, func(whole string) string {
		switch parts := variable().FindStringSubmatch(whole); parts[1] {
		case "localEnv", "env":
			r.note("$%.60s is not taken from your machine. Write its value in %s, or lease it with a [[credential]]", parts[2], config.ProjectFile)
			return parts[3]
		case "localWorkspaceFolder":
			return workspace
		case "containerWorkspaceFolder":
			return r.folder
		case "localWorkspaceFolderBasename":
			return filepath.Base(r.dir)
		case "containerWorkspaceFolderBasename":
			return path.Base(r.folder)
		case "devcontainerId":
			return fmt.Sprintf("%.8x", sha256.Sum256([]byte(r.dir)))
		}
		return whole // It is the sandbox's to fill in, or a shell's.
	})
}

func (r *reader) addEnv(file written) {
	for name, value := range sorted(file.ContainerEnv) {
		r.setEnv(name, string(value), nil)
	}
	container := maps.Clone(r.Env)
	for name, value := range sorted(file.RemoteEnv) {
		if value == nil {
			delete(r.Env, name)
		} else {
			r.setEnv(name, string(*value), container)
		}
	}
}

// setEnv leaves out a variable that only the host could fill. known has those
// of the container's that do not come from its image.
func (r *reader) setEnv(name, written string, known map[string]string) {
	value := containerVariable().ReplaceAllStringFunc(r.expand(written), func(whole string) string {
		if value, ok := known[containerVariable().FindStringSubmatch(whole)[1]]; ok && len(value) <= maxRepeated {
			return value
		}
		return whole
	})
	if !lease.IsVariableName(name) {
		r.note("%.60q is left out, as it is not a variable's name", name)
	} else if value != "" || written == "" {
		r.Env[name] = value
	}
}
