package devcontainer

import (
	"encoding/json"
	"fmt"
	"strings"

	"cohort/vm/lazy"
)

// A command is a lifecycle command. The programs of its object form run side by side.
type command []program

// A program is a line for a shell, or else the words of one that needs none.
type program struct {
	line  string
	words []scalar
}

func (c *command) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		*c = make(command, 1)
		return json.Unmarshal(data, &(*c)[0])
	}
	var named map[string]program
	err := json.Unmarshal(data, &named)
	for _, p := range sorted(named) {
		*c = append(*c, p)
	}
	return err
}

func (p *program) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, &p.words)
	}
	return json.Unmarshal(data, &p.line)
}

func (r *reader) addCommands(file written) {
	r.Setup = r.scripts(file.OnCreateCommand, file.UpdateContentCommand, file.PostCreateCommand)
	r.Start = r.scripts(file.PostStartCommand, file.PostAttachCommand)
}

// scripts returns one line of shell for each command that does anything.
func (r *reader) scripts(commands ...command) (scripts []string) {
	for _, c := range commands {
		var lines []string
		for _, p := range c {
			if line := strings.TrimSpace(r.shellLine(p)); strings.HasPrefix(line, "code ") {
				r.note("%.100q is left out, as it needs VS Code", line)
			} else if line != "" {
				lines = append(lines, line)
			}
		}
		if len(lines) == 0 {
			continue
		}
		script := sideBySide(lines)
		if r.folder != workspace {
			script = "cd " + quote(r.folder) + " || exit; " + script
		}
		scripts = append(scripts, script)
	}
	return scripts
}

// sideBySide waits for all the lines, and fails if one did.
func sideBySide(lines []string) string {
	if len(lines) == 1 {
		return lines[0]
	}
	var script strings.Builder
	waits := make([]string, len(lines))
	for i, line := range lines {
		if strings.ContainsAny(line, "#\n") { // A comment or a here-document would swallow the bracket.
			line += "\n"
		}
		fmt.Fprintf(&script, "( %s ) & p%d=$!; ", line, i)
		waits[i] = fmt.Sprint("wait $p", i)
	}
	return script.String() + strings.Join(waits, " && ") + " || { wait; exit 1; }"
}

func (r *reader) shellLine(p program) string {
	if p.words == nil {
		return containerVariable().ReplaceAllString(r.expand(p.line), "$${$1-$2}")
	}
	words := make([]string, len(p.words))
	for i, word := range p.words {
		words[i] = containerVariable().ReplaceAllString(quote(r.expand(string(word))), `'"$${$1-$2}"'`)
	}
	return strings.Join(words, " ")
}

var plainWord = lazy.Compile(`^[\w@%+:,./-]+$`)

func quote(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
