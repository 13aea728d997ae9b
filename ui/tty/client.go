package tty

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"cohort/vm/hostfs"

	"golang.org/x/sys/unix"
	xterm "golang.org/x/term"
)

const (
	// enter saves the title and the screen. The client sends it, not the daemon,
	// so that leave is its match even if the daemon never draws.
	enter = "\x1b[22;0t\x1b[?1049h"
	// leave starts by ending a sequence, a link and a frame that the daemon may
	// have died in. Then it undoes setUp and all that frames can set.
	leave = "\x1b\\" + endLink + endSync + "\x1b[m\x1b[?69l\x1b[r" +
		"\x1b[<u\x1b[>4m\x1b[?2031l\x1b[?1003l\x1b[?1002l\x1b[?1000l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?7h" +
		"\x1b[0 q" + resetCursorColor + showCursor + "\x1b[?1049l\x1b[23;0t"

	// The daemon never asks for the status, so no earlier reply can pass for this one.
	askStatus, statusOK = "\x1b[5n", "\x1b[0n"
	// statusWait covers a slow link. Only a terminal that never answers takes it all.
	statusWait = 2 * time.Second
)

// Acquire puts the terminal f in raw mode on its alternate screen, ready to be
// handed to the daemon. restore undoes that and whatever the daemon may have
// set, however it ended. Calling it again does nothing.
func Acquire(f *os.File) (restore func(), err error) {
	var flags int
	var cooked *xterm.State
	if err := hostfs.Control(f, func(fd int) (err error) {
		if flags, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err == nil {
			cooked, err = xterm.MakeRaw(fd)
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("cannot put the terminal in raw mode: %w", err)
	}
	restore = sync.OnceFunc(func() {
		// These fail only if the terminal is gone, with nobody left to tell.
		_ = hostfs.Control(f, func(fd int) error {
			leaveErr := leaveDeck(f)
			// Every copy of the descriptor shares its flags with this one and the shell's.
			_, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
			return errors.Join(leaveErr, flagsErr, xterm.Restore(fd, cooked))
		})
	})
	if _, err := f.WriteString(enter); err != nil {
		restore()
		return nil, fmt.Errorf("cannot write to the terminal: %w", err)
	}
	return restore, nil
}

// leaveDeck sends leave, and drops all that the terminal sent before it got there.
// Over ssh, keys meant for a pane, mouse reports and replies are still on their
// way, and the host's shell would take them for a command.
func leaveDeck(f *os.File) error {
	file, err := pollable(f)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(leave + askStatus); err != nil {
		return err
	}
	if err := file.SetReadDeadline(time.Now().Add(statusWait)); err != nil {
		return err
	}
	// One byte at a time, since what follows the reply is the shell's.
	var dropped []byte
	for next := make([]byte, 1); !bytes.HasSuffix(dropped, []byte(statusOK)); dropped = append(dropped, next[0]) {
		if _, err := file.Read(next); err != nil {
			return err
		}
	}
	return nil
}
