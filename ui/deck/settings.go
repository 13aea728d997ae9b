package deck

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"cohort/session/config"
	"cohort/session/term"
	"cohort/themes"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/safetext"
)

func themeDir(ui *view.Common) string { return filepath.Join(ui.Session.ConfigDir, "themes") }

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

// loadThemes reads the disk, so Update never calls it.
func loadThemes(ui *view.Common) themesMsg {
	set, err := themes.Load(themeDir(ui))
	return themesMsg{set, err}
}

func (m *model) setThemes(loaded themesMsg) {
	m.themes = loaded
	m.notices.SetProblem("theme files", loaded.err)
	m.previewTheme(m.preview)
}

// previewTheme draws with a theme, or with the user's own if preview is empty.
func (m *model) previewTheme(preview string) {
	m.preview = preview
	name := cmp.Or(preview, m.ui.State.User.Theme, themes.Auto)
	if name == themes.Auto && m.profile <= colorprofile.ANSI {
		name = themes.Terminal // Rounding the others to sixteen colours leaves mostly grey.
	}
	theme, err := m.themes.set.Choose(name, m.terminalIsLight())
	if err != nil {
		err = fmt.Errorf("%s: %w", config.UserFile, err)
	}
	m.notices.SetProblem("theme", err)
	m.ui.Look = look.New(theme, m.profile, m.ui.Client.Env)
}

// terminalIsLight goes by the background if that is known, since the deck is drawn on it.
func (m *model) terminalIsLight() bool {
	if m.outer.Background != 0 {
		return themes.IsLight(m.outer.Background.Value())
	}
	return m.outer.Scheme == term.Light
}

// describeTerminal gives the panes the colours of the terminal that was used last, as they have its size.
func (m *model) describeTerminal() {
	if m.outer != (term.Outer{}) && m.ui.Leads() {
		m.ui.Session.Panes.SetOuter(m.outer)
	}
}

func (m *model) pickTheme() tea.Cmd {
	option := func(name, swatch, note string) dialog.Option {
		return dialog.Option{Label: look.Fit(safetext.Line(name), 16) + swatch, Note: note, Terms: []string{name}, Current: name == m.ui.State.User.Theme, Choose: func() tea.Cmd {
			m.previewTheme(name)
			return m.saveSetting("", "theme", name)
		}}
	}
	options := []dialog.Option{option(themes.Auto, "", "follows the terminal")}
	for _, t := range m.themes.set {
		l, swatch, note := look.New(t, m.profile, m.ui.Client.Env), "", "for a dark terminal"
		for _, tone := range []look.Tone{l.Accent, l.Good, l.Warning, l.Danger, l.Info} {
			swatch += tone.Render("● ")
		}
		if t.Name == themes.Terminal {
			note = "for any terminal"
		} else if t.Light {
			note = "for a light terminal"
		}
		options = append(options, option(t.Name, swatch, note))
	}
	p := dialog.NewPicker(m.ui, "theme", "keep", "a name", options)
	p.Preview = m.previewTheme
	return m.ui.Open(p)
}

// saveSetting writes one key of the user's config, which the session then reloads.
func (m *model) saveSetting(table, key, value string) tea.Cmd {
	dir := m.ui.Session.ConfigDir
	return view.Attempt(fmt.Sprintf("Saved %s = %q in %s.", key, value, m.ui.ShortPath(filepath.Join(dir, config.UserFile))),
		func(context.Context) error { return config.SetUser(dir, table, key, value) })
}
