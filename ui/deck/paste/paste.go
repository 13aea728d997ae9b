// Package paste carries the files that the user drops or pastes on a pane into its sandbox,
// and pastes their paths there. Only input from the terminal comes here. It keeps no state.
package paste

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/changes"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/dialog"
	"cohort/ui/deck/grid"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

const (
	// folder, in a sandbox, lies outside the project and is emptied at each boot.
	folder = "/tmp/pasted"
	// pictureWait bounds how long the keys after a picture wait for it.
	pictureWait = 20 * time.Second
)

// MayCarryFile reports whether Handle must see an event. It is quick, and for any goroutine.
func MayCarryFile(event uv.Event) bool {
	switch event := event.(type) {
	case uv.KeyPressEvent:
		return keys.Name(event.Key()) == "C-v" // Agents take it to paste a picture.
	case uv.PasteEvent:
		return event.Content == "" || readings(event.Content) != nil // Some terminals paste a picture as nothing.
	}
	return false
}

// Handle takes an event for the panes that have the keyboard.
func Handle(ui *view.Common, panes *grid.Model, key view.KeyMsg) tea.Cmd {
	focused := ui.Focused()
	pasted, isPaste := key.Event.(uv.PasteEvent)
	if ui.Client.ReadOnly || focused.Sandbox == "" || !panes.Running(focused) || !isPaste && focused.Agent == "" {
		return panes.Update(key)
	}
	to := targetsOf(ui, panes)
	if pasted.Content == "" {
		return to.clipboard(func() tea.Msg { to.send(key.Event); return nil })
	}
	fromPane := cameFromPane(ui, pasted.Content)
	return ui.Await(dialog.Load(ui, "paste", "", func() []file { return filesIn(pasted.Content) }, func(files []file) tea.Cmd {
		other := slices.ContainsFunc(files, func(f file) bool { return !f.picture })
		switch {
		case files == nil && looksLikePicture(pasted.Content) && ui.Getenv("SSH_CONNECTION") != "":
			ui.Flash("That picture is not on the machine that Cohort runs on. Copy it there first.")
			fallthrough
		case files == nil, other && fromPane:
			to.send(pasted)
			return nil
		case other || fromPane || slices.ContainsFunc(files, func(f file) bool { return f.linked }):
			return to.ask(files, fromPane, pasted)
		}
		return ui.Await(func() tea.Msg { return to.copyPictures(files) })
	}))
}

// Picture is the action that pastes the picture on the host's clipboard.
func Picture(ui *view.Common, panes *grid.Model) tea.Cmd {
	if focused := ui.Focused(); focused.Sandbox == "" || !panes.Running(focused) {
		return ui.Flash("That needs a pane in a running sandbox.")
	}
	return targetsOf(ui, panes).clipboard(func() tea.Msg {
		return view.ResultMsg{Err: problem.New("the clipboard of the machine that Cohort runs on has no picture").
			Hint("On Linux it takes wl-paste or xclip. Or drop the picture's file on the pane")}
	})
}

// cameFromPane reports whether a sandbox may have chosen the text: it was copied from a pane,
// or stands on one. A terminal may change a paste, so only letters and digits are compared.
func cameFromPane(ui *view.Common, text string) (found bool) {
	text = lettersAndDigits(text)
	has := func(other string) bool { return strings.Contains(lettersAndDigits(other), text) }
	for _, p := range ui.State.Panes {
		if p.Sandbox != "" {
			ui.Session.Panes.View(p.ID, func(s *term.Screen) { found = found || has(s.Capture(false)) })
		}
	}
	return found || slices.ContainsFunc(ui.Shared.Buffers(), has)
}

func lettersAndDigits(text string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, text)
}

// targets is the panes that a paste is for. Commands may use it.
type targets struct {
	ui        *view.Common
	keyboard  *grid.Keyboard
	panes     []layout.PaneID
	sandboxes []string
}

func targetsOf(ui *view.Common, panes *grid.Model) targets {
	to := targets{ui: ui, keyboard: panes.Keyboard, panes: panes.TypingTargets()}
	for _, id := range to.panes {
		if name := ui.Pane(id).Sandbox; !slices.Contains(to.sandboxes, name) {
			to.sandboxes = append(to.sandboxes, name)
		}
	}
	return to
}

func (to targets) send(event uv.Event) { to.keyboard.Send(time.Now(), to.panes, event) }

// clipboard pastes the clipboard's picture, or else returns what otherwise does.
func (to targets) clipboard(otherwise tea.Cmd) tea.Cmd {
	return to.ui.Await(func() tea.Msg {
		picture := clipboardPicture(to.ui.Client.Env)
		if picture == nil {
			return otherwise()
		}
		dir, err := os.MkdirTemp("", "cohort-paste-")
		if err != nil {
			return view.ResultMsg{Err: err}
		}
		defer os.RemoveAll(dir)
		saved := filepath.Join(dir, "clipboard.png")
		if err := os.WriteFile(saved, picture, 0o600); err != nil {
			return view.ResultMsg{Err: err}
		}
		return to.copyPictures([]file{{path: saved}})
	})
}

func (to targets) copyPictures(files []file) tea.Msg {
	ctx, cancel := context.WithTimeoutCause(context.Background(), pictureWait,
		problem.New("the picture was not copied within %s", pictureWait).Hint("Paste it again once the sandbox is ready"))
	defer cancel()
	return to.copy(ctx, files)
}

// needsQuotes matches what a path must not have if every agent and shell is to take it as one word.
var needsQuotes = lazy.Compile(`[^\pL\pN._-]+`)

// copy pastes each path by itself, as that is how agents know a picture.
func (to targets) copy(ctx context.Context, files []file) tea.Msg {
	for i, f := range files {
		guest := path.Join(folder, strings.ToLower(rand.Text()[:6]), needsQuotes().ReplaceAllString(filepath.Base(f.path), "-"))
		for _, sandbox := range to.sandboxes {
			if err := to.ui.Session.CopyIn(ctx, changes.Copy{Sandbox: sandbox, Host: f.path, Guest: guest}); err != nil {
				return view.ResultMsg{Err: err}
			}
		}
		if i > 0 {
			to.send(uv.KeyPressEvent{Code: uv.KeySpace, Text: " "})
		}
		to.send(uv.PasteEvent{Content: guest})
	}
	return view.ResultMsg{Done: fmt.Sprintf("Copied %s into %s.", look.Count(len(files), "file"), strings.Join(to.sandboxes, ", "))}
}
