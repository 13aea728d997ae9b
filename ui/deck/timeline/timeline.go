// Package timeline is the dialog that lists a sandbox's snapshots, to take,
// restore, fork or delete one. Bubble Tea's goroutine owns the model.
package timeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"github.com/dustin/go-humanize"

	"cohort/session"
	"cohort/session/sandbox"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/safetext"
)

// model lists the snapshots newest first, under a row for now.
type model struct {
	ui        *view.Common
	sandbox   string
	snapshots []sandbox.Snapshot
	selected  string // a snapshot's label, or empty for now
	busy      bool
}

type loadedMsg struct {
	sandbox   string
	snapshots []sandbox.Snapshot
	taken     string // the label of a new one, to select
}

// Actions are the timeline's keys.
func Actions(ui *view.Common) []*keys.Action {
	on := func(run func(*model) tea.Cmd) func() tea.Cmd { return func() tea.Cmd { return run(ui.Top().(*model)) } }
	onSnapshot := func(run func(m *model, label string) tea.Cmd) func() tea.Cmd {
		return on(func(m *model) tea.Cmd {
			if m.selected == "" {
				return ui.Flash("Select a snapshot first.")
			}
			return run(m, m.selected)
		})
	}
	return []*keys.Action{
		{Name: "timeline-take", Keys: "t", Help: "take a snapshot", Run: on((*model).take)},
		{Name: "timeline-restore", Keys: "r Enter", Help: "go back to the snapshot", Run: onSnapshot((*model).restore)},
		{Name: "timeline-fork", Keys: "f", Help: "fork a new sandbox from it", Run: on(func(m *model) tea.Cmd { return forkFrom(ui, m.sandbox, m.selected) })},
		{Name: "timeline-delete", Keys: "d", Help: "delete it", Run: onSnapshot((*model).delete)},
	}
}

// Open shows the timeline of a sandbox.
func Open(ui *view.Common, sb session.Sandbox) tea.Cmd {
	m := &model{ui: ui, sandbox: sb.Name}
	return tea.Batch(ui.Open(m), ui.Await(m.load))
}

func (m *model) load() tea.Msg { return m.loadAfter("", "", nil) }

// loadAfter ends a command: it reads the list, and reports on the work that was done.
func (m *model) loadAfter(done, taken string, workErr error) tea.Msg {
	snapshots, err := m.ui.Session.Sandboxes.MeasureSnapshots(context.Background(), m.sandbox)
	slices.SortStableFunc(snapshots, func(a, b sandbox.Snapshot) int { return b.Time.Compare(a.Time) })
	return view.ResultMsg{Done: done, Err: cmp.Or(workErr, err), Then: loadedMsg{m.sandbox, snapshots, taken}}
}

// index is the selected row: 0 for now.
func (m *model) index() int {
	return 1 + slices.IndexFunc(m.snapshots, func(s sandbox.Snapshot) bool { return s.Label == m.selected })
}

func (m *model) Update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case view.KeyMsg:
		if a := m.ui.Keys.Lookup(keys.InTimeline, msg.Name); keys.Cancels(msg.Name) || msg.Name == "q" && a == nil {
			m.ui.Close(m)
		} else if a != nil {
			return m.ui.Do(a)
		}
		at := keys.Move(msg.Name, m.index(), len(m.snapshots), dialog.ListRows)
		if m.selected = ""; at > 0 {
			m.selected = m.snapshots[at-1].Label
		}
	case loadedMsg:
		if msg.sandbox == m.sandbox {
			m.snapshots, m.selected = msg.snapshots, cmp.Or(msg.taken, m.selected)
		}
		if m.index() == 0 {
			m.selected = ""
		}
	case view.SyncMsg:
		sb, wasBusy := m.ui.Sandbox(m.sandbox), m.busy
		if m.busy = len(sb.Steps) > 0; sb.Name == "" {
			m.ui.Close(m)
		} else if wasBusy && !m.busy { // Any work on the sandbox may change the list, whoever asked for it.
			return m.load
		}
	}
	return nil
}

func (m *model) take() tea.Cmd {
	return dialog.Ask(m.ui, "Snapshot of "+m.sandbox, dialog.NewField("", "a label; empty for the time"), func(label string) tea.Cmd {
		return func() tea.Msg {
			snapshot, err := m.ui.Session.Sandboxes.Snapshot(context.Background(), m.sandbox, label)
			return m.loadAfter("Took the snapshot "+snapshot.Label+".", snapshot.Label, err)
		}
	})
}

func (m *model) restore(label string) tea.Cmd {
	const text = "Its disk, programs and screens become what they were. The present is snapshotted first, so you can undo this."
	return dialog.Confirm(m.ui, "Take "+m.sandbox+" back to "+label+"?", text, "restore", func() tea.Cmd {
		m.ui.Close(m)
		return func() tea.Msg {
			undo, err := m.ui.Session.Sandboxes.Restore(context.Background(), m.sandbox, label)
			return view.ResultMsg{Done: fmt.Sprintf("Restored %s. To undo that, restore %s.", label, undo), Err: err}
		}
	})
}

func (m *model) delete(label string) tea.Cmd {
	return dialog.Confirm(m.ui, "Delete the snapshot "+label+"?", "It cannot be brought back. "+m.sandbox+" and its forks go on as they are.", "delete", dialog.Then(func() tea.Msg {
		return m.loadAfter("Deleted the snapshot "+label+".", "", m.ui.Session.Sandboxes.DeleteSnapshot(context.Background(), m.sandbox, label))
	}))
}

// Fork asks for the name of a copy of a sandbox as it is now.
func Fork(ui *view.Common, sb session.Sandbox) tea.Cmd { return forkFrom(ui, sb.Name, "") }

func forkFrom(ui *view.Common, sandbox, label string) tea.Cmd {
	title := "Fork " + sandbox
	if label != "" {
		title += " from " + label
	}
	return dialog.Ask(ui, title, dialog.NewField("", "a name; empty for an automatic one"), func(name string) tea.Cmd {
		ui.CloseAll()
		return func() tea.Msg {
			made, err := ui.Session.Sandboxes.Fork(context.Background(), sandbox, name, label)
			return view.ResultMsg{Done: "Forked " + sandbox + " as " + made + ".", Err: err}
		}
	})
}

func (m *model) View() look.Box {
	l, sb, width := &m.ui.Look, m.ui.Sandbox(m.sandbox), min(dialog.ListWidth, m.ui.Size.X)
	state := l.Muted.Render(string(sb.State))
	if len(sb.Steps) > 0 {
		state = look.Clip(m.ui.StepLines(sb.Steps, width, 1)[0], width/2)
	}
	rows := []string{look.Spread(l.Good.Render(" ● ")+l.Strong.Render("now"), state, width-4)}
	for _, s := range m.snapshots {
		note := fmt.Sprintf("%14s %9s", humanize.RelTime(s.Time, m.ui.Now, "ago", "ahead"), s.FreesText())
		if !s.HasMemory {
			note = "disk only " + note
		}
		rows = append(rows, look.Spread(l.Accent.Render(" ○ ")+l.Text.Render(safetext.Line(s.Label)), l.Muted.Render(note), width-4))
	}
	lines := []string{""}
	for i := range look.Around(m.index(), len(rows), min(dialog.ListRows, m.ui.Body().Dy()-4)) {
		lines = append(lines, l.Row(rows[i], i == m.index(), width-2))
	}
	if len(m.snapshots) == 0 {
		lines = append(lines, l.Muted.Render("    A snapshot keeps the disk, the programs and the screens."))
	}
	var hints []key.Binding
	for _, does := range []string{"take", "restore", "fork", "delete"} {
		hints = append(hints, m.ui.KeyHint("timeline-"+does, does))
	}
	b := l.Dialog(l.Accent, "snapshots of "+m.sandbox, width, append(hints, look.Hint("Esc", "close"))...)
	if b.Lines = append(lines, ""); len(m.snapshots) > 0 {
		b.Corner = l.Muted.Render(look.Spaced("deleting frees"))
	}
	return b
}
