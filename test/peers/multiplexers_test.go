package peers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/test/rig"
)

// A multiplexer starts one pane for each shell script, in the folder dir and with
// 10,000 lines of history, and returns what attaches to them with the first focused.
type multiplexer struct {
	name  string
	start func(u *rig.User, dir string, scripts []string) (client func() *exec.Cmd)
}

// Cohort comes last, so that its results can be given as ratios.
var multiplexers = []multiplexer{{"tmux", startTmux}, {"zellij", startZellij}, {"cohort", startCohort}}

func startTmux(u *rig.User, dir string, scripts []string) func() *exec.Cmd {
	config := filepath.Join(u.Dir, "tmux.conf")
	u.Write(config, "set -g history-limit 10000\nset -as terminal-features ,xterm*:RGB\n")
	tmux := func(args ...string) *exec.Cmd {
		return u.Command("tmux", append([]string{"-u", "-f", config, "-S", filepath.Join(u.Dir, "tmux")}, args...)...)
	}
	rig.Must(u.T, tmux("new", "-d", "-x", fmt.Sprint(cols), "-y", fmt.Sprint(rows), "-c", dir, scripts[0]).Run())
	stop := tmux("kill-server")
	u.T.Cleanup(func() { rig.Must(u.T, stop.Run()) })
	layout := "tiled"
	if len(scripts) == 2 {
		layout = "even-horizontal"
	}
	for _, script := range scripts[1:] {
		rig.Must(u.T, tmux("split-window", "-d", "-c", dir, script, ";", "select-layout", layout).Run())
	}
	return func() *exec.Cmd { return tmux("attach") }
}

func startZellij(u *rig.User, dir string, scripts []string) func() *exec.Cmd {
	const perRow = 4
	layout := "layout {\n"
	for row := range slices.Chunk(scripts, perRow) {
		layout += "pane split_direction=\"vertical\" {\n"
		for _, script := range row {
			layout += fmt.Sprintf("pane command=\"sh\" cwd=%q { args \"-c\" %q; }\n", dir, script)
		}
		layout += "}\n"
	}
	u.Write(filepath.Join(u.Dir, "layout.kdl"), layout+"}\n")
	u.Write(filepath.Join(u.Dir, ".config/zellij/config.kdl"),
		"show_startup_tips false\nshow_release_notes false\nsession_serialization false\ndefault_mode \"locked\"\nscroll_buffer_size 10000\n")
	u.Env = append(u.Env, "ZELLIJ_SOCKET_DIR="+filepath.Join(u.Dir, "zellij"))
	stop := u.Command("zellij", "kill-session", "bench")
	u.T.Cleanup(func() { rig.Must(u.T, stop.Run()) })
	args := []string{"--session", "bench", "--new-session-with-layout", filepath.Join(u.Dir, "layout.kdl")}
	return func() *exec.Cmd {
		defer func() { args = []string{"attach", "bench"} }()
		return u.Command("zellij", args...)
	}
}

func startCohort(u *rig.User, dir string, scripts []string) func() *exec.Cmd {
	name := u.Run("up", dir, "--backend", "container", "--agent", "shell")
	u.Run("daemon", "stop") // Its notices would cover the panes.
	for _, script := range scripts {
		u.Run("pane", "new", name, "--", "sh", "-c", script)
	}
	return func() *exec.Cmd { return u.Command("cohort", dir) }
}

// session is a multiplexer with a client attached.
type session struct {
	*terminal
	user   *rig.User
	name   string
	client func() *exec.Cmd
	older  []string // the processes that ran before it
}

const (
	prompt = "ready$"
	shell  = "PS1='" + prompt + " ' exec sh -i"
)

func (m multiplexer) open(b *testing.B, files []string, scripts ...string) *session {
	u := rig.NewUser(b)
	s := &session{user: u, name: m.name, older: processes(b)}
	s.client = m.start(u, u.Project("work", files...), scripts)
	s.terminal = attach(b, s.client())
	s.wait(prompt, 1)
	if m.name == "cohort" {
		s.send("\x02E") // Without the panel its panes are as wide as the others'.
	}
	s.run("true")
	return s
}

// usage is what a multiplexer's own processes have used, and not its panes' programs.
type usage struct {
	cpu     time.Duration
	memory  int // anonymous resident bytes
	wakeUps int
}

func processes(b *testing.B) []string {
	all, err := filepath.Glob("/proc/[0-9]*")
	rig.Must(b, err)
	return all
}

func (s *session) usage() (total usage) {
	for _, process := range processes(s.b) {
		// A process that has ended reads as empty, and so counts for nothing.
		read := func(name string) string {
			data, _ := os.ReadFile(filepath.Join(process, name))
			return string(data)
		}
		name := strings.TrimSpace(read("comm"))
		isGuest := s.name == "cohort" && name == "cohort-guest" && !slices.Contains(s.older, process)
		if !isGuest && (!strings.HasPrefix(name, s.name) || !strings.Contains(read("environ"), "HOME="+s.user.Dir+"\x00")) {
			continue
		}
		total.memory += number(read("status"), "RssAnon:") << 10
		threads, _ := os.ReadDir(process + "/task")
		for _, thread := range threads {
			total.cpu += time.Duration(number(read("task/"+thread.Name()+"/schedstat"), ""))
			total.wakeUps += number(read("task/"+thread.Name()+"/status"), "\nvoluntary_ctxt_switches:")
		}
	}
	return total
}

// number returns the number that follows label in text, or 0.
func number(text, label string) int {
	_, rest, _ := strings.Cut(text, label)
	for field := range strings.FieldsSeq(rest) {
		n, _ := strconv.Atoi(field)
		return n
	}
	return 0
}
