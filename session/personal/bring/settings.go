package bring

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"cohort/session/personal"
	"cohort/session/personal/keyscan"
	"cohort/session/personal/settings"
	"cohort/vm/problem"
)

// A filter picks out of one settings file what its Settings list.
type filter struct {
	*collector
	Settings
	name     string
	unlisted []string
}

func (c *collector) addSettings(name string, listed Settings) {
	file, _, _, err := c.reader.Read(c.onHost(name))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var table *settings.Table
	if err == nil {
		table, err = settings.Parse(name, file.Content)
	}
	f := filter{collector: c, Settings: listed, name: name}
	var content []byte
	if table = f.table(nil, table); err == nil {
		content, err = settings.Format(name, table)
	}
	if err != nil {
		c.leaveOut(name, err.Error())
		c.Hold(name, problem.New("Your %s was not brought: %w", shown(c.onHost(name)), err).Hint("Mend it, and it follows at once"))
		return
	}
	if listed.State && len(f.unlisted) > 0 {
		c.leaveOut("the rest of "+name, "it has your account and what the agent remembers")
	} else if len(f.unlisted) > 0 {
		c.leaveOut(name+": "+strings.Join(f.unlisted, ", "), "not known to be safe in a sandbox")
	}
	if table.Len() > 0 {
		c.Add(name, personal.File{Content: content, Mode: 0o600})
		c.Brought = append(c.Brought, shown(name))
	}
}

func (f *filter) omit(at []string, why string) { f.leaveOut(f.name+": "+strings.Join(at, "."), why) }

// match says whether one of the patterns is for the key at, or for a key inside it.
func match(at []string, patterns ...string) (exactly, inside bool) {
	for _, pattern := range patterns {
		parts := strings.Split(pattern, ".")
		if len(parts) >= len(at) && slices.EqualFunc(parts[:len(at)], at, func(part, key string) bool {
			matches, _ := path.Match(part, key)
			return matches || part == "*" // whose match would end at a slash
		}) {
			exactly, inside = exactly || len(parts) == len(at), inside || len(parts) > len(at)
		}
	}
	return exactly, inside
}

func (f *filter) table(parent []string, table *settings.Table) *settings.Table {
	return f.each(parent, table, func(at []string, value any) any {
		inner, isTable := value.(*settings.Table)
		_, isSwitch := value.(bool)
		isKept, _ := match(at, f.Keep...)
		isHook, _ := match(at, f.Hooks...)
		isServers, _ := match(at, f.Servers)
		_, leadsOn := match(at, slices.Concat(f.Keep, f.Hooks, []string{f.Servers})...)
		switch {
		case isKept, isSwitch && len(at) == 1 && !f.State:
			return f.plain(at, value)
		case isHook:
			return f.hook(at, value)
		case isServers && isTable:
			return orNothing(f.each(at, inner, f.server))
		case leadsOn && isTable:
			return orNothing(f.table(at, inner))
		}
		f.unlisted = append(f.unlisted, strings.Join(at, "."))
		return nil
	})
}

// each returns a table of what pick makes of each value, without those for which that is nil.
func (f *filter) each(parent []string, table *settings.Table, pick func(at []string, value any) any) *settings.Table {
	kept := &settings.Table{}
	for key, value := range table.All() {
		if keyscan.MayHoldKey(key) {
			f.omit(append(slices.Clip(parent), "…"), whyKey)
		} else if value = pick(append(slices.Clip(parent), key), value); value != nil {
			kept.Set(key, value)
		}
	}
	return kept
}

func eachItem(at []string, list []any, pick func(at []string, value any) any) []any {
	kept := []any{}
	for _, item := range list {
		if item = pick(at, item); item != nil {
			kept = append(kept, item)
		}
	}
	return kept
}

func orNothing(table *settings.Table) any {
	if table.Len() == 0 {
		return nil
	}
	return table
}

const whyKey = "it may hold a key"

// plain keeps a value, except for the texts in it that may be keys.
func (f *filter) plain(at []string, value any) any {
	switch value := value.(type) {
	case []any:
		return eachItem(at, value, f.plain)
	case *settings.Table:
		if len(at) < 2 || !keyscan.IsKeyName(at[len(at)-1]) {
			return f.each(at, value, f.plain)
		}
	case string:
		if strings.Contains(value, "{file:") { // opencode does not start without that file.
			f.omit(at, "it names another file")
			return nil
		}
		if !keyscan.MayHoldKey(value) && !isNameOfKey(at[len(at)-1], value) {
			return value
		}
	default:
		return value
	}
	f.omit(at, whyKey)
	return nil
}

// isNameOfKey makes an exception of rules, such as "cat *.key" = "deny".
func isNameOfKey(name, value string) bool {
	return keyscan.IsKeyName(name) && !slices.Contains([]string{"allow", "ask", "deny"}, value)
}

var hookFields = strings.Fields("type matcher if timeout async sequential padding refreshInterval name description statusMessage prompt model")

// hook keeps a hook whole or not at all, since half of one would not be valid.
func (f *filter) hook(at []string, value any) any {
	if list, isList := value.([]any); isList {
		if kept := eachItem(at, list, f.hook); len(kept) > 0 {
			return kept
		}
		return nil
	}
	table, isTable := value.(*settings.Table)
	if !isTable {
		return f.plain(at, value)
	}
	kept := f.each(at, table, func(field []string, value any) any {
		name := field[len(field)-1]
		if name == "hooks" {
			return f.hook(at, value)
		} else if slices.Contains(hookFields, name) {
			return f.plain(field, value)
		} else if text, _ := value.(string); name == "command" {
			if command, ok := f.scriptCommand(text); ok {
				return command
			}
		}
		f.omit(field, "it runs more than a script that is brought")
		return nil
	})
	if kept.Len() < table.Len() {
		return nil
	}
	return kept
}
