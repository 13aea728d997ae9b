package detect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cohort/vm/lazy"
)

// Bounds on the look at a project, which may be a huge monorepo.
const (
	surveyDepth   = 4
	surveyFolders = 5000
	maxTextBytes  = 4 << 20 // Of a longer file, such as a lock file, the start tells enough.
	maxEntries    = 10_000  // in a file that is parsed. TOML's parser takes their square in time.
)

// foreignFolders hold other people's code, or what a build made.
var foreignFolders = []string{"node_modules", "vendor", "third_party", "target", "dist", "venv", "testdata", "fixtures"}

// A tree reads a project's files. Each name is relative to the project.
type tree struct {
	root *os.Root
	// files are the project's own, shallowest first.
	files []string
	note  func(format string, args ...any)
	// What has been parsed, by file, by folder and by its text.
	documents map[string]any
	managed   map[string]map[string]statement
	patterns  map[string]pattern
}

// openTree lists the project in dir. It follows no symlink to a folder.
func openTree(ctx context.Context, dir string, note func(string, ...any)) (*tree, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	t := &tree{root: root, note: note, documents: map[string]any{}, managed: map[string]map[string]statement{}, patterns: map[string]pattern{}}
	folders := []string{"."}
	for i := 0; i < min(len(folders), surveyFolders) && ctx.Err() == nil; i++ {
		entries, _ := fs.ReadDir(root.FS(), folders[i]) // One that cannot be read is not copied in either.
		for _, entry := range entries {
			name := path.Join(folders[i], entry.Name())
			switch {
			case !entry.IsDir():
				t.files = append(t.files, name)
			case entry.Name()[0] != '.' && !slices.Contains(foreignFolders, entry.Name()) && strings.Count(name, "/") < surveyDepth:
				folders = append(folders, name)
			}
		}
	}
	if len(folders) > surveyFolders {
		note("Only the first %d folders were looked at.", surveyFolders)
	}
	return t, nil
}

// find returns the files in folder that match one of the patterns, relative to folder.
func (t *tree) find(folder string, patterns ...string) (found []string) {
	const most = 32
	for _, pattern := range patterns {
		if !strings.ContainsAny(pattern, "*?[") {
			if _, err := t.root.Lstat(path.Join(folder, pattern)); err == nil {
				found = append(found, pattern)
			}
			continue
		}
		inFolder, _ := fs.Sub(t, folder)         // The name is clean.
		matches, _ := fs.Glob(inFolder, pattern) // The pattern is valid.
		found = append(found, matches[:min(len(matches), most)]...)
	}
	return found
}

// mentions reports whether a regular expression matches in one of those files.
func (t *tree) mentions(folder, files, expression string) bool {
	return slices.ContainsFunc(t.find(folder, files), func(name string) bool {
		return t.compiled(expression).MatchString(t.text(path.Join(folder, name)))
	})
}

func (t *tree) compiled(expression string) pattern {
	if _, known := t.patterns[expression]; !known {
		t.patterns[expression] = compile(expression)
	}
	return t.patterns[expression]
}

func matchesAny(name string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A bad pattern matches nothing.
		return matched
	})
}

var xmlComment = lazy.Compile(`(?s)<!--.*?-->`)

// text returns a file as UTF-8 with no BOM and no CR. It is empty if the file is
// missing, and also, with a note, if it cannot be read.
func (t *tree) text(name string) string {
	data, err := t.read(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		t.note("%s was skipped: %s.", name, cmp.Or(errors.Unwrap(err), err))
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if path.Ext(name) == ".xml" {
		return xmlComment().ReplaceAllString(text, "")
	}
	return text
}

// Open makes a tree an fs.FS, and one in which a FIFO does not block.
func (t *tree) Open(name string) (fs.File, error) {
	return t.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
}

func (t *tree) read(name string) ([]byte, error) {
	file, err := t.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a plain file")
	}
	return io.ReadAll(transform.NewReader(io.LimitReader(file, maxTextBytes), unicode.BOMOverride(transform.Nop)))
}

const unparsedFile = "%s cannot be parsed, so what it states is left out: %.100s."

// value returns what a JSON or TOML file has under a dotted key, or nil.
func (t *tree) value(name, key string) any {
	value, known := t.documents[name]
	if !known {
		unmarshal := toml.Unmarshal
		if path.Ext(name) == ".json" {
			unmarshal = json.Unmarshal
		}
		if text := t.text(name); strings.Count(text, "=")+strings.Count(text, "[")+strings.Count(text, "{") > maxEntries {
			t.note("%s was skipped: it has more than %d entries.", name, maxEntries)
		} else if strings.TrimSpace(text) != "" {
			if err := unmarshal([]byte(text), &value); err != nil {
				value = nil
				t.note(unparsedFile, name, err)
			}
		}
		t.documents[name] = value
	}
	for part := range strings.SplitSeq(key, ".") {
		table, _ := value.(map[string]any)
		value = table[part]
	}
	return value
}
