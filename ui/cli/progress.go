package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"cohort/session/daemon"
	"cohort/vm"
	"cohort/vm/safetext"
)

// progressBar shows slow work on one line of stderr. Where that is no terminal,
// it prints only warnings, and a line for each tenth of work that can be measured.
type progressBar struct {
	width     int // 0 if stderr is no terminal
	shown     bool
	lastTenth int
	caveats   []string // that have been printed
}

func newProgressBar() *progressBar {
	width, _, _ := term.GetSize(int(os.Stderr.Fd()))
	return &progressBar{width: width, lastTenth: -1}
}

func (b *progressBar) showEvent(event daemon.Event) {
	if event.Step != nil {
		b.show(*event.Step)
	}
}

func (b *progressBar) show(step vm.Step) {
	b.clear()
	text := safetext.Line(step.Text)
	switch tenth := int(step.Fraction * 10); {
	case step.Routine && slices.Contains(b.caveats, step.Text):
	case step.Warning:
		b.caveats = append(b.caveats, step.Text)
		warn(step.Text)
	case b.width > 0 && text != "":
		if step.Fraction > 0 {
			const cells = 24
			full := min(int(step.Fraction*cells), cells)
			text = fmt.Sprintf("%s%s %3.0f%% %s", strings.Repeat("█", full), strings.Repeat("░", cells-full), 100*step.Fraction, text)
		}
		fmt.Fprint(os.Stderr, ansi.Truncate(text, b.width-1, "…"))
		b.shown = true
	case step.Fraction > 0 && tenth != b.lastTenth:
		tell("%3.0f%% %s", 100*step.Fraction, text)
		b.lastTenth = tenth
	}
}

func (b *progressBar) clear() {
	if b.shown {
		fmt.Fprint(os.Stderr, "\r"+ansi.EraseEntireLine)
		b.shown = false
	}
}
