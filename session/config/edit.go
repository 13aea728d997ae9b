package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// SetUser sets a key to a text in the config.toml in dir, and keeps the rest of
// the file. table is "" for the top level. A file with an error is left as it is.
func SetUser(dir, table, key, value string) error {
	editing.Lock()
	defer editing.Unlock()
	old, err := LoadUser(dir)
	if err != nil {
		return err
	}
	path, value := filepath.Join(dir, UserFile), tomlfile.Quote(value)
	text, placed := withSetting(old.defaults.file, table, key, value)
	if !placed {
		return old.defaults.file.Errorf(tomlfile.Key(table, key), "cannot edit a setting that is written this way").Hint("Set %s = %s there by hand.", key, value)
	}
	if _, err := ParseUser(dir, []byte(text)); err != nil {
		return fmt.Errorf("cannot set %s: %w", key, err)
	}
	if err := replaceFile(path, []byte(text)); err != nil {
		return problem.New("cannot save the setting: %w", err).Hint("Make room, or make the folder writable")
	}
	return nil
}

// textSetting matches a line with one key, one text and perhaps a comment.
var textSetting = lazy.Compile(`^([^=]*=\s*)(?:"(?:[^"\\]|\\.)*"|'[^']*')(\s*(?:#.*)?)$`)

func withSetting(file *tomlfile.File, table, key, value string) (text string, placed bool) {
	lines := strings.Split(file.Text(), "\n")
	setting := key + " = " + value
	switch full := tomlfile.Key(table, key); {
	case file.Has(full):
		line := &lines[file.Line(full)-1]
		parts := textSetting().FindStringSubmatch(*line)
		if parts == nil {
			return "", false
		}
		*line = parts[1] + value + parts[2]
	case table == "":
		lines = slices.Insert(lines, 0, setting)
	case !file.Has(table):
		lines = append(lines, "["+table+"]", setting, "")
	case strings.HasPrefix(strings.TrimSpace(lines[file.Line(table)-1]), "["):
		lines = slices.Insert(lines, file.Line(table), setting)
	default:
		return "", false
	}
	return strings.Join(lines, "\n"), true
}
