package test

import (
	"testing"

	"cohort/test/rig"
)

// The project names no agent, so its tasks have no snapshot to start from.
func TestAgentsInTheDeck(t *testing.T) {
	t.Parallel()
	s := newOwnAgentStory(t)
	s.Env = append(s.Env, "SCRIPTED_KEY=made-up-scripted-key")
	s.Run("up", s.project, "--backend", "container", "--yes")
	term := s.Terminal(160, 40)
	term.Line("cohort app")
	term.Wait("A agent")
	term.Keys("C-b", "A")
	term.Wait("open an agent in app")
	term.Line("scripted")
	term.Wait("Scripted starts once it has a key", "Your environment has $SCRIPTED_KEY", "use it")
	term.Match(`─ app +scripted `)
	term.Keys("y")
	term.Wait("Stored the secret scripted")
	term.Wait("scripted is ready")

	term.Keys("C-b", "N")
	term.Wait("a task for")
	term.Keys("Enter")
	term.Wait("A task for Scripted")
	term.Line("seq 3 >result.txt")
	s.play(s.Panes(term.Match(`─ (app-seq\S+) +Busy`)[1])[0])
	term.Wait("turn 1 is over")
	term.Keys("C-b", "V")
	branch := term.Match(`done +\+3 −0 +\d+% +[\d.]+ MiB .* (cohort/\S+)`)[1]
	term.Keys("Down", "Enter")
	term.Wait("D finish")
	term.Keys("C-b", "D")
	term.Wait("Finish app-")
	term.Keys("y")
	term.Wait("has 1 commit")
	rig.Equal(t, "the work", s.onHost("git show "+branch+":result.txt"), "1\n2\n3")
}
