package bring

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/personal"
	"cohort/session/personal/keyscan"
	"cohort/vm/hostfs"
	"cohort/vm/lazy"
	"cohort/vm/safetext"
)

// maxFileBytes keeps a skill's programs and data from using up the room.
const maxFileBytes = 2 << 20

// A Result is what a host has of one agent. Nothing in it is a key.
type Result struct {
	personal.Home
	// Brought and LeftOut are for the user to read, and safe to show.
	Brought []string
	LeftOut []Omission
}

// An Omission is something that stays on the host.
type Omission struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

type collector struct {
	Result
	spec   Spec
	getenv func(string) string
	reader personal.Reader
	full   bool // the reader is past its limits
}

// Collect reads the agent's files in the home folder that getenv names.
func (s Spec) Collect(getenv func(string) string) Result {
	c := collector{spec: s, getenv: getenv}
	if !filepath.IsAbs(getenv("HOME")) {
		return Result{}
	}
	for _, name := range c.expand(s.Files) {
		before := len(c.Files)
		c.addTree(name, place{source: c.onHost(name), tail: "/" + path.Base(name), top: hostfs.FollowLinks(c.onHost(name))})
		if _, isFile := c.Files[name]; isFile {
			c.Brought = append(c.Brought, shown(name))
		} else if added := len(c.Files) - before; added > 0 {
			c.Brought = append(c.Brought, fmt.Sprintf("%s/ (%d)", shown(name), added))
		}
	}
	c.Sources, c.reader = append(c.Sources, c.reader.Sources...), personal.Reader{}
	for _, settings := range s.Settings {
		for _, name := range c.expand(settings.Files) {
			c.addSettings(name, settings)
		}
	}
	c.Sources = append(c.Sources, c.reader.Sources...)
	return c.Result
}

// shown makes a name safe to show. Even a name may hold a key.
func shown(name string) string {
	text, _ := keyscan.Redact([]byte(name))
	return safetext.Line(string(text))
}

func (c *collector) leaveOut(what, why string) {
	c.LeftOut = append(c.LeftOut, Omission{shown(what), why})
}

// onHost returns where the host has a path of the home folder.
func (c *collector) onHost(name string) string {
	for _, usual := range slices.Sorted(maps.Keys(c.spec.Moved)) {
		isSet := true
		moved := os.Expand(c.spec.Moved[usual], func(variable string) string {
			isSet = isSet && filepath.IsAbs(c.getenv(variable))
			return c.getenv(variable)
		})
		if rest, found := strings.CutPrefix(name+"/", usual+"/"); found && isSet {
			return filepath.Join(moved, rest)
		}
	}
	return filepath.Join(c.getenv("HOME"), name)
}

func (c *collector) expand(patterns []string) (names []string) {
	for _, pattern := range patterns {
		if !strings.ContainsAny(path.Base(pattern), "*?[") {
			names = append(names, pattern)
			continue
		}
		_, entries, _, _ := c.reader.Read(c.onHost(path.Dir(pattern))) // A missing folder has none.
		for _, entry := range entries {
			if matches, _ := path.Match(path.Base(pattern), entry); matches && personal.CanCarry(entry) {
				names = append(names, path.Join(path.Dir(pattern), entry))
			}
		}
	}
	return names
}

// A place is a file or folder under one of a Spec's Files.
type place struct {
	source string
	// tail is the end of source, from the listed folder's name on.
	tail string
	// top is the real path of the listed folder, or of the linked folder in it that holds source.
	top   string
	depth int
	// linked means that top is such a linked folder, and isSkill that it is one skill.
	linked, isSkill bool
}

// unwanted are what tools keep in a skill's folder.
var unwanted = lazy.Compile(`^(\..*|node_modules|__pycache__|venv)$`)

func (c *collector) addTree(name string, at place) {
	info, err := os.Stat(at.source)
	switch {
	case c.full:
		return
	case errors.Is(err, fs.ErrNotExist):
		c.Sources = append(c.Sources, at.source)
		return
	case err == nil && !at.admits(info.IsDir()):
		c.leaveOut(name, "a symlink leads from it to other files")
		return
	case err == nil && !info.IsDir() && info.Size() > maxFileBytes:
		c.leaveOut(name, fmt.Sprintf("it is larger than %d MiB", maxFileBytes>>20))
		return
	}
	file, entries, isFolder, err := c.reader.Read(at.source)
	if c.full = errors.Is(err, personal.ErrTooMuch); c.full {
		c.leaveOut(name+" and the files after it", err.Error())
	} else if err != nil {
		c.leaveOut(name, safetext.Line(err.Error()))
	} else if !isFolder {
		c.addFile(name, file)
	}
	for _, entry := range entries {
		switch child := path.Join(name, entry); {
		case keyscan.IsKeyFile(entry):
			c.leaveOut(child, "its name is that of a file with keys or a history")
		case !unwanted().MatchString(entry) && personal.CanCarry(child):
			c.addTree(child, at.child(entry))
		}
	}
}

// child follows a link to a folder directly in the listed one, which is how skills are shared.
func (at place) child(entry string) place {
	child := at
	child.source, child.tail, child.depth = filepath.Join(at.source, entry), path.Join(at.tail, entry), at.depth+1
	target := hostfs.FollowLinks(child.source)
	if info, err := os.Stat(target); err == nil && info.IsDir() && at.depth == 0 && !hostfs.Within(at.top, target) && !hostfs.Within(target, at.top) {
		_, err := os.Stat(filepath.Join(target, "SKILL.md"))
		child.top, child.linked, child.isSkill = target, true, err == nil
	}
	return child
}

func staysBehind(base string) bool { return keyscan.IsKeyFile(base) || unwanted().MatchString(base) }

// admits keeps a symlink, such as one in a stranger's skill, from leading to a sign-in or
// to any other file of the user's. Dotfile managers link to a tree of the same shape.
func (at place) admits(isFolder bool) bool {
	target := hostfs.FollowLinks(at.source)
	switch inside := hostfs.Within(at.top, target); {
	case inside && slices.ContainsFunc(strings.Split(strings.TrimPrefix(target, at.top), "/"), staysBehind):
		return false
	case isFolder:
		return inside && (!at.linked || at.isSkill || at.depth == 1)
	case inside && (!at.linked || at.isSkill):
		return at.depth > 0 || !keyscan.IsKeyFile(filepath.Base(target))
	case inside, at.depth <= 1 && filepath.Ext(target) == ".md":
		return filepath.Ext(target) == ".md"
	default:
		return strings.HasSuffix(target, at.tail)
	}
}

func (c *collector) addFile(name string, file personal.File) {
	file.Content = keyscan.Text(file.Content)
	if why := whyUnsafe(name, file.Content); why != "" {
		c.leaveOut(name, why)
		return
	}
	var found bool
	if file.Content, found = keyscan.Redact(file.Content); found {
		c.leaveOut("a word in "+name, "it looks like a key")
	}
	c.Add(name, file)
}

var hasServers = lazy.Compile(`(?is)mcp[_-]?servers["']?\s*[:.\]].*\b(env|headers|args|url)["']?\s*[:=\]]`)

// whyUnsafe is empty for a file that keyscan.Redact can make safe.
func whyUnsafe(name string, content []byte) string {
	var structured []byte
	switch path.Ext(name) {
	case ".json", ".jsonc", ".toml", ".yaml", ".yml":
		structured = content
	case ".md":
		if rest, found := bytes.CutPrefix(bytes.TrimLeft(content, "\ufeff \r\n"), []byte("---")); found {
			structured, _, _ = bytes.Cut(rest, []byte("\n---"))
		}
	}
	switch {
	case keyscan.HasPrivateKey(content):
		return "it holds a private key"
	case bytes.Contains(bytes.ToLower(structured), []byte("servers")) && hasServers().Match(structured):
		return "it sets up an MCP server, which may have a key"
	}
	return ""
}
