package deck

import (
	"context"
	"fmt"
	"slices"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/dustin/go-humanize"

	"cohort/session"
	"cohort/ui/tty"
)

// A timeline lists one sandbox's snapshots, newest first, under a row for now.
type timeline struct {
	sandbox   string
	snapshots []session.Snapshot
	// selected is a snapshot's label, or empty for now.
	selected string
	busy     bool
}

func timelineActions() []*action {
	on := func(run func(*timeline, *model)) func(*model) {
		return func(m *model) { run(m.dialogs[len(m.dialogs)-1].(*timeline), m) }
	}
	return []*action{
		{name: "timeline-take", keys: "t", help: "take a snapshot", run: on((*timeline).take)},
		{name: "timeline-restore", keys: "r Enter", help: "go back to the snapshot", run: on((*timeline).restore)},
		{name: "timeline-fork", keys: "f", help: "fork a new sandbox from it", run: on(func(t *timeline, m *model) { m.fork(t.sandbox, t.selected) })},
		{name: "timeline-delete", keys: "d", help: "delete it", run: on((*timeline).delete)},
	}
}

func (m *model) openTimeline(sb session.Sandbox) {
	t := &timeline{sandbox: sb.Name}
	t.load(m)
	m.open(t)
}

func (t *timeline) load(m *model) {
	snapshots, err := m.manager.Snapshots(t.sandbox)
	m.report("", err)
	slices.SortStableFunc(snapshots, func(a, b session.Snapshot) int { return b.Time.Compare(a.Time) })
	if t.snapshots = snapshots; t.index() == 0 {
		t.selected = ""
	}
}

// index is the selected row: 0 for now.
func (t *timeline) index() int {
	return 1 + slices.IndexFunc(t.snapshots, func(s session.Snapshot) bool { return s.Label == t.selected })
}

// current also reloads the list after any work on the sandbox, whoever asked for it.
func (t *timeline) current(m *model) bool {
	sb, wasBusy := m.sandbox(t.sandbox), t.busy
	if t.busy = len(sb.Steps) > 0; wasBusy && !t.busy && sb.Name != "" {
		t.load(m)
	}
	return sb.Name != ""
}

func (t *timeline) input(m *model, key string, _ uv.Event) {
	switch a := m.keymap.lookup(inTimeline, key); {
	case cancels(key), key == "q" && a == nil:
		m.close(t)
	case a != nil:
		m.run(a)
	default:
		at := moved(key, t.index(), len(t.snapshots), pickerRows)
		if t.selected = ""; at > 0 {
			t.selected = t.snapshots[at-1].Label
		}
	}
}

func (t *timeline) take(m *model) {
	m.ask("Snapshot of "+t.sandbox, "a label; empty for an automatic one", "", func(m *model, label string) {
		m.later(func(ctx context.Context) effect {
			snapshot, err := m.manager.Snapshot(ctx, t.sandbox, label)
			return func(m *model) {
				m.report("Took the snapshot "+snapshot.Label+".", err)
				t.selected = snapshot.Label
				t.load(m)
			}
		})
	})
}

func (t *timeline) restore(m *model) {
	label := t.selected
	if label == "" {
		m.flash("Select a snapshot first.")
		return
	}
	m.confirm("Take "+t.sandbox+" back to "+label+"?", "Its disk, programs and screens become what they were. The present is snapshotted first, so you can undo this.", "restore", func(m *model) {
		m.close(t)
		m.later(func(ctx context.Context) effect {
			undo, err := m.manager.Restore(ctx, t.sandbox, label)
			return func(m *model) { m.report(fmt.Sprintf("Restored %s. To undo that, restore %s.", label, undo), err) }
		})
	})
}

func (t *timeline) delete(m *model) {
	label := t.selected
	if label == "" {
		m.flash("Select a snapshot first.")
		return
	}
	m.confirm("Delete the snapshot "+label+"?", "It cannot be brought back. "+t.sandbox+" and its forks go on as they are.", "delete", func(m *model) {
		m.later(func(ctx context.Context) effect {
			err := m.manager.DeleteSnapshot(ctx, t.sandbox, label)
			return func(m *model) {
				m.report("Deleted the snapshot "+label+".", err)
				t.load(m)
			}
		})
	})
}

func (m *model) forkNow(sb session.Sandbox) { m.fork(sb.Name, "") }

// fork asks for the name of a copy of a sandbox, as it is now if label is empty.
func (m *model) fork(sandbox, label string) {
	title := "Fork " + sandbox
	if label != "" {
		title += " from " + label
	}
	m.ask(title, "a name; empty for an automatic one", "", func(m *model, name string) {
		m.closeDialogs()
		m.later(func(ctx context.Context) effect {
			made, err := m.manager.Fork(ctx, sandbox, name, label)
			return func(m *model) { m.report("Forked "+sandbox+" as "+made+".", err) }
		})
	})
}

func (t *timeline) view(m *model) (box, int) {
	l, sb, width := m.look, m.sandbox(t.sandbox), min(pickerWidth, m.size.X)
	state := l.muted.Render(string(sb.State))
	if len(sb.Steps) > 0 {
		state = clip(m.stepLines(sb.Steps, width, 1)[0], width/2)
	}
	rows := []string{spread(l.good.Render(" ● ")+l.strong.Render("now"), state, width-4)}
	var total int64
	for _, s := range t.snapshots {
		note := fmt.Sprintf("%14s %9s", humanize.RelTime(s.Time, m.now, "ago", "ahead"), humanize.IBytes(uint64(s.Bytes)))
		if !s.HasMemory {
			note = "disk only " + note
		}
		rows = append(rows, spread(l.accent.Render(" ○ ")+l.text.Render(tty.Safe(s.Label)), l.muted.Render(note), width-4))
		total += s.Bytes
	}
	lines := []string{""}
	from, to := around(t.index(), len(rows), min(pickerRows, m.body().Dy()-4))
	for i := from; i < to; i++ {
		lines = append(lines, l.row(rows[i], i == t.index(), width-2))
	}
	if len(t.snapshots) == 0 {
		lines = append(lines, l.muted.Render("    A snapshot keeps the disk, the programs and the screens."))
	}
	var hints []hint
	for _, does := range []string{"take", "restore", "fork", "delete"} {
		hints = append(hints, hint{m.keymap.key("timeline-" + does), does})
	}
	b := m.dialogBox(l.accent, "snapshots of "+t.sandbox, append(hints, hint{"Esc", "close"}), width, append(lines, ""))
	if total > 0 {
		b.corner = l.muted.Render(spaced(humanize.IBytes(uint64(total))))
	}
	return b, width
}
