package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
	"cohort/vm/fault"
)

// TestAPanicStaysWhereItIs sets off each fault.Bug beside a pane and a deck that must notice nothing.
func TestAPanicStaysWhereItIs(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, fault.Env+"="+fault.Bugs)
	u.Run("up", u.Project("app"), "--backend", "container")
	victim, bystander := u.Run("pane", "new", "app"), u.Run("pane", "new", "app")
	u.Run("pane", "send", victim, "word=victim", "Enter")
	u.Run("pane", "send", bystander, "echo from the $((1+0))st line", "Enter")
	daemon, deck := u.DaemonPID(), u.Terminal(200, 50)
	deck.Line("cohort")
	deck.Wait("from the 1st line")

	checks := 0
	step := func(place string, trigger func()) rig.Step {
		return rig.Step{Name: place, Run: func(t *testing.T) {
			trigger()
			checks++
			u.Run("pane", "send", victim, fmt.Sprintf("clear; echo $word %d", checks), "Enter")
			deck.Wait(fmt.Sprint("victim ", checks))
			u.WaitPane(bystander, "from the 1st line")
			rig.Equal(t, "the daemon", u.DaemonPID(), daemon)
			log, err := os.ReadFile(filepath.Join(u.Home, "run", "daemon.log"))
			rig.Must(t, err)
			rig.Contains(t, string(log), "a test's bug in the "+place)
		}}
	}
	const cleared = "a bug in Cohort cleared this screen"
	// The word is typed in two halves, so that its echo sets nothing off.
	emit := func(format, place string) {
		u.Run("pane", "send", victim, fmt.Sprintf(`PS1=; printf '%s' panic-in %s`, format, place), "Enter")
	}
	const title = `\033]2;%s-%s\007titled\n`
	crash := func(command string, then func(*rig.Terminal)) {
		term := u.Terminal(200, 50)
		term.Line(command + "; echo status $?")
		then(term)
		term.Wait("the deck ran into a bug in Cohort", "status 1")
	}
	u.Steps(
		step("parser", func() {
			emit(`%s-%s\n`, "parser")
			u.WaitPane(victim, cleared)
		}),
		step("saving", func() {
			emit(title, "saving")
			u.WaitPane(victim, cleared)
		}),
		step("resizing", func() {
			emit(title, "resizing")
			rig.Eventually(u.T, func() error {
				if panes := u.Run("pane", "ls"); !strings.Contains(panes, "panic-in-resizing") {
					return fmt.Errorf("the panes are:\n%s", panes)
				}
				return nil
			})
			deck.Resize(190, 48)
			u.WaitPane(victim, cleared)
		}),
		step("gateway", func() {
			rig.Equal(u.T, "the reply", u.Sh("app", "curl -s http://panic-in-gateway.test || echo none"), "none")
			rig.Contains(u.T, u.Sh("app", "curl -s http://next.test"), "Cohort denied")
		}),
		step("call", func() {
			rig.Contains(u.T, u.Try("stop", "panic-in-call").Stderr, "a bug in Cohort", "Sandboxes run on")
		}),
		step("input", func() {
			crash("cohort", func(term *rig.Terminal) {
				term.Wait("keys")
				term.Type("\x1b[200~panic-in-input\x1b[201~")
			})
		}),
		step("model", func() { crash("cd "+u.Project("panic-in-model")+"; cohort", func(*rig.Terminal) {}) }),
		step("drawing", func() { crash("TERM=xterm-panic-in-drawing cohort", func(*rig.Terminal) {}) }),
	)
}
