package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Terminal is a real terminal, played by tmux, with a shell on the host in it.
type Terminal struct {
	user   *User
	socket string
}

// Prompt is what the host's shell shows when it waits for a command.
const Prompt = "host$"

// Terminal opens a terminal of the given size and waits for its prompt.
func (u *User) Terminal(cols, rows int) *Terminal {
	u.T.Helper()
	dir, err := os.MkdirTemp(u.Dir, ".tmux")
	Must(u.T, err)
	if u.Account != nil {
		Must(u.T, os.Chown(dir, int(u.Account.Uid), int(u.Account.Gid)))
	}
	term := &Terminal{user: u, socket: filepath.Join(dir, "socket")}
	term.Tmux("-f", os.DevNull, "new-session", "-d", "-x", strconv.Itoa(cols), "-y", strconv.Itoa(rows),
		"env", "-u", "TMUX", "TERM=xterm-256color", "COLORTERM=truecolor", "PS1="+Prompt+" ", "sh",
		";", "set", "status", "off", ";", "set", "-s", "set-clipboard", "on")
	u.T.Cleanup(term.Close)
	term.Resize(cols, rows)
	term.Wait(Prompt)
	return term
}

// Tmux runs a tmux command against this terminal.
func (term *Terminal) Tmux(args ...string) string {
	term.user.T.Helper()
	out, err := term.user.Command("tmux", append([]string{"-u", "-S", term.socket}, args...)...).Output()
	if err != nil {
		term.user.T.Fatalf("tmux %q: %v", args, err)
	}
	return string(out)
}

// Close hangs up, as a closed window does.
func (term *Terminal) Close() {
	_ = term.user.Command("tmux", "-S", term.socket, "kill-server").Run() // It may be closed already.
}

// Keys presses keys, spelt as for tmux's send-keys.
func (term *Terminal) Keys(keys ...string) {
	term.user.T.Helper()
	term.Tmux(append([]string{"send-keys", "--"}, keys...)...)
}

// Type types text as it stands. It may hold escape sequences, such as mouse reports.
func (term *Terminal) Type(text string) {
	term.user.T.Helper()
	args := []string{"send-keys", "-H"}
	for _, b := range []byte(text) {
		args = append(args, fmt.Sprintf("%02x", b))
	}
	term.Tmux(args...)
}

// Line types a line and presses Enter.
func (term *Terminal) Line(text string) {
	term.user.T.Helper()
	term.Type(text + "\r")
}

// Resize changes the terminal's size.
func (term *Terminal) Resize(cols, rows int) {
	term.user.T.Helper()
	term.Tmux("resize-window", "-x", strconv.Itoa(cols), "-y", strconv.Itoa(rows))
}

// Screen returns the text that the terminal shows.
func (term *Terminal) Screen() string {
	term.user.T.Helper()
	return term.Tmux("capture-pane", "-p")
}

// Until waits for a screen that ok accepts, and returns it.
func (term *Terminal) Until(what string, ok func(screen string) bool) (screen string) {
	term.user.T.Helper()
	Eventually(term.user.T, func() error {
		if screen = term.Screen(); !ok(screen) {
			return fmt.Errorf("waited for %s, but the screen shows:\n%s", what, screen)
		}
		return nil
	})
	return screen
}

// Wait waits until the screen shows each of the texts.
func (term *Terminal) Wait(texts ...string) {
	term.user.T.Helper()
	for _, text := range texts {
		term.Until(strconv.Quote(text), func(screen string) bool { return strings.Contains(screen, text) })
	}
}

// WaitGone waits until the screen no longer shows text.
func (term *Terminal) WaitGone(text string) {
	term.user.T.Helper()
	term.Until(strconv.Quote(text)+" to go", func(screen string) bool { return !strings.Contains(screen, text) })
}

// Match waits until the screen matches a regular expression, and returns the match and its groups.
func (term *Terminal) Match(pattern string) []string {
	term.user.T.Helper()
	re := regexp.MustCompile(pattern)
	return re.FindStringSubmatch(term.Until("a match of "+pattern, re.MatchString))
}
