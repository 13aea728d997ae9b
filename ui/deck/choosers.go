package deck

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"cohort/session"
	"cohort/ui/deck/keys"
	"cohort/ui/tty"
)

func (m *model) openPalette() {
	l := m.look
	p := &picker{title: "commands", verb: "run"}
	for _, a := range m.keymap.actions {
		if a.scope != afterPrefix || a.name == "palette" || m.client.ReadOnly && !a.onlyLooks {
			continue
		}
		o := option{
			label: l.text.Render(fit(a.name, 24)) + l.muted.Render(a.help),
			terms: []string{a.name, a.tmux, a.help}, choose: func(m *model) { m.run(a) },
		}
		if m.keymap.key(a.name) != "" {
			o.note = l.key.Render(m.keymap.label(a.name))
		}
		p.options = append(p.options, o)
	}
	m.pick(p, "a command, by our name or tmux's")
}

func (m *model) pickPane() {
	l := m.look
	p := &picker{title: "windows and panes", verb: "go"}
	for i := range m.state.Layout.Windows {
		w := &m.state.Layout.Windows[i]
		name, ids := fmt.Sprintf("%d:%s", i+1, m.windowName(w)), w.Panes()
		p.options = append(p.options, option{
			label: l.strong.Render(name), note: l.muted.Render(count(len(ids), "pane")),
			terms: []string{name, fmt.Sprint(i + 1)}, choose: func(m *model) { m.focus(w.Focus) },
		})
		for _, id := range ids {
			pane, branch := m.pane(id), "├ "
			if id == ids[len(ids)-1] {
				branch = "└ "
			}
			if id == m.focused().ID {
				p.selected = len(p.options)
			}
			tone, sign, words := m.status(pane)
			p.options = append(p.options, option{
				label: l.border.Render(branch) + l.text.Render(paneName(pane)), note: tone.Render(sign + " " + words),
				terms: []string{paneName(pane), words}, choose: func(m *model) { m.focus(id) },
			})
		}
	}
	m.pick(p, "a window, a sandbox or a title")
}

func (m *model) pickProject() { m.pick(m.projectPicker(), "a project, or the path of a folder") }

func (m *model) projectPicker() *picker {
	folder := func(dir, note string) option {
		return option{
			label: m.look.text.Render(m.shortPath(dir)), note: m.look.muted.Render(note),
			terms: []string{m.shortPath(dir)}, choose: func(m *model) { m.openProject(dir) },
		}
	}
	p := &picker{title: "open a project", verb: "open"}
	known := m.manager.Projects()
	for _, dir := range known {
		p.options = append(p.options, folder(dir, string(find(m.state.Sandboxes, func(s session.Sandbox) bool { return s.Project == dir }).State)))
	}
	if !slices.Contains(known, m.client.Dir) {
		p.options = append(p.options, folder(m.client.Dir, "this folder"))
	}
	p.typed = func(query string) []option {
		if query == "~" || strings.HasPrefix(query, "~/") {
			query = m.env.Getenv("HOME") + query[1:]
		} else if !filepath.IsAbs(query) {
			if slices.ContainsFunc(known, func(dir string) bool { return strings.Contains(m.shortPath(dir), query) }) && query[0] != '.' {
				return nil
			}
			query = filepath.Join(m.client.Dir, query)
		}
		return []option{folder(filepath.Clean(query), "as typed")}
	}
	return p
}

func (m *model) openProject(dir string) {
	m.later(func(context.Context) effect {
		id, err := m.manager.Open(dir)
		return func(m *model) {
			m.report("", err)
			m.focus(id)
		}
	})
}

func (m *model) pickBuffer() {
	p := &picker{title: "copied text", verb: "paste"}
	for _, text := range m.seat.listBuffers() {
		start := excerpt(text, pickerWidth)
		p.options = append(p.options, option{
			label: m.look.text.Render(start), note: m.look.muted.Render(amount(text)),
			terms: []string{start}, choose: func(m *model) { m.paste(text) },
		})
	}
	m.pick(p, "some of its first words")
}

// excerpt is the start of untrusted text, on one line.
func excerpt(text string, width int) string {
	const bytesPerColumn = 4
	return clip(tty.Safe(strings.TrimSpace(text[:min(len(text), max(width+1, 0)*bytesPerColumn)])), width)
}

const (
	helpKeyWidth    = 14
	helpColumnWidth = 47
)

func (m *model) openHelp() {
	columns := min(max((m.size.X-dialogMargin)/helpColumnWidth, 1), 4)
	m.open(&page{
		title: "keys", tone: accent, width: max(columns*helpColumnWidth+dialogMargin, dialogWidth),
		body: func(m *model, width int) []string { return inColumns(m.helpSections(), columns, width) },
	})
}

// helpSections lists the keys in force, a group of actions to a section.
func (m *model) helpSections() (sections [][]string) {
	l, all := m.look, m.keymap.actions
	for i := 0; i < len(all); {
		a, members := all[i], 1
		for a.family != "" && i+members < len(all) && all[i+members].family == a.family {
			members++
		}
		if i == 0 || all[i-1].group != a.group {
			title := l.strong.Render(a.group)
			if a.scope == afterPrefix {
				title += l.muted.Render(", after ") + l.key.Render(keys.Label(m.keymap.prefix))
			}
			sections = append(sections, []string{title})
		}
		does := a.help
		if members > 1 {
			does = a.family
		}
		section := &sections[len(sections)-1]
		*section = append(*section, l.key.Render(fit(m.helpKeys(all[i:i+members]), helpKeyWidth))+" "+l.text.Render(does))
		i += members
	}
	return sections
}

// helpKeys lists the keys of one action, or the first key of each in a family.
func (m *model) helpKeys(family []*action) string {
	var labels []string
	for _, a := range family {
		bindings := m.keymap.keysOf[a.name]
		if len(family) > 1 {
			bindings = bindings[:min(len(bindings), 1)]
		}
		for _, b := range bindings {
			label := keys.Label(b.key)
			if b.scope == anywhere {
				label = rootMark + label
			}
			labels = append(labels, label)
		}
	}
	switch width := func() int { return ansi.StringWidth(strings.Join(labels, " ")) }; {
	case labels == nil:
		return ":" + family[0].name
	case len(family) > 1 && width() > helpKeyWidth:
		return labels[0] + " … " + labels[len(labels)-1]
	default:
		for len(labels) > 1 && width() > helpKeyWidth {
			labels = labels[:len(labels)-1]
		}
	}
	return strings.Join(labels, " ")
}

// inColumns adds each section to the column that is shortest so far.
func inColumns(sections [][]string, n, width int) []string {
	columns := make([][]string, n)
	for _, section := range sections {
		shortest := 0
		for i := range columns {
			if len(columns[i]) < len(columns[shortest]) {
				shortest = i
			}
		}
		columns[shortest] = append(append(columns[shortest], section...), "")
	}
	var lines []string
	for i, column := range columns {
		for y, line := range column[:max(len(column)-1, 0)] {
			if y == len(lines) {
				lines = append(lines, "")
			}
			lines[y] = fit(lines[y], i*width/n) + line
		}
	}
	return lines
}
