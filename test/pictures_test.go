package test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cohort/test/rig"
)

// startX starts an X server, and returns its DISPLAY.
func startX(t *testing.T, u *rig.User) string {
	server := u.Command("Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "64x64x8", "-extension", "GLX", "-noreset")
	told, err := server.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Signal(syscall.SIGTERM), server.Wait() })
	number, err := bufio.NewReader(told).ReadString('\n')
	rig.Must(t, err)
	return ":" + strings.TrimSpace(number)
}

func TestPicturesReachThePane(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, "DISPLAY="+startX(t, u))
	u.Write(filepath.Join(u.Home, "config.toml"), "agent = \"shell\"\n[sandbox]\nbackend = \"container\"\n")
	dropped, copied := "\x89PNG\r\n\x1a\ndropped", "\x89PNG\r\n\x1a\ncopied"
	pictures := u.Project("Pictures", "Screen Shot.png", dropped, "copied.png", copied)
	u.Run("up", u.Project("app", "README", ""))
	term := u.Terminal(120, 30)
	term.Line("cohort app")
	term.Wait("/workspace$")
	sum := func(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))[:20] }

	term.Type("sha256sum \x1b[200~'" + pictures + "/Screen Shot.png'\x1b[201~\r") // The Enter must not overtake it.
	term.Wait(sum(dropped))

	term.Type("sha256sum \x02v")
	term.Wait("has no picture")
	u.Script(pictures, "xclip -selection clipboard -target image/png copied.png >/dev/null 2>&1; "+
		"until xclip -selection clipboard -target TARGETS -out | grep -q png; do :; done")
	term.Type("\x02v\r")
	term.Wait(sum(copied))
	rig.Equal(t, "the changes to the project", u.Run("diff", "app"), "")
}
