package test

import (
	"testing"

	"cohort/test/rig"
)

func TestDeckReview(t *testing.T) {
	t.Parallel()
	d := newDeveloper(t, "container", "a", "old line\n")
	d.Env = append(d.Env, "SSH_CONNECTION=192.0.2.1 50000 192.0.2.7 22")
	d.Sh("app", "echo new line > a; echo rubbish > junk")
	d.WaitPane(d.Run(append([]string{"pane", "new", "app", "--"}, serveHello(3917)...)...), "serving")
	term := d.Terminal(120, 30)
	term.Line("cohort")
	term.Wait("Port 3917 is listening")
	term.Keys("C-b", "P", "Enter")
	term.Wait("ssh -N -L 3917:127.0.0.1:")

	term.Keys("C-b", "R")
	term.Wait("M a", "A junk", "-old line", "+new line")
	term.Keys("a")
	term.Wait("+rubbish")
	rig.Equal(t, "the host's file", d.onHost("cat a"), "new line")
	term.Keys("d", "y")
	term.Wait("The project has all of this sandbox's changes")
	rig.Equal(t, "the sandbox's files", d.Sh("app", "ls"), "a")

	term.Keys("q")
	d.Sh("app", "echo agent > a")
	d.onHost("echo user > a")
	term.Wait("1 conflict")
	term.Keys("C-b", "R")
	term.Wait("take mine")
	term.Keys("A")
	term.Wait("Not applied")
	term.Keys("t")
	term.Wait("The project has all of this sandbox's changes")
	rig.Equal(t, "the host's file", d.onHost("cat a"), "agent")
	term.Keys("q")
	d.onHost("git checkout -qb other")
	term.Wait("flow paused")
}
