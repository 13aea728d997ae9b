package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"cohort/session/config/tomlfile"
	"cohort/vm/problem"
)

// setUserTable makes body the whole of [parent.name] in the config.toml in dir,
// or with none removes that table. It keeps the rest of the file.
func setUserTable(dir, parent, name, body string) error {
	editing.Lock()
	defer editing.Unlock()
	user, err := LoadUser(dir)
	if err != nil {
		return err
	}
	old, key := user.defaults.file, tomlfile.Key(parent, name)
	if !old.Has(key) && body == "" {
		return nil
	}
	header := "[" + parent + "." + name + "]"
	if strings.ContainsAny(name, ".@:") {
		header = "[" + parent + "." + tomlfile.Quote(name) + "]"
	}
	for err == nil && user.defaults.file.Has(key) { // Its keys may be spread over the file.
		user, err = ParseUser(dir, []byte(withoutEntry(user.defaults.file, key)))
	}
	if err != nil || !reflect.DeepEqual(otherSettings(old, parent, name), otherSettings(user.defaults.file, parent, name)) {
		return old.Errorf(key, "cannot edit a setting that is written this way").Hint("Remove it there by hand, or write it under %s.", header)
	}
	text := strings.TrimRight(user.defaults.file.Text(), "\n") + "\n"
	if body != "" {
		text += "\n" + header + "\n" + body
	}
	text = strings.TrimLeft(text, "\n")
	if _, err := ParseUser(dir, []byte(text)); err != nil {
		return fmt.Errorf("cannot set %s: %w", header, err)
	}
	if err := replaceFile(filepath.Join(dir, UserFile), []byte(text)); err != nil {
		return problem.New("cannot save the setting: %w", err).Hint("Make room, or make the folder writable")
	}
	return nil
}

// withoutEntry drops the first line of a key, and if that opens a table, the settings under it.
func withoutEntry(file *tomlfile.File, key string) string {
	lines := strings.Split(file.Text(), "\n")
	first := file.Line(key) - 1
	opensTable := func(i int) bool { return strings.HasPrefix(strings.TrimSpace(lines[i]), "[") }
	end := first + 1
	for i := end; opensTable(first) && i < len(lines) && !opensTable(i); i++ {
		if line := cmp.Or(strings.TrimSpace(lines[i]), "#"); line[0] != '#' {
			end = i + 1 // The comments after the last setting belong to what follows.
		}
	}
	return strings.Join(slices.Delete(lines, first, end), "\n")
}

// otherSettings returns all that a file says outside [parent.name].
func otherSettings(file *tomlfile.File, parent, name string) map[string]any {
	all := map[string]any{}
	_ = toml.Unmarshal([]byte(file.Text()), &all) // It has been parsed.
	table, _ := all[parent].(map[string]any)
	if delete(table, name); len(table) == 0 {
		delete(all, parent)
	}
	return all
}
