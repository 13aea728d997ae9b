package deck

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"

	"cohort/session/config"
	"cohort/themes"
	"cohort/ui/tty"
)

func (m *model) loadKeys() {
	var err error
	m.keymap, err = newKeymap(m.state.User.Keys, cmp.Or(m.env.Getenv("VISUAL"), m.env.Getenv("EDITOR")))
	m.setProblem("keys", err)
}

func themeDir(m manager) string { return filepath.Join(m.ConfigDir(), "themes") }

// folderStamp changes whenever a file in dir does.
func folderStamp(dir string) string {
	var stamp strings.Builder
	entries, _ := os.ReadDir(dir) // Most users have no such folder.
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil {
			fmt.Fprintln(&stamp, entry.Name(), info.Size(), info.ModTime())
		}
	}
	return stamp.String()
}

func (m *model) loadThemes() {
	var err error
	m.themes, err = themes.Load(themeDir(m.manager))
	m.setProblem("theme files", err)
	m.chooseTheme()
}

func (m *model) lightBackground() bool { return m.background != nil && themes.IsLight(m.background) }

func (m *model) chooseTheme() {
	name := cmp.Or(m.preview, m.state.User.Theme, themes.Auto)
	if name == themes.Auto && m.profile <= colorprofile.ANSI {
		name = themes.Terminal // Rounding the others to sixteen colours leaves mostly grey.
	}
	theme, err := m.themes.Choose(name, m.lightBackground())
	if err != nil {
		err = fmt.Errorf("%s: %w", config.UserFile, err)
	}
	m.setProblem("theme", err)
	m.look = newLook(theme, m.profile, m.env)
}

// takeColors acts on what the terminal has said of its own colours.
func (m *model) takeColors() {
	m.chooseTheme()
	if !m.client.ReadOnly && m.foreground != nil && m.background != nil {
		m.manager.SetColors(m.foreground, m.background)
	}
}

func (m *model) pickTheme() {
	p := &picker{title: "theme", verb: "keep", preview: func(m *model, o option) {
		if m.preview = ""; o.terms != nil {
			m.preview = o.terms[0]
		}
		m.chooseTheme()
	}}
	add := func(name, swatch, note string) {
		if name == m.state.User.Theme {
			p.selected = len(p.options)
		}
		p.options = append(p.options, option{
			label: fit(tty.Safe(name), 16) + swatch, note: note, terms: []string{name},
			choose: func(m *model) {
				m.preview = name
				m.chooseTheme()
				m.saveSetting("", "theme", name)
			},
		})
	}
	add(themes.Auto, "", "follows the terminal")
	for _, t := range m.themes {
		l, swatch, note := newLook(t, m.profile, m.env), "", "for a dark terminal"
		for _, tone := range []lipgloss.Style{l.accent, l.good, l.warning, l.danger, l.info} {
			swatch += tone.Render("● ")
		}
		if t.Name == themes.Terminal {
			note = "for any terminal"
		} else if t.Light {
			note = "for a light terminal"
		}
		add(t.Name, swatch, note)
	}
	m.pick(p, "a name")
}

// saveSetting writes one key of the user's config, which the session then reloads.
func (m *model) saveSetting(table, key, value string) {
	dir := m.manager.ConfigDir()
	m.attempt(fmt.Sprintf("Saved %s = %q in %s.", key, value, m.shortPath(filepath.Join(dir, config.UserFile))),
		func(context.Context) error { return config.SetUser(dir, table, key, value) })
}

func (m *model) previewing() bool {
	return slices.ContainsFunc(m.dialogs, func(d dialog) bool {
		p, ok := d.(*picker)
		return ok && p.preview != nil
	})
}
