package pane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/creack/pty"

	"cohort/session/hostshell"
	"cohort/session/layout"
	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// holderSocket, with a pane's id, names the one record that a shell on the host has.
const holderSocket = "%d.shell"

// NewHostPane opens the user's shell on the host, outside every sandbox.
func (ps *Panes) NewHostPane(dir string, env []string, at layout.Place) (layout.PaneID, error) {
	id, err := ps.reserveIDs(1)
	if err != nil {
		return 0, err
	}
	p := newPane(id, nil, nil, nil)
	program := "/bin/sh"
	for _, pair := range env {
		if name, ok := strings.CutPrefix(pair, "SHELL="); ok && name != "" {
			program = name
		}
	}
	cmd := exec.Command(program, "-l")
	cmd.Dir = dir
	cmd.Env = append(slices.Clone(env), "TERM=xterm-256color", "COLORTERM=truecolor")
	shell, err := hostshell.Start(filepath.Join(ps.Home.Run(), fmt.Sprintf(holderSocket, p.id)), cmd, defaultCols, defaultRows)
	if err != nil {
		return 0, fmt.Errorf("cannot start a shell on the host: %w", err)
	}
	ps.showHostPane(p, shell, at)
	return p.id, nil
}

// adoptHostPanes takes up the shells that earlier daemons have left running.
func (ps *Panes) adoptHostPanes() {
	entries, err := os.ReadDir(ps.Home.Run())
	ps.Events.Report("", err)
	for _, entry := range entries {
		var id layout.PaneID
		if _, err := fmt.Sscanf(entry.Name(), holderSocket, &id); err != nil {
			continue
		}
		ps.edit(func() { ps.deck.LastPane = max(ps.deck.LastPane, id) })
		shell, saved, err := hostshell.Attach(filepath.Join(ps.Home.Run(), entry.Name()))
		if errors.Is(err, hostshell.ErrGone) {
			continue
		} else if err != nil {
			ps.Events.Report("", problem.New("cannot take up the host's shell in pane %d: %w", id, err).Hint("The next daemon will try again"))
			continue
		}
		p := newPane(id, nil, nil, nil)
		if screen, err := restoreScreen(saved); err == nil {
			p.screen = screen
		} else {
			p.remark("the screen was lost with the last daemon; the shell runs on")
		}
		ps.showHostPane(p, shell, layout.Place{})
	}
}

func (ps *Panes) showHostPane(p *pane, shell *hostshell.Shell, at layout.Place) {
	keys := make(hostKeyboard, 4096)
	p.input.plug(keys)
	p.altered.Fire()
	ps.edit(func() { ps.insert(p, at) })
	ps.Work.Go(func() { ps.runHostPane(p, shell, keys) })
}

// runHostPane returns once the shell has ended, its pane is closed, or the daemon stops.
func (ps *Panes) runHostPane(p *pane, shell *hostshell.Shell, keys hostKeyboard) {
	ctx, stop := context.WithCancel(ps.Work.Context())
	var work sync.WaitGroup
	work.Go(func() { keys.typeInto(ctx, shell.Terminal) })
	work.Go(func() {
		defer stop()
		defer fault.Recover(fmt.Sprintf("pane %d", p.id), ps.Events.Reporter(""))
		ps.drawHost(p, shell.Terminal)
	})
	p.tellOfChanges(ctx, func(cols, rows int) error {
		return pty.Setsize(shell.Terminal, &pty.Winsize{Cols: uint16(cols), Rows: uint16(rows)})
	})
	shell.Terminal.Close()
	work.Wait()
	if ps.Work.Context().Err() != nil && !p.isClosed() {
		saved, _ := p.save() // The shell must run on even without its screen.
		shell.Leave(saved.Screen)
		return
	}
	ps.Events.Report("", shell.HangUp())
	ps.drop(p)
}

// hostKeyboard queues input for a program that may not be reading.
type hostKeyboard chan []byte

func (k hostKeyboard) Input(p []byte) error {
	select {
	case k <- bytes.Clone(p):
		return nil
	default:
		return link.ErrInputFull
	}
}

func (k hostKeyboard) Reply(p []byte, _ int64) error { return k.Input(p) }

func (k hostKeyboard) typeInto(ctx context.Context, terminal *os.File) {
	for {
		select {
		case input := <-k:
			_, _ = terminal.Write(input) // Reading reports a terminal that is gone.
		case <-ctx.Done():
			return
		}
	}
}
