package personal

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
	"unicode/utf8"

	"cohort/session/personal/keyscan"
	"cohort/vm/lazy"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// DotfilesFolder, in the config folder, has what each sandbox's home folder gets.
const DotfilesFolder = "dotfiles"

// AddDotfiles adds the dotfiles in a config folder, without their keys.
func (h *Home) AddDotfiles(configDir string) {
	var reader Reader
	var dotfiles Home
	top := filepath.Join(configDir, DotfilesFolder)
	if err := dotfiles.read(&reader, top, "."); err != nil {
		dotfiles = Home{}
		dotfiles.Hold(".", problem.New("Your dotfiles were left out: %w", err).Hint("Keep only settings in %s", top))
	}
	dotfiles.dropKeys()
	for _, name := range slices.Sorted(maps.Keys(dotfiles.Files)) {
		h.Add(name, dotfiles.Files[name])
	}
	h.Held, h.Problems, h.Sources = append(h.Held, dotfiles.Held...), append(h.Problems, dotfiles.Problems...), append(h.Sources, reader.Sources...)
}

// exportsGap matches a shell's line that would put a gap in place of the variable's lease.
var exportsGap = lazy.Compile(`(?m)^([ \t]*(?:export|set -\w+|setenv)[ \t]+(\w+)[= ])["']?` + keyscan.Gap + `["']?`)

// dropKeys takes the keys out of each text, and leaves out a file that is only there for its keys.
func (h *Home) dropKeys() {
	var names []string
	for name, file := range h.Files {
		text := keyscan.Text(file.Content)
		isBinary, isKeyFile := bytes.IndexByte(text, 0) >= 0 && !utf8.Valid(text), keyscan.IsKeyFile(path.Base(name))
		if isBinary && !isKeyFile { // A gap would break a program.
			continue
		}
		switch redacted, found := keyscan.Redact(text); {
		case isBinary, keyscan.HasPrivateKey(text), found && isKeyFile:
			delete(h.Files, name)
		case found:
			file.Content = exportsGap().ReplaceAll(redacted, []byte(`$1"$$$2"`))
			h.Files[name] = file
		default:
			continue
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return
	}
	const shown = 3
	slices.Sort(names)
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	h.Problems = append(h.Problems, problem.New("Sandboxes do not get what looks like a key in your %s", safetext.Line(list)).
		Hint("Move it out of %s/. A [[credential]] lends a key to a sandbox", DotfilesFolder))
}

// read fails only with ErrTooMuch.
func (h *Home) read(reader *Reader, top, name string) error {
	source := filepath.Join(top, name)
	file, entries, isFolder, err := reader.Read(source)
	switch {
	case errors.Is(err, ErrTooMuch):
		return err
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Lstat(source); err != nil {
			return nil
		}
		err = errors.New("it is a symlink that leads nowhere")
	case !CanCarry(name):
		err, entries = errors.New("its name has a backslash or a line break, or is Cohort's own"), nil
	case err == nil && !isFolder && name == ".":
		err = errors.New("it is a file, and should be a folder")
	}
	if err != nil {
		h.Hold(name, problem.New("%s was not copied in: %w", safetext.Escaped(source), err).Hint("Mend or remove it"))
	} else if !isFolder {
		h.Add(name, file)
	}
	for _, entry := range entries {
		if err := h.read(reader, top, path.Join(name, entry)); err != nil {
			return err
		}
	}
	return nil
}
