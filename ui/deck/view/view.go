// Package view has what the deck's models have in common: their messages, their
// way to the session, and the state that they all read. Bubble Tea's goroutine
// owns a Common. Other goroutines read only its Session, Client, Shared and Seat.
//
// A new view is a package with a Dialog, and an action that passes it to Open.
package view

import (
	"context"
	"fmt"
	"image"
	"slices"
	"strings"
	"time"

	"charm.land/bubbles/v2/key"
	"charm.land/bubbles/v2/spinner"
	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/vm"
	"cohort/vm/safetext"
)

// A Dialog is a model that lies over the deck. The one that was opened last has the keyboard.
// Like every model, it changes only in Update and in its actions, and does its I/O in commands.
type Dialog interface {
	Update(tea.Msg) tea.Cmd
	View() look.Box
}

// The root model sends input to one model, and every other message to all of them.
type (
	// KeyMsg is a key, or a paste, whose Name is empty. The mouse sends keys with no Event.
	KeyMsg struct {
		Name  string
		Event uv.Event
	}
	// MouseMsg is a mouse event. Wheel is -1 for up, +1 for down, and otherwise 0.
	MouseMsg struct {
		Event             uv.MouseEvent
		At                image.Point
		Clicked, Released bool
		Wheel             int
	}
	// StateMsg says that Common.State has been read again.
	StateMsg struct{ Old session.State }
	// SyncMsg follows every other message. A model fits itself to the size, the
	// time and the state, and a dialog closes if its subject has gone.
	SyncMsg struct{}
	// PaneEventsMsg has what programs have asked of the terminal.
	PaneEventsMsg []events.PaneEvent
	// NoticeMsg shows a notice to this client alone.
	NoticeMsg events.Notice
	// FocusMsg moves the focus to a pane.
	FocusMsg layout.PaneID
	// ResultMsg ends a command that called the session. The root model reads the
	// state again, shows Err or else Done, and sends Then to the models.
	ResultMsg struct {
		Done string
		Err  error
		Then tea.Msg
	}
	// AwaitedMsg wraps the message of a command that was passed to Await.
	AwaitedMsg struct{ Msg tea.Msg }
)

// Attempt is a command that does work, and shows done or the error. It goes on if the user detaches.
func Attempt(done string, work func(context.Context) error) tea.Cmd {
	return func() tea.Msg { return ResultMsg{Done: done, Err: work(context.Background())} }
}

// Err is the error of a call whose other result is not needed.
func Err[T any](_ T, err error) error { return err }

// Send is a command that only delivers a message.
func Send(msg tea.Msg) tea.Cmd { return func() tea.Msg { return msg } }

// Instant makes an action of a change that needs no command.
func Instant(change func()) func() tea.Cmd { return func() tea.Cmd { change(); return nil } }

// Common is one client's state that every model reads. Its methods take effect
// at once, not through a command, because the next key must find the change made.
type Common struct {
	Session  Session
	Terminal Terminal
	Client   session.Client
	Shared   *Shared
	Seat     Seat

	Now     time.Time
	Size    image.Point
	State   session.State
	Look    look.Look
	Keys    *keys.Map
	Spinner spinner.Model
	Dialogs []Dialog

	// Models set these through the methods below, for the root model to act on.
	FlashText  string
	FlashUntil time.Time
	NextWake   time.Time
	Refreshed  bool
	Awaited    int

	index index
}

// Open shows a dialog.
func (c *Common) Open(d Dialog) tea.Cmd {
	c.Dialogs = append(c.Dialogs, d)
	return d.Update(SyncMsg{})
}

// Close removes a dialog, if it is open.
func (c *Common) Close(d Dialog) {
	c.Dialogs = slices.DeleteFunc(slices.Clone(c.Dialogs), func(other Dialog) bool { return other == d })
}

// CloseAll leaves each dialog as Esc would. Esc never starts a command.
func (c *Common) CloseAll() {
	for _, d := range slices.Backward(c.Dialogs) {
		d.Update(KeyMsg{Name: "Esc"})
	}
	c.Dialogs = nil
}

// Top returns the dialog that has the keyboard, or nil.
func (c *Common) Top() Dialog {
	if len(c.Dialogs) == 0 {
		return nil
	}
	return c.Dialogs[len(c.Dialogs)-1]
}

// Flash says something small in the hint bar. It returns nil, so that a handler can end with it.
func (c *Common) Flash(format string, args ...any) tea.Cmd {
	c.FlashText, c.FlashUntil = fmt.Sprintf(format, args...), c.Now.Add(4*time.Second)
	return nil
}

// Await makes the user's next key wait for a quick command, such as one that opens
// the pane that the key is meant for. The caller must return the result from Update.
func (c *Common) Await(cmd tea.Cmd) tea.Cmd {
	c.Awaited++
	return func() tea.Msg { return AwaitedMsg{cmd()} }
}

// WakeAt asks for a SyncMsg at a time. A model asks again on each SyncMsg, so an idle deck has one timer.
func (c *Common) WakeAt(at time.Time) {
	if at.After(c.Now) && at.Before(c.NextWake) {
		c.NextWake = at
	}
}

// WakeEvery asks for a SyncMsg at the clock's next multiple of a period.
func (c *Common) WakeEvery(period time.Duration) { c.WakeAt(c.Now.Truncate(period).Add(period)) }

// Refresh reads the session's state again. A StateMsg follows.
func (c *Common) Refresh() {
	c.State, c.Refreshed = c.Session.State(), true
	c.index.build(&c.State)
}

// Do runs an action, if there is one and this client may.
func (c *Common) Do(a *keys.Action) tea.Cmd {
	if a == nil || !a.OnlyLooks && !c.MayChange() {
		return nil
	}
	return a.Run()
}

// MayChange reports whether this client may change anything, and tells the user if not.
func (c *Common) MayChange() bool {
	if c.Client.ReadOnly {
		c.Flash("This client is read-only. %s detaches.", c.Keys.Label("detach"))
	}
	return !c.Client.ReadOnly
}

// Copy puts text on the clipboard and into a paste buffer.
func (c *Common) Copy(text string) {
	if !c.Client.ReadOnly {
		c.Shared.AddBuffer(text)
	}
	c.Terminal.Copy(text)
	c.Flash("Copied %s.", look.Amount(text))
}

// Leads reports whether this client was the last to be active.
func (c *Common) Leads() bool { return c.Shared.Leads(c.Seat) }

// Hint describes an action by all that must be pressed for it.
func (c *Common) Hint(action, does string) key.Binding { return look.Hint(c.Keys.Label(action), does) }

// KeyHint describes an action by its key, without the prefix.
func (c *Common) KeyHint(action, does string) key.Binding { return look.Hint(c.Keys.Key(action), does) }

// Body is all of the screen but the two bars.
func (c *Common) Body() image.Rectangle { return image.Rect(0, 1, c.Size.X, max(c.Size.Y-1, 1)) }

// DialogTop is the row where dialogs start, if they fit. It is fixed, so that a list does not jump while it is filtered.
func (c *Common) DialogTop() int { return c.Body().Min.Y + c.Body().Dy()/4 }

// Getenv reads the client's environment.
func (c *Common) Getenv(name string) string { return uv.Environ(c.Client.Env).Getenv(name) }

// ShortPath writes the user's home folder as ~.
func (c *Common) ShortPath(path string) string {
	home := c.Getenv("HOME")
	if rest, ok := strings.CutPrefix(path, home); ok && len(home) > 1 && (rest == "" || rest[0] == '/') {
		path = "~" + rest
	}
	return safetext.Line(path)
}

// Find returns the first item that matches, or the zero value.
func Find[T any](items []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		found = items[i]
	}
	return found
}

// StepLines lists the latest steps of a sandbox's operation, with a bar if their progress is known.
func (c *Common) StepLines(steps []vm.Step, width, height int) (lines []string) {
	const most = 6
	l, last := &c.Look, steps[len(steps)-1]
	for _, step := range steps[:len(steps)-1] {
		sign := l.Good.Render("✓ ")
		if step.Warning {
			sign = l.Warning.Render("▲ ")
		}
		lines = append(lines, sign+l.Muted.Render(safetext.Line(step.Text)))
	}
	lines = append(lines, l.Info.Render(c.Spinner.View()+" ")+l.Text.Render(safetext.Line(last.Text)))
	if last.Fraction > 0 && height > 1 {
		lines = append(lines, l.Progress(l.Theme.Info, last.Fraction, width-5)+l.Muted.Render(fmt.Sprintf(" %3.0f%%", 100*last.Fraction)))
	}
	return lines[max(len(lines)-min(max(height, 1), most), 0):]
}
