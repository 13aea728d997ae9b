package detect

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// A source is a place where a project states something.
type source struct {
	// File may have wildcards. Key, which is dotted, picks a value if the file is JSON or TOML.
	File string `toml:"file"`
	Key  string `toml:"key"`
	// Pattern's first group picks from that value, or else from the file's text.
	Pattern pattern `toml:"pattern"`
	// Least means that a plain version is the oldest that will do.
	Least bool `toml:"least"`
}

// A pattern is a regular expression in which ^ and $ match at each line. It is nil if a data file has none.
type pattern struct{ *regexp.Regexp }

// compile panics at a mistake, which is Cohort's own.
func compile(text string) pattern { return pattern{regexp.MustCompile("(?m)" + text)} }

func (p *pattern) UnmarshalText(text []byte) error {
	*p = compile(string(text))
	return nil
}

// A statement is a text, and the file that has it.
type statement struct{ file, text string }

func (s source) read(t *tree, folder string) (all []statement) {
	const most = 100_000
	for _, name := range t.find(folder, s.File) {
		file := path.Join(folder, name)
		var text string
		if s.Key == "" {
			text = t.text(file)
		} else {
			text = versionText(t.value(file, s.Key))
		}
		if s.Pattern.Regexp == nil {
			all = append(all, statement{file, text})
			continue
		}
		for _, found := range s.Pattern.FindAllStringSubmatch(text, most) {
			all = append(all, statement{file, found[1]})
		}
	}
	return all
}

// versionText spells a value of JSON or TOML. Of a list it takes the first, and of a table its version.
func versionText(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		return versionText(append(value, nil)[0])
	case map[string]any:
		if name, named := value["name"].(string); named {
			return name + "@" + versionText(value["version"])
		}
		return versionText(value["version"])
	}
	return strings.TrimSpace(fmt.Sprint(value))
}

var miseFiles = []string{"mise.toml", ".mise.toml", "mise/config.toml", ".mise/config.toml", ".config/mise.toml", ".config/mise/config.toml"}

// managedTools returns the versions that the files of mise, asdf and SDKMAN in folder state, by tool.
func (t *tree) managedTools(folder string) map[string]statement {
	if tools, known := t.managed[folder]; known {
		return tools
	}
	tools := map[string]statement{}
	t.managed[folder] = tools
	for _, name := range t.find(folder, ".sdkmanrc", ".tool-versions") {
		file := path.Join(folder, name)
		for line := range strings.Lines(t.text(file)) {
			line, _, _ = strings.Cut(line, "#")
			if words := strings.Fields(strings.Replace(line, "=", " ", 1)); len(words) > 1 {
				tools[words[0]] = statement{file, words[1]}
			}
			if len(tools) > maxNotes { // The rest could not even be named.
				break
			}
		}
	}
	for _, name := range t.find(folder, miseFiles...) {
		file := path.Join(folder, name)
		table, _ := t.value(file, "tools").(map[string]any)
		for tool, value := range table {
			tools[strings.TrimPrefix(tool, "core:")] = statement{file, strings.TrimPrefix(versionText(value), "prefix:")}
		}
	}
	return tools
}
