package sandboxes

import (
	"context"
	"fmt"

	tea "charm.land/bubbletea/v2"

	"cohort/session"
	"cohort/session/changes"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/view"
	"cohort/vm/problem"
)

const gVisorTradeOff = `You gain: programs compute at native speed, and start at once.
You lose: the VM. At tier 3, a flaw in gVisor together with one in this machine's kernel lets a program out. There is no suspend, snapshots hold the disk alone, and containers do not run inside.`

// MoveToGVisor shows what gVisor gains and loses against emulation, and then moves a project there.
func MoveToGVisor(ui *view.Common, sb session.Sandbox) tea.Cmd {
	type findings struct {
		obstacle error
		losses   changes.Losses
	}
	look := func() (f findings) {
		if f.obstacle = ui.Session.Launcher.CheckGVisor(context.Background(), sb.Name); f.obstacle == nil {
			f.losses = ui.Session.Workspaces.Losses(context.Background(), sb.Name)
		}
		return f
	}
	move := func(replace bool) func() tea.Cmd {
		return dialog.Then(func() tea.Msg {
			id, err := ui.Session.Launcher.MoveToGVisor(context.Background(), sb.Name, replace)
			return view.ResultMsg{Done: "New sandboxes run on gVisor.", Err: err, Then: view.FocusMsg(id)}
		})
	}
	const title = "Move to gVisor?"
	return dialog.Load(ui, title, "Trying gVisor…", look, func(f findings) tea.Cmd {
		if f.obstacle != nil {
			return ui.Open(dialog.NewQuestion(ui, "Cannot move to gVisor", gVisorTradeOff+"\n\n"+problem.Text(f.obstacle)))
		}
		text := fmt.Sprintf("%s\n\nThis saves backend = \"gvisor\" in your config.toml, and gives the project a new sandbox. Whatever is in %s stays there, in a fork.", gVisorTradeOff, sb.Name)
		clean := f.losses.Warning == "" && f.losses.Note == ""
		if clean {
			text += " It has not changed the project, so r can destroy it instead, with its programs and its home folder."
		}
		p := dialog.NewQuestion(ui, title, text).On("y", "move", move(false))
		if p.Tone = &ui.Look.Warning; clean {
			p.On("r", "move and destroy", move(true))
		}
		return ui.Open(p.On("n", "stay", nil))
	})
}
