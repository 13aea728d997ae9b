package pane

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"cohort/session/layout"
	"cohort/session/term"
	"cohort/vm"
	"cohort/vm/problem"
)

const (
	// MaxSubmitted is the most text that Submit takes, in bytes.
	MaxSubmitted = 1 << 20
	// maxTerminalLine is as much of a line as a terminal keeps for a program that reads whole lines.
	maxTerminalLine = 1023
)

// errBusy means that the agent cannot take a prompt yet.
var errBusy = errors.New("the agent is busy")

// Submit gives text to the agent in a pane as its next prompt, and returns once the turn has
// begun. It waits for the end of a turn that is under way, since a question could come up at
// any moment of that, and the Enter would answer it. Nothing in text acts as a key.
func (ps *Panes) Submit(ctx context.Context, id layout.PaneID, text string) error {
	p, err := ps.get(id)
	if err != nil {
		return err
	}
	if text, err = asPrompt(text); err != nil {
		return err
	}
	for err = errBusy; errors.Is(err, errBusy); {
		if err = ps.awaitRest(ctx, p); err == nil {
			err = ps.pasteAndEnter(ps.Work.Context(), p, text) // A caller that leaves does not leave it half done.
		}
	}
	return err
}

// asPrompt leaves out of text what would act as a key, and keeps agents from taking it for a command.
func asPrompt(text string) (string, error) {
	text = strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, unixLines.Replace(text)))
	switch {
	case text == "":
		return "", errors.New("the prompt is empty")
	case len(text) > MaxSubmitted:
		return "", problem.New("the prompt is longer than %d KiB", MaxSubmitted>>10).Hint("Send it in parts")
	case strings.ContainsAny(text[:1], commandSigns):
		text = "Prompt: " + text
	}
	if isMention(lastWord(text)) || strings.HasSuffix(text, `\`) { // Enter after a backslash breaks the line.
		text += " "
	}
	return text, nil
}

// awaitRest returns once a pane's agent has started and is in no turn.
func (ps *Panes) awaitRest(ctx context.Context, p *pane) error {
	if err := ps.settleWithin(ctx, p.id, installWait); err != nil {
		return err
	}
	if err := p.awaitStart(ctx); err != nil {
		return err
	}
	for told := false; ; told = true {
		var err error
		if p.locked(func() { err = p.checkAtRest() }); !errors.Is(err, errBusy) {
			return err
		}
		if !told {
			vm.ProgressOf(ctx)(vm.Step{Text: fmt.Sprintf("Waiting for the agent in pane %d", p.id)})
		}
		if err := vm.Sleep(ctx, pasteGap); err != nil {
			return err
		}
	}
}

// checkAtRest fails unless keys would go to an agent that waits for a prompt. The caller holds p.mu.
func (p *pane) checkAtRest() error {
	keys, status := p.input.current(), p.screen.Status()
	_, waitsToStart := keys.(keyPresses)
	switch {
	case p.isClosed():
		return fmt.Errorf("pane %d was closed", p.id)
	case p.agent == nil:
		return problem.New("the agent in pane %d has ended", p.id).Hint("The pane shows its last words")
	case p.blocked() != "":
		return errors.New(p.blocked())
	case waitsToStart:
		return errNotStarted(p)
	case keys == nil && p.sandbox.Busy(): // A snapshot, say.
		return errBusy
	case keys == nil:
		return p.sandbox.NotRunning()
	case status == "blocked":
		return problem.New("the agent in pane %d is asking something", p.id).Hint("Answer it there, and try again")
	case status == "working", status == "" && time.Now().Before(p.start.until), p.unanswered() && p.submitted.isPrompt && p.doubt() > 0:
		return errBusy
	case status == "":
		return problem.New("the agent in pane %d does not say whether it is ready for a prompt", p.id).
			Hint("See if it asks for something. An agent of your own needs [titles] in its profile")
	}
	return nil
}

// hasBegunCommand reports whether the agent's input holds the start of one of its commands, or of a line for its shell. The caller holds p.mu.
func (p *pane) hasBegunCommand() bool {
	_, top, _ := p.screen.Lines()
	cursor := p.screen.Cursor()
	typed := p.screen.Text(term.Pos{Line: top + cursor.Y}, term.Pos{Line: top + cursor.Y, Col: cursor.X})
	if word := strings.IndexFunc(typed, unicode.IsLetter); word >= 0 {
		typed = typed[:word]
	}
	const shellHint = "escexitshellmode" // opencode does not show the "!".
	return p.screen.WantsPaste() && (strings.ContainsAny(typed, "!/") || strings.Contains(p.shown(), shellHint))
}

func (ps *Panes) pasteAndEnter(ctx context.Context, p *pane, text string) error {
	p.scripting.Lock()
	defer p.scripting.Unlock()
	var pasted echo
	err := ps.typeAtRest(p, func() ([]byte, error) {
		if p.hasBegunCommand() {
			return nil, problem.New("a command has been begun in pane %d, and the prompt would become part of it", p.id).Hint("Clear the agent's input, and try again")
		}
		if !p.screen.WantsPaste() { // A line break would be an Enter.
			if text = strings.Join(strings.Fields(text), " "); len(text) > maxTerminalLine {
				return nil, problem.New("the agent in pane %d takes no paste, and the prompt is too long for one line", p.id).Hint("Send it in parts")
			}
		}
		pasted = p.expectEcho(text, slowEchoWait)
		return p.screen.EncodePaste(text), nil
	})
	if err != nil {
		return err
	}
	notSubmitted := func(cause error) error {
		return problem.New("the prompt was not submitted: %s", problem.Text(cause)).Hint("It may be waiting for Enter in pane %d", p.id)
	}
	if shown, err := p.awaitEcho(ctx, pasted); err != nil {
		return err
	} else if !shown {
		return notSubmitted(errors.New("the agent did not show it, as when a menu is open"))
	}
	var before int
	if err := ps.typeAtRest(p, func() ([]byte, error) {
		p.typed, before = line{}, p.turns.news
		p.noteEnter(line{text: text})
		return p.screen.EncodeKeyName("Enter"), nil
	}); err != nil {
		return notSubmitted(err)
	}
	for p.awaitsTurn() && !p.isClosed() && p.describe().Agent != "" {
		if err := vm.Sleep(ctx, screenPoll); err != nil {
			return err
		}
	}
	p.locked(func() {
		if p.turns.news == before {
			err = notSubmitted(errors.New("the agent has begun no turn"))
		}
	})
	return err
}

// typeAtRest types what encode returns, if the agent waits for a prompt at that instant. The keys
// are never kept for later, when a shell could get them. encode runs under p.mu.
func (ps *Panes) typeAtRest(p *pane, encode func() ([]byte, error)) (err error) {
	var keys []byte
	p.locked(func() {
		program := p.input.current()
		if err = p.checkAtRest(); err == nil && program == nil {
			err = errBusy
		}
		if err == nil {
			keys, err = encode()
		}
		if err == nil {
			err = program.Input(keys)
		}
	})
	if err == nil {
		p.input.noteKey(time.Now())
		ps.Recorder.Typed(p.sandbox.Name, p.id, keys, p.view)
	}
	return err
}
