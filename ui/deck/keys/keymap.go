package keys

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/agnivade/levenshtein"

	"cohort/vm/problem"
)

const (
	// DefaultPrefix is the prefix until the user chooses another.
	DefaultPrefix = "C-b"
	// rootMark, before a key in the user's config, binds it without the prefix.
	rootMark = "root:"
)

// A Scope is when a key has a meaning.
type Scope int

// The scopes.
const (
	AfterPrefix Scope = iota
	Anywhere
	InPanel
	InTimeline
	InCopyMode
)

// An Action is something that a key does. Keys, the help and the palette all come from one table of them.
type Action struct {
	Name, Help, Group string
	Scope             Scope
	Family            string // if set, describes this action and its neighbours in one line of help
	Keys, Emacs       string // the defaults, between spaces. In copy mode, Keys are vi's.
	Tmux              string // what tmux calls the same command, for the palette
	Repeats           bool
	Destructive       bool // it ends programs or takes work away, so the palette never picks it by chance
	OnlyLooks         bool // so a read-only client may use it
	Run               func() tea.Cmd
}

// Group gives actions their scope, and their title in the help.
func Group(title string, scope Scope, members []*Action) []*Action {
	for _, a := range members {
		a.Group, a.Scope = title, scope
	}
	return members
}

type binding struct {
	scope Scope
	key   string
}

// Map is the keys in force. It never changes once it is made.
type Map struct {
	Prefix  string
	Actions []*Action
	bound   map[binding]*Action
	keysOf  map[string][]binding // by action, in the order of preference
}

// NewMap lays the user's [keys] over the defaults. Entries that are wrong are
// left out and returned as an error; the rest work.
func NewMap(actions []*Action, user map[string]string, editor string) (*Map, error) {
	k := &Map{Prefix: DefaultPrefix, Actions: actions, bound: map[binding]*Action{}, keysOf: map[string][]binding{}}
	emacs := strings.Contains(editor, "emacs")
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(user)) {
		var err error
		switch value := strings.TrimSpace(user[name]); {
		case name == "prefix":
			key, bad := Parse(value)
			k.Prefix, err = cmp.Or(key, DefaultPrefix), bad
		case name != "copy-keys":
			err = k.rebind(name, value)
		case value == "vi" || value == "emacs":
			emacs = value == "emacs"
		default:
			err = fmt.Errorf("%q is neither vi nor emacs", value)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("config.toml: keys.%s: %w", name, err))
		}
	}
	for _, b := range []binding{{AfterPrefix, k.Prefix}, {Anywhere, k.Prefix}} {
		if a := k.bound[b]; a != nil {
			problems = append(problems, problem.New("config.toml: keys.%s: %s is the prefix", a.Name, k.Prefix).Hint("Choose another key"))
		}
	}
	k.bindDefaults(emacs)
	return k, errors.Join(problems...)
}

func (k *Map) rebind(name, value string) error {
	a := k.Action(name)
	if a == nil {
		nearest := slices.MinFunc(k.Actions, func(a, b *Action) int {
			return levenshtein.ComputeDistance(name, a.Name) - levenshtein.ComputeDistance(name, b.Name)
		})
		return problem.New("there is no such action").Hint("The nearest is %s", nearest.Name)
	}
	bindings := []binding{}
	for word := range strings.FieldsSeq(value) {
		if word == "none" {
			continue
		}
		text, root := strings.CutPrefix(word, rootMark)
		key, err := Parse(text)
		if err != nil {
			return err
		}
		b := binding{a.Scope, key}
		if root && a.Scope != AfterPrefix {
			return problem.New("this action has no prefix to leave out").Hint("Remove %q", rootMark)
		} else if root {
			b.scope = Anywhere
		}
		if other := k.bound[b]; other != nil {
			return problem.New("%s is also the key of %s", key, other.Name).Hint("Choose another key for one of them")
		}
		bindings = append(bindings, b)
	}
	k.keysOf[name] = bindings
	for _, b := range bindings {
		k.bound[b] = a
	}
	return nil
}

// bindDefaults gives the keys that are still free to the actions that the user
// has left alone. Copy mode gets both editors' keys, the preferred one's first.
func (k *Map) bindDefaults(emacs bool) {
	rebound := maps.Clone(k.keysOf)
	for _, emacsKeys := range []bool{emacs, !emacs} {
		for _, a := range k.Actions {
			defaults := a.Keys
			if emacsKeys {
				defaults = a.Emacs
			}
			for key := range strings.FieldsSeq(defaults) {
				if b := (binding{a.Scope, key}); rebound[a.Name] == nil && k.bound[b] == nil && key != k.Prefix {
					k.bound[b], k.keysOf[a.Name] = a, append(k.keysOf[a.Name], b)
				}
			}
		}
	}
}

// Action returns the action with a name, or nil.
func (k *Map) Action(name string) *Action {
	if i := slices.IndexFunc(k.Actions, func(a *Action) bool { return a.Name == name }); i >= 0 {
		return k.Actions[i]
	}
	return nil
}

// Lookup returns what a key does in a scope, or nil.
func (k *Map) Lookup(s Scope, key string) *Action { return k.bound[binding{s, key}] }

// Reserves reports whether the key is the deck's even while a pane has the keyboard.
func (k *Map) Reserves(key string) bool { return key == k.Prefix || k.Lookup(Anywhere, key) != nil }

// Key labels an action's first key, without the prefix. It is "" if there is none.
func (k *Map) Key(name string) string {
	if bindings := k.keysOf[name]; len(bindings) > 0 {
		return Label(bindings[0].key)
	}
	return ""
}

// Labels lists all of an action's keys, for the help.
func (k *Map) Labels(name string) (labels []string) {
	for _, b := range k.keysOf[name] {
		labels = append(labels, map[Scope]string{Anywhere: rootMark}[b.scope]+Label(b.key))
	}
	return labels
}

// Label says all that must be pressed for an action.
func (k *Map) Label(name string) string {
	switch bindings := k.keysOf[name]; {
	case len(bindings) == 0:
		return ":" + name
	case bindings[0].scope == AfterPrefix:
		return Label(k.Prefix) + " " + k.Key(name)
	}
	return k.Key(name)
}

// Cancels reports whether a key leaves a dialog or a field.
func Cancels(key string) bool { return key == "Esc" || key == "C-c" || key == "C-g" }

// Move returns where a key puts the cursor of a list, or the top of a page.
func Move(key string, at, last, pageSize int) int {
	switch key {
	case "Up", "C-p", "k", "S-Tab":
		at--
	case "Down", "C-n", "j", "Tab":
		at++
	case "PgUp", "C-u":
		at -= pageSize
	case "PgDn", "C-d", "Space":
		at += pageSize
	case "Home", "g":
		at = 0
	case "End", "G":
		at = last
	}
	return max(min(at, last), 0)
}

// Digit returns the value of a key from 0 to 9.
func Digit(key string) (value int, ok bool) {
	value, err := strconv.Atoi(key)
	return value, err == nil && len(key) == 1
}
