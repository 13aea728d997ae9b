package paste

import (
	"context"
	"fmt"
	"strings"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"

	"cohort/ui/deck/dialog"
	"cohort/ui/deck/keys"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
)

// A question asks before files are copied. Whoever types on has pasted a path as
// text, and a y in the words that follow must not pass for an answer.
type question struct {
	*dialog.Page
	to     targets
	pasted uv.PasteEvent
}

func (to targets) ask(files []file, fromPane bool, pasted uv.PasteEvent) tea.Cmd {
	var paths []string
	for _, f := range files {
		paths = append(paths, to.ui.ShortPath(f.path))
	}
	why := "Every program there can read what is copied."
	if fromPane {
		why = "A sandbox showed this path, so it may not be your own choice. " + why
	}
	title := fmt.Sprintf("Copy %s into %s?", look.Count(len(files), "file"), strings.Join(to.sandboxes, ", "))
	q := &question{dialog.NewQuestion(to.ui, title, look.Paragraphs(strings.Join(paths, "\n"), why)), to, pasted}
	q.MustRead = true
	q.On("y", "copy", func() tea.Cmd {
		to.ui.Close(q)
		return func() tea.Msg { return to.copy(context.Background(), files) }
	}).On("n", "paste as text", view.Instant(q.pasteAsText)).On("Esc", "cancel", nil)
	q.Offer()
	to.ui.Close(q.Page)
	return to.ui.Open(q)
}

func (q *question) pasteAsText() {
	q.to.ui.Close(q)
	q.to.send(q.pasted)
}

// Update implements view.Dialog.
func (q *question) Update(msg tea.Msg) tea.Cmd {
	switch key, pressed := msg.(view.KeyMsg); {
	case pressed && keys.Cancels(key.Name):
		q.to.ui.Close(q)
	case pressed && key.Event != nil && q.MeantForPane(key.Name):
		q.pasteAsText()
		q.to.send(key.Event)
	default:
		return q.Page.Update(msg)
	}
	return nil
}
