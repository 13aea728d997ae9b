// Package themes holds every colour of the deck, named by meaning. Themes are
// TOML files: built in, or the user's own. The package keeps no state.
package themes

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"image/color"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/lucasb-eyer/go-colorful"
	"github.com/pelletier/go-toml/v2"

	"cohort/vm/problem"
)

//go:embed *.toml
var builtIn embed.FS

const formatVersion = 1

// Names with a meaning of their own.
const (
	Auto     = "auto"     // Dark or Light, whichever suits the terminal
	Dark     = "dark"     // the default on a dark background
	Light    = "light"    // the default on a light background
	Terminal = "terminal" // uses only the sixteen basic colours
)

// Theme colours the deck around the panes, whose own colours it leaves alone.
type Theme struct {
	Name string
	// Light means that it is made for a terminal with a light background.
	Light bool
	// A nil colour is the terminal's default.
	Text, Muted, Border, Surface, Selection       color.Color
	Accent, OnAccent, Good, Warning, Danger, Info color.Color
}

func (t *Theme) colors() map[string]*color.Color {
	return map[string]*color.Color{
		"text": &t.Text, "muted": &t.Muted, "border": &t.Border, "surface": &t.Surface,
		"selection": &t.Selection, "accent": &t.Accent, "on_accent": &t.OnAccent,
		"good": &t.Good, "warning": &t.Warning, "danger": &t.Danger, "info": &t.Info,
	}
}

// Set is a list of themes, sorted by name.
type Set []Theme

// Load returns the built-in themes and those in dir, which win where the names
// are the same. The set is usable even with an error, which lists the files
// that were left out.
func Load(dir string) (Set, error) {
	var set Set
	if err := set.read(builtIn, ""); err != nil {
		panic(err)
	}
	var err error
	if dir != "" {
		err = set.read(os.DirFS(dir), dir)
	}
	slices.SortFunc(set, func(a, b Theme) int { return cmp.Compare(a.Name, b.Name) })
	return set, err
}

// Choose returns the named theme. For Auto, an empty name or an unknown one,
// which is also an error, it returns the default for the background.
func (s Set) Choose(name string, lightBackground bool) (Theme, error) {
	if i := s.index(name); i >= 0 {
		return s[i], nil
	}
	fallback := s[s.index(defaultName(lightBackground))]
	if name == "" || name == Auto {
		return fallback, nil
	}
	names := []string{Auto}
	for _, t := range s {
		names = append(names, t.Name)
	}
	return fallback, problem.New("there is no theme %q", name).Hint("Choose one of %s", strings.Join(names, ", "))
}

// IsLight reports whether dark text reads better than light text on c.
func IsLight(c color.Color) bool {
	known, _ := colorful.MakeColor(c)
	lightness, _, _ := known.Lab()
	return lightness > 0.5
}

func defaultName(light bool) string {
	if light {
		return Light
	}
	return Dark
}

func (s Set) index(name string) int {
	return slices.IndexFunc(s, func(t Theme) bool { return t.Name == name })
}

func (s *Set) read(files fs.FS, dir string) error {
	names, err := fs.Glob(files, "[^.]*.toml")
	problems := []error{err}
	for _, name := range names {
		t, err := s.parse(files, name)
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", filepath.Join(dir, name), err))
			continue
		}
		*s = append(slices.DeleteFunc(*s, func(old Theme) bool { return old.Name == t.Name }), t)
	}
	return errors.Join(problems...)
}

// parse reads one theme. Colours that it leaves out are the default theme's.
func (s Set) parse(files fs.FS, name string) (Theme, error) {
	data, err := fs.ReadFile(files, name)
	if err != nil {
		return Theme{}, err
	}
	var file struct {
		Version int
		Light   bool
		Colors  map[string]any
	}
	decoder := toml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	if err := decoder.DisallowUnknownFields().Decode(&file); err != nil {
		return Theme{}, locate(err)
	}
	if file.Version > formatVersion {
		return Theme{}, problem.New("version %d is newer than this Cohort", file.Version).Hint("Upgrade Cohort to use it")
	}
	var t Theme
	if i := s.index(defaultName(file.Light)); i >= 0 {
		t = s[i]
	}
	t.Name, t.Light = strings.TrimSuffix(name, ".toml"), file.Light
	slots := t.colors()
	for meaning, value := range file.Colors {
		if slots[meaning] == nil {
			return Theme{}, problem.New("no colour is named %q", meaning).Hint("The names are %s", strings.Join(slices.Sorted(maps.Keys(slots)), ", "))
		}
		if *slots[meaning], err = parseColor(fmt.Sprint(value)); err != nil {
			return Theme{}, fmt.Errorf("%s: %w", meaning, err)
		}
	}
	return t, nil
}

// locate puts the line into an error of the TOML decoder.
func locate(err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return problem.New("line %d: unknown key %q", line, strings.Join(unknown.Errors[0].Key(), ".")).Hint("A theme has version, light and [colors]")
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

func parseColor(text string) (color.Color, error) {
	if text == "default" {
		return nil, nil
	}
	if n, err := strconv.ParseUint(text, 10, 8); err == nil {
		if n < 16 {
			return ansi.BasicColor(n), nil
		}
		return ansi.IndexedColor(n), nil
	}
	c, err := colorful.Hex(text)
	if err != nil {
		return nil, problem.New("%q is not a colour", text).Hint("Write \"#rrggbb\", a number from 0 to 255, or \"default\"")
	}
	r, g, b := c.RGB255()
	return color.RGBA{R: r, G: g, B: b, A: 0xff}, nil
}
