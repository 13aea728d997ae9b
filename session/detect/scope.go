package detect

import (
	"path"
	"slices"
	"strings"
	"text/template"

	"cohort/session/config/preset"
)

// A scope is what a toolchain's templates see in one folder: each tool's version
// by its name, as in {{.node}}, and the functions below. None of them returns a
// project's text, unless it is a plain version, folder or URL.
type scope struct {
	tree     *tree
	folder   string
	versions map[string]string
	// ownImage means that the image is the project's, and may not be Debian 13.
	ownImage bool
}

func (s scope) functions() template.FuncMap {
	has := func(patterns ...string) bool { return len(s.tree.find(s.folder, patterns...)) > 0 }
	hasKey := func(file, key string) bool { return s.tree.value(path.Join(s.folder, file), key) != nil }
	mentions := func(files, pattern string) bool { return s.tree.mentions(s.folder, files, pattern) }
	those := func(names []string, keep func(string) bool) []string {
		return slices.DeleteFunc(names, func(name string) bool { return !keep(name) })
	}
	return template.FuncMap{
		"has": has, "hasKey": hasKey, "mentions": mentions, "atLeast": atLeast, "join": strings.Join,
		"folder": func() string { return s.folder }, "ownImage": func() bool { return s.ownImage },
		// These three return those of the names that are files, keys of a table, or in the place of %s in a pattern.
		"files": func(names ...string) []string { return those(names, func(name string) bool { return has(name) }) },
		"keys": func(file, table string, names ...string) []string {
			return those(names, func(name string) bool { return hasKey(file, table+"."+name) })
		},
		"mentioned": func(files, pattern string, names ...string) []string {
			return those(names, func(name string) bool { return mentions(files, strings.ReplaceAll(pattern, "%s", name)) })
		},
		// inCI returns the first of the versions that a workflow of GitHub's gives for a tool, alone or in a list.
		"inCI": func(tool string, versions ...string) string {
			for _, version := range versions {
				if s.tree.mentions(".", ".github/workflows/*.y*ml", `^[^#\n]*\b`+tool+`(?:[-_]versions?)?:(?:[^:\n]*\n *-)*[^#:\n]*[ "',\[]v?`+version+`\b`) {
					return version
				}
			}
			return ""
		},
		// url returns the first that a pattern's group finds, without a password.
		"url": func(file, pattern string) string {
			for _, found := range (source{File: file, Pattern: s.tree.compiled(pattern)}).read(s.tree, s.folder) {
				if site, ok := parseRegistry(found.text); ok {
					return site.url
				}
			}
			return ""
		},
		// hostLacks reports whether a preset's package manager is missing on this machine.
		"hostLacks": func(name string) bool { return preset.Lacks(name, s.tree.root.Name()) != nil },
	}
}

// expand panics at a mistake in the template, which is Cohort's own.
func (s scope) expand(text string) string {
	var out strings.Builder
	if err := template.Must(template.New("").Funcs(s.functions()).Option("missingkey=error").Parse(text)).Execute(&out, s.versions); err != nil {
		panic(err)
	}
	return strings.TrimSpace(out.String())
}

func (s scope) expandAll(texts []string) (expanded []string) {
	for _, text := range texts {
		if text = s.expand(text); text != "" {
			expanded = append(expanded, text)
		}
	}
	return expanded
}

// steps returns those that apply.
func (s scope) steps(all []step) (taken []step) {
	settled := map[string]bool{}
	for _, st := range all {
		if !settled[st.OneOf] && (st.If == "" || s.expand("{{if "+st.If+"}}yes{{end}}") != "") {
			taken = append(taken, st)
			settled[st.OneOf] = st.OneOf != ""
		}
	}
	return taken
}
