package deck

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"cohort/ui/deck/keys"
)

const (
	defaultPrefix = "C-b"
	// rootMark, before a key in the user's config, binds it without the prefix.
	rootMark = "root:"
)

// A scope is when a key has a meaning.
type scope int

const (
	afterPrefix scope = iota
	anywhere
	inPanel
	inTimeline
	inCopyMode
)

// An action is something that a key does. Keys, the help and the palette all
// come from the one table of them.
type action struct {
	name, help string
	scope      scope
	group      string
	// family, if set, describes this action and its neighbours in one line of help.
	family string
	// keys are the default ones, with spaces between them. In copy mode they
	// are vi's, and emacs has the others.
	keys, emacs string
	// tmux is what the same command is called there, for the palette.
	tmux      string
	repeats   bool
	onlyLooks bool // so a read-only client may use it
	run       func(*model)
}

type binding struct {
	scope scope
	key   string
}

// keymap is the keys in force. It never changes once it is made.
type keymap struct {
	prefix  string
	actions []*action
	bound   map[binding]*action
	keysOf  map[string][]binding // by action, in the order of preference
}

// newKeymap lays the user's [keys] over the defaults. Entries that are wrong
// are left out and returned as an error; the rest work.
func newKeymap(user map[string]string, editor string) (*keymap, error) {
	k := &keymap{prefix: defaultPrefix, actions: actions(), bound: map[binding]*action{}, keysOf: map[string][]binding{}}
	emacs := strings.Contains(editor, "emacs")
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(user)) {
		var err error
		switch value := strings.TrimSpace(user[name]); {
		case name == "prefix":
			err = k.setPrefix(value)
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
	for _, b := range []binding{{afterPrefix, k.prefix}, {anywhere, k.prefix}} {
		if a := k.bound[b]; a != nil {
			problems = append(problems, fmt.Errorf("config.toml: keys.%s: %s is the prefix\nChoose another key", a.name, k.prefix))
		}
	}
	k.bindDefaults(emacs)
	return k, errors.Join(problems...)
}

func (k *keymap) setPrefix(text string) error {
	key, err := keys.Parse(text)
	if err == nil {
		k.prefix = key
	}
	return err
}

func (k *keymap) rebind(name, value string) error {
	a := k.action(name)
	if a == nil {
		nearest := slices.MinFunc(k.actions, func(a, b *action) int {
			return levenshtein.ComputeDistance(name, a.name) - levenshtein.ComputeDistance(name, b.name)
		})
		return fmt.Errorf("there is no such action\nThe nearest is %s", nearest.name)
	}
	bindings := []binding{}
	for word := range strings.FieldsSeq(value) {
		if word == "none" {
			continue
		}
		text, root := strings.CutPrefix(word, rootMark)
		key, err := keys.Parse(text)
		if err != nil {
			return err
		}
		b := binding{a.scope, key}
		if root && a.scope != afterPrefix {
			return fmt.Errorf("this action has no prefix to leave out\nRemove %q", rootMark)
		} else if root {
			b.scope = anywhere
		}
		if other := k.bound[b]; other != nil {
			return fmt.Errorf("%s is also the key of %s\nChoose another key for one of them", key, other.name)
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
func (k *keymap) bindDefaults(emacs bool) {
	rebound := maps.Clone(k.keysOf)
	for _, emacsKeys := range []bool{emacs, !emacs} {
		for _, a := range k.actions {
			defaults := a.keys
			if emacsKeys {
				defaults = a.emacs
			}
			for key := range strings.FieldsSeq(defaults) {
				if b := (binding{a.scope, key}); rebound[a.name] == nil && k.bound[b] == nil && key != k.prefix {
					k.bound[b], k.keysOf[a.name] = a, append(k.keysOf[a.name], b)
				}
			}
		}
	}
}

func (k *keymap) action(name string) *action {
	return find(k.actions, func(a *action) bool { return a.name == name })
}

func (k *keymap) lookup(s scope, key string) *action { return k.bound[binding{s, key}] }

// reserves reports whether the key is the deck's even while a pane has the keyboard.
func (k *keymap) reserves(key string) bool { return key == k.prefix || k.lookup(anywhere, key) != nil }

// key returns an action's first key, without the prefix, or "" if it has none.
func (k *keymap) key(name string) string {
	if bindings := k.keysOf[name]; len(bindings) > 0 {
		return keys.Label(bindings[0].key)
	}
	return ""
}

// label says all that must be pressed for an action.
func (k *keymap) label(name string) string {
	switch bindings := k.keysOf[name]; {
	case len(bindings) == 0:
		return ":" + name
	case bindings[0].scope == afterPrefix:
		return keys.Label(k.prefix) + " " + k.key(name)
	}
	return k.key(name)
}
