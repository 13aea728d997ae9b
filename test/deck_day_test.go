package test

import (
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
)

// TestADayInTheDeck begins with a sandbox that has no agent, in a terminal of 80×24.
func TestADayInTheDeck(t *testing.T) {
	t.Parallel()
	s := newOwnAgentStory(t)
	const setUp = "setup = [\"date +%N >~/set-up\"]\n"
	s.Write(filepath.Join(s.project, "cohort.toml"), setUp)
	s.Write(filepath.Join(s.project, ".env"), "TOKEN=made-up\n")
	s.Write(filepath.Join(s.project, "pkg", "web app", "index.html"), "")
	s.SetSecret("scripted", "made-up-scripted-key")
	s.Run("up", s.project, "--backend", "container", "--yes")
	shell := s.Run("pane", "new", "app")
	deck := s.Terminal(80, 24)
	deck.Line("cohort")
	deck.Wait("/workspace")
	var tasks []struct{ Sandbox string }
	startTasks := func() (setUps []string) {
		s.JSON(&tasks, "task", s.project, "--agent", "scripted", "-n", "2")
		return []string{s.Sh(tasks[0].Sandbox, "cat ~/set-up"), s.Sh(tasks[1].Sandbox, "cat ~/set-up")}
	}
	s.Steps(
		rig.Step{Name: "a caveat is no problem", Run: func(t *testing.T) {
			deck.Wait("Secrets stayed out")
			if screen := deck.Screen(); strings.Contains(screen, "problem") {
				t.Fatal(screen)
			}
			deck.Keys("C-b", "~")
			deck.Wait("Esc close")
			deck.Keys("q")
			deck.WaitGone("Secrets stayed out")
		}},
		rig.Step{Name: "a pane hears of colours, sizes and the focus", Run: func(*testing.T) {
			deck.Line(`clear; printf '\033[?2031;2048;1004h'; cat >/dev/null; printf '\033[?2031;2048;1004l'; echo over$?`)
			deck.Wait("^[[48;20;78;")
			deck.Type("\x1b[?997;2n")
			deck.Wait("^[[?997;2n")
			deck.Resize(90, 24)
			deck.Wait("^[[48;20;88;")
			deck.Keys("C-b", "d")
			s.WaitPane(shell, "^[[O")
			deck.Resize(80, 24)
			deck.Wait(rig.Prompt)
			deck.Line("cohort")
			deck.Wait("^[[I")
			deck.Keys("Enter", "C-d")
			deck.Wait("over0")
		}},
		rig.Step{Name: "a split keeps the folder", Run: func(*testing.T) {
			deck.Line("clear; cd 'pkg/web app'; echo there$?")
			deck.Wait("there0")
			deck.Keys("C-b", `"`)
			deck.Line(`echo "in $PWD."`)
			deck.Wait("in /workspace/pkg/web app.")
		}},
		rig.Step{Name: "tasks fork, into a window of their own", Run: func(t *testing.T) {
			original := s.Sh("app", "cat ~/set-up")
			rig.Equal(t, "the tasks' set-ups", startTasks(), []string{original, original})
			deck.Wait("1:app*", "2:app-")
			deck.Keys("C-b", "2")
			deck.Match(tasks[0].Sandbox + ` .*` + tasks[1].Sandbox + ` `)
			deck.Keys("C-b", "m", "1", "Enter")
			deck.Wait("in /workspace/pkg/web app.", tasks[0].Sandbox+" ")
		}},
		rig.Step{Name: "a wait is for the turn that was sent", Run: func(t *testing.T) {
			const turn = `printf '\033]7501;state=working\007\033]7501;state=done\007'`
			s.Sh("app", "mkfifo /tmp/go")
			pane := s.Run("pane", "new", "app", "--", "sh", "-c", turn+"; read -r _; cat /tmp/go; "+turn+"; exec cat")
			s.Run("pane", "wait", pane, "--status", "done")
			s.Run("pane", "send", pane, "a prompt", "Enter")
			rig.Equal(t, "the status of a wait before the turn", s.Try("pane", "wait", pane, "--status", "done", "--timeout", "100ms").Status, 1)
			s.Sh("app", "echo its answer >/tmp/go")
			s.Run("pane", "wait", pane, "--status", "done")
			rig.Contains(t, s.Run("pane", "capture", pane), "its answer")
		}},
		rig.Step{Name: "a set-up that the snapshot lacks runs once", Run: func(t *testing.T) {
			s.Write(filepath.Join(s.project, "cohort.toml"), strings.Replace(setUp, "%N", "again-%N", 1))
			s.Run("up", s.project, "--yes")
			setUps := startTasks()
			rig.Contains(t, setUps[0], "again-")
			rig.Equal(t, "the second task's set-up", setUps[1], setUps[0])
		}},
	)
}
