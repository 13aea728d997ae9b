package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cohort/test/rig"
)

// deckUser is a tmux user's day in the deck, in one sandbox and its fork.
type deckUser struct {
	*rig.User
	term *rig.Terminal
}

const guestPrompt = "dev@app:/workspace$"

func TestDeck(t *testing.T) {
	t.Parallel()
	u := &deckUser{User: rig.NewUser(t)}
	u.Project("app", "cohort.toml", "[egress]\nunlisted = \"ask\"\n")
	u.term = u.Terminal(90, 30)
	u.Steps(
		rig.Step{Name: "a file is declined, then trusted", Run: u.trust},
		rig.Step{Name: "panes", Run: u.panes},
		rig.Step{Name: "windows", Run: u.windows},
		rig.Step{Name: "copy mode", Run: u.copyMode},
		rig.Step{Name: "a program's copy", Run: u.clipboard},
		rig.Step{Name: "the mouse", Run: u.mouse},
		rig.Step{Name: "a held connection", Run: u.question},
		rig.Step{Name: "several clients", Run: u.clients},
		rig.Step{Name: "a shell on the host", Run: u.hostShell},
		rig.Step{Name: "keys and themes on save", Run: u.settings},
		rig.Step{Name: "the timeline", Run: u.timeline},
		rig.Step{Name: "suspend and stop", Run: u.suspendAndStop},
	)
}

// press sends the prefix and then keys.
func (u *deckUser) press(keys ...string) { u.term.Keys(append([]string{"C-b"}, keys...)...) }

// shell runs a command on a clear screen, and waits for its output.
func (u *deckUser) shell(command string, want ...string) {
	u.T.Helper()
	u.term.Line("clear; " + command)
	u.term.Wait(want...)
}

// waitSizes waits until the panes, by id, have these columns and rows.
func (u *deckUser) waitSizes(want string) {
	u.T.Helper()
	rig.Eventually(u.T, func() error {
		var panes []struct{ Cols, Rows int }
		if u.JSON(&panes, "pane", "ls"); fmt.Sprint(panes) != want {
			return fmt.Errorf("the panes are %v, want %s", panes, want)
		}
		return nil
	})
}

// waitClipboard waits until the terminal has been given text by OSC 52.
func (u *deckUser) waitClipboard(want string) {
	u.T.Helper()
	rig.Eventually(u.T, func() error {
		if got := u.term.Tmux("list-buffers", "-F", "<#{buffer_sample}>"); !strings.HasPrefix(got, "<"+want+">") {
			return fmt.Errorf("the clipboard has had %q, want %q", got, want)
		}
		return nil
	})
}

func (u *deckUser) trust(*testing.T) {
	u.term.Line("cohort app")
	u.term.Wait("Trust this cohort.toml?", "y accept")
	u.term.Keys("n")
	u.term.Wait("Declined", "Enter review")
	u.term.Keys("Enter")
	u.term.Wait("y accept")
	u.term.Keys("y")
	u.term.Wait(guestPrompt)
}

func (u *deckUser) panes(*testing.T) {
	u.term.Line("me=first")
	u.term.Type("\x02%me=second\r\x02\"me=third\r") // In one write, as from a fast typist over ssh.
	u.waitSizes("[{43 26} {43 12} {43 12}]")
	u.press("Left")
	u.shell(`echo "left is $me"`, "left is first")
	u.press("C-Right", "C-Right", "M-Right")
	u.waitSizes("[{50 26} {36 12} {36 12}]")
	u.press("z")
	u.waitSizes("[{88 26} {36 12} {36 12}]")
	u.press("o")
	u.shell(`echo "next is $me"`, "next is second", "left is first")
	u.press("{")
	u.waitSizes("[{36 12} {50 26} {36 12}]")
	u.press("q", "3")
	u.shell(`echo "three is $me"`, "three is third")
	u.press("M-1")
	u.waitSizes("[{28 26} {28 26} {28 26}]")

	u.press("*")
	u.shell(`echo "all: $me"`, "all: first", "all: second", "all: third")
	u.press("*")
	u.shell(`echo "a $((1+1)) b"; head -1 | od -An -tx1`, "a 2 b")
	u.press("C-b", "Enter")
	u.term.Wait("02 0a")
}

func (u *deckUser) windows(*testing.T) {
	u.press("!")
	u.press(",", "r", "e", "v", "Enter")
	u.term.Wait("1:app ", "2:rev*")
	u.press("c")
	u.term.Wait("3:app*")
	u.press("p")
	u.term.Wait("2:rev*")
	u.press("l")
	u.press("&")
	u.term.Wait("y close")
	u.term.Keys("y")
	u.term.WaitGone("3:app")
	u.press("w", "1", "Enter")
	u.term.Wait("1:app*")
	u.press(":")
	u.term.Line("kill-window")
	u.term.Wait("2 panes")
	u.term.Keys("y")
	u.waitSizes("[{88 26}]")
	u.shell(`echo "kept $me"`, "kept third")
}

func (u *deckUser) copyMode(*testing.T) {
	u.shell("seq -f 'row %g of many' 300", "row 300 of many")
	u.press("[", "?")
	u.term.Line("row 42 ")
	u.term.Wait("row 41 of many", "match 1 of 1")
	u.term.Keys("v", "3", "e", "y")
	u.waitClipboard("row 42 of")
	u.term.Type("clear; echo pasted: ")
	u.press("]", "Enter")
	u.term.Match(`│pasted: row 42 of +│`)
}

func (u *deckUser) clipboard(t *testing.T) {
	u.shell(`printf '\e]52;c;%s\a' "$(printf from-the-guest | base64)"`, "app wants to copy 14 characters")
	u.waitClipboard("row 42 of")
	rig.Eventually(t, func() error { // The key counts once there has been time to read.
		if u.press("y"); strings.Contains(u.term.Screen(), "wants to copy") {
			return fmt.Errorf("it still asks:\n%s", u.term.Screen())
		}
		return nil
	})
	u.waitClipboard("from-the-guest")
}

// dragMouse presses the left button and lets it go elsewhere. Cells count from 1.
func (u *deckUser) dragMouse(x, y, toX, toY int) {
	u.term.Type(fmt.Sprintf("\x1b[<0;%d;%dM\x1b[<32;%d;%dM\x1b[<0;%[3]d;%[4]dm", x, y, toX, toY))
}

func (u *deckUser) mouse(*testing.T) {
	u.shell("seq -f 'line %g.' 27", "line 27.")
	u.term.WaitGone("line 1.")
	u.term.Type("\x1b[<64;9;9M")
	u.term.Wait("line 1.")
	u.term.Type("\x1b[<65;9;9M")
	u.term.WaitGone("line 1.")
	u.shell("echo select$((6*7))me", "select42me")
	u.dragMouse(4, 3, 9, 3)
	u.waitClipboard("lect42")

	u.press("%")
	u.dragMouse(45, 9, 30, 9)
	u.waitSizes("[{28 26} {58 26}]")
	u.term.Type("\x1b[<0;50;9M\x1b[<0;50;9m")
	u.shell(`printf '\e[?1000;1006h%s\n' "in $((1+1))"; read -rsd m; printf '\e[?1000l%q\n' "$REPLY"; head -1`, "in 2")
	u.term.Type("\x1b[<0;40;9M\x1b[<0;40;9m")
	u.term.Wait(`\E[<0;9;7M\E[<0;9;7`)
	u.press("x", "y")
	u.waitSizes("[{88 26}]")
}

func (u *deckUser) question(t *testing.T) {
	u.shell("curl -sS http://held.test/", "app asks to reach")
	u.press("a")
	u.term.Wait("o once")
	u.term.Keys("d")
	u.term.Match(`✗ app .*held\.test`)
	u.term.Keys("g", "Enter")
	u.term.Wait("the user denied it")
	u.term.Keys("h")
	u.term.Wait("Allowed held.test for app, for an hour")
	u.Run("egress", "check", "app", "http://held.test/")
	u.term.Keys("x")
	u.term.Wait("app is cut off")
	rig.Contains(t, u.Sh("app", "curl -sS http://held.test/"), "cut off")
	u.term.Keys("x", "y", "q")
	u.term.Wait("app is connected again", "Cohort denied")
}

func (u *deckUser) clients(t *testing.T) {
	second, watcher := u.Terminal(60, 20), u.Terminal(140, 40)
	second.Line("cohort")
	u.waitSizes("[{58 16}]")
	watcher.Line("cohort --read-only")
	watcher.Wait("read-only", guestPrompt)
	watcher.Line("touch from-the-watcher")
	watcher.Wait("This client is read-only")
	u.waitSizes("[{58 16}]")
	u.shell("echo shared $((2+2))", "shared 4")
	u.waitSizes("[{88 26}]")
	second.Wait("shared 4")
	watcher.Wait("shared 4")
	rig.Equal(t, "the workspace", u.Sh("app", "ls"), "cohort.toml")

	var pid int
	_, err := fmt.Sscan(watcher.Tmux("display", "-p", "#{pid}"), &pid)
	rig.Must(t, err)
	rig.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	thaw := func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
	defer thaw()
	u.shell("head -c 1500000 /dev/urandom | base64; echo flood $((3+3))", "flood 6")
	thaw()
	watcher.Wait("flood 6")

	second.Keys("Enter")
	u.waitSizes("[{58 16}]")
	second.Keys("C-b", "d")
	second.Wait("Detached")
	u.waitSizes("[{88 26}]")
}

func (u *deckUser) hostShell(t *testing.T) {
	u.press("H")
	u.term.Wait("NOT SANDBOXED")
	u.term.Line("touch on-the-host; exit")
	u.term.WaitGone("NOT SANDBOXED")
	_, err := os.Stat(filepath.Join(u.Dir, "app", "on-the-host"))
	rig.Must(t, err)
}

func (u *deckUser) settings(*testing.T) {
	u.Write(filepath.Join(u.Home, "config.toml"), "[keys]\nprefix = \"C-a\"\nzom = \"m\"\n")
	u.term.Wait("^a ? keys", "The nearest is zoom")
	u.Write(filepath.Join(u.Home, "config.toml"), "")
	u.term.Wait("^b ? keys")
	u.term.WaitGone("The nearest is zoom")

	shows := func(color string) {
		rig.Eventually(u.T, func() error {
			if screen := u.term.Tmux("capture-pane", "-p", "-e"); !strings.Contains(screen, color) {
				return fmt.Errorf("no %q in %q", color, screen)
			}
			return nil
		})
	}
	u.press("C")
	u.term.Line("ember")
	u.term.Wait(`Saved theme = "ember"`)
	shows("38;2;255;159;90m")
	u.Write(filepath.Join(u.Home, "themes", "ember.toml"), "[colors]\naccent = \"#010203\"\n")
	shows("38;2;1;2;3m")
}

func (u *deckUser) timeline(t *testing.T) {
	u.shell(`era=old; echo "it is $era"`, "it is old")
	u.press("S", "t")
	u.term.Line("then")
	u.term.Match(`○ then .* [KMG]iB`)
	u.term.Keys("q")
	u.shell(`era=new; echo "it is $era"`, "it is new")

	u.press("S", "j", "r")
	u.term.Wait("y restore")
	u.term.Keys("y")
	u.term.Wait("Restored then", "it is old")
	u.shell(`echo "again $era"`, "again old")

	u.press("S", "G", "f")
	u.term.Line("twin")
	u.term.Wait("Forked app as twin")
	u.term.Wait("it is old", "again old")
	u.Run("rm", "--yes", "twin")
	u.waitSizes("[{88 26}]")

	u.press("S", "G", "d", "y")
	u.term.Wait("Deleted the snapshot then")
	u.term.Keys("q")
	var left []struct{ Label string }
	u.JSON(&left, "snapshots", "app")
	rig.Equal(t, "only the undo is left", len(left) == 1 && left[0].Label != "then", true)
}

func (u *deckUser) suspendAndStop(*testing.T) {
	u.press("Z")
	u.term.Wait("app is suspended", "again old")
	u.shell(`echo "woke $era"`, "woke old")
	u.press("X", "y")
	u.term.Wait("app is stopped", "Enter start", "woke old")
	u.term.Keys("Enter")
	u.term.WaitGone("app is stopped")
	u.shell(`echo "booted ${era:-afresh}"`, "booted afresh")
}
