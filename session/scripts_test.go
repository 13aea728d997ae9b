package session

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cohort/session/events"
	"cohort/session/layout"
	"cohort/vm/egress/modelapi"
	"cohort/vm/link/files"
)

// A puppet is an agent's pane on the in-memory guest, whose terminals echo. So the test plays the agent, by typing what that prints.
type puppet struct {
	*world
	id layout.PaneID
}

func withPuppet(t *testing.T, test func(puppet)) {
	inWorld(t, func(w *world) {
		w.must(os.MkdirAll(filepath.Join(w.home.Config, "agents"), 0o700))
		w.must(os.WriteFile(filepath.Join(w.home.Config, "agents", "puppet.toml"), []byte(`program = "puppet"`), 0o600))
		id, err := w.m.Launcher.OpenAgent(w.Context(), "api", "puppet", layout.Place{})
		w.must(err)
		p := puppet{w, id}
		p.print("\x1b[?2004h")
		p.report("idle")
		test(p)
	})
}

func (p puppet) print(text string) {
	p.m.Panes.Send(p.id, []byte(text))
	time.Sleep(time.Second) // The bubble's clock, which moves once all is at rest.
}

// report gives all the statuses in one write.
func (p puppet) report(statuses ...string) {
	p.print("\x1b]7501;state=" + strings.Join(statuses, "\a\x1b]7501;state=") + "\a")
}

func (p puppet) send(keys ...string) { p.must(p.m.Panes.SendKeys(p.Context(), p.id, keys)) }

// typed returns all that the guest has had, but for the statuses.
func (p puppet) typed() (all string) {
	synctest.Wait()
	guest := p.backend.running()[0].guest
	guest.edit(func() {
		for _, output := range guest.ptys {
			all += string(output)
		}
	})
	return all
}

// waits returns what a wait finds within a second, which is empty if it would go on.
func (p puppet) waits(statuses ...string) string {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), time.Second)
	defer cancel()
	found, err := p.m.Panes.WaitPane(ctx, p.id, statuses)
	if ctx.Err() == nil {
		p.must(err)
	}
	return found
}

func (p puppet) expectWait(want string, statuses ...string) {
	if p.Helper(); p.waits(statuses...) != want {
		p.Fatalf("a wait for %v did not find %q", statuses, want)
	}
}

func (p puppet) waitError(statuses ...string) error {
	_, err := p.m.Panes.WaitPane(p.Context(), p.id, statuses)
	return err
}

func (p puppet) block(why string) {
	sb, err := p.m.Sandboxes.Get("api")
	p.must(err)
	p.m.Panes.SetBlocked(sb, why)
}

func (p puppet) modelHears(prompt string) {
	sb, err := p.m.Sandboxes.Get("api")
	p.must(err)
	p.m.Panes.ModelCalled(sb, modelapi.Call{Began: time.Now(), OffersTools: true, Sent: []modelapi.Part{{Kind: modelapi.Prompt, Text: prompt}}})
}

func (p puppet) prompt(text string) (wait func() error) {
	defer time.Sleep(time.Second)
	return begin(func() error {
		_, err := p.m.Launcher.Prompt(p.Context(), "api", text)
		return err
	})
}

func TestAWaitIsForTheTurnThatWasSent(t *testing.T) {
	for name, test := range map[string]func(puppet){
		"the old status does not count, nor going idle at a key": func(p puppet) {
			p.report("working", "done")
			p.send("next", "Enter")
			p.report("idle")
			p.expectWait("", "idle", "done")
			p.report("working", "blocked")
			p.expectWait("blocked", "done", "blocked")
			p.report("working", "done")
			p.expectWait("done", "idle", "done")
		},
		"a turn that is over before the wait": func(p puppet) {
			p.send("quick", "Enter")
			p.report("working", "done", "idle")
			p.expectWait("working", "working")
			p.expectWait("done", "done")
			p.expectWait("", "working")
		},
		"a prompt that is queued for the next turn": func(p puppet) {
			p.report("working")
			p.send("queued", "Enter")
			p.modelHears("the prompt before")
			p.report("done")
			p.expectWait("", "done")
			p.report("working", "done")
			p.expectWait("done", "done")
		},
		"a prompt that joins the turn": func(p puppet) {
			p.report("working")
			p.send("and this", "Enter")
			p.report("working")
			p.modelHears("The user adds: and this")
			p.expectWait("", "done")
			p.report("done")
			p.expectWait("done", "done")
		},
		"a second prompt before the first has begun": func(p puppet) {
			p.send("first", "Enter")
			sent := begin(func() error { return p.m.Panes.SendKeys(p.Context(), p.id, []string{"second", "Enter"}) })
			p.report("working")
			p.must(sent())
			p.report("done")
			p.expectWait("", "done")
		},
		"a command after a turn": func(p puppet) {
			p.report("working", "done", "idle")
			p.send("/status", "Enter")
			p.expectWait("", "done")
			p.must(p.waitError("done"))
		},
		"an empty line before any turn": func(p puppet) {
			p.send("Enter")
			p.fails(p.waitError("done"), "has begun no turn, and its agent is idle")
			p.expectWait("idle", "idle")
		},
		"a prompt that is ignored": func(p puppet) {
			p.report("working", "done")
			p.send("ignored", "Enter")
			p.fails(p.waitError("done"), "has begun no turn since the prompt")
		},
		"a question that comes before the Enter": func(p puppet) {
			p.report("working")
			sent := begin(func() error { return p.m.Panes.SendKeys(p.Context(), p.id, []string{"go on", "Enter"}) })
			p.report("blocked")
			if p.fails(sent(), "Enter was not pressed"); strings.Contains(p.typed(), "\r") {
				p.Fatal("the question was answered")
			}
			p.send("yes", "Enter")
		},
	} {
		t.Run(name, func(t *testing.T) { withPuppet(t, test) })
	}
}

func TestAPromptIsOnePasteAndOneEnter(t *testing.T) {
	withPuppet(t, func(p puppet) {
		p.report("working")
		before := p.typed()
		submitted := p.prompt("!one\r\n\ttwo\x1b[201~\x03\u009b\rsee @notes")
		if p.typed() != before {
			p.Fatal("it was typed during a turn")
		}
		p.report("done")
		if want := "\x1b[200~Prompt: !one\n\ttwo[201~\nsee @notes \x1b[201~\r"; !strings.HasSuffix(p.typed(), want) {
			p.Fatalf("the agent got %q, want %q at the end", p.typed(), want)
		}
		p.report("working")
		p.must(submitted())
	})
}

func TestAPromptThatIsNotSubmitted(t *testing.T) {
	for want, prepare := range map[string]func(puppet){
		"is asking something":      func(p puppet) { p.report("working", "blocked") },
		"the budget is spent":      func(p puppet) { p.block("the budget is spent") },
		"a command has been begun": func(p puppet) { p.print("> !ls") },
		"does not say whether":     func(p puppet) { p.report("clear") },
	} {
		t.Run(want, func(t *testing.T) {
			withPuppet(t, func(p puppet) {
				prepare(p)
				before := p.typed()
				if p.fails(p.prompt("hello")(), want); p.typed() != before {
					p.Fatalf("the agent got %q", p.typed())
				}
			})
		})
	}
	withPuppet(t, func(p puppet) {
		p.fails(p.prompt(" \x1b\n")(), "empty")
		p.fails(p.prompt("hello")(), "has begun no turn")
	})
	inWorld(t, func(w *world) {
		_, err := w.m.Launcher.Prompt(w.Context(), "api", "hello")
		w.fails(err, "has no agent")
	})
}

func TestAPromptStartsTheSandboxAndItsAgent(t *testing.T) {
	withPuppet(t, func(p puppet) {
		p.must(p.m.Panes.KillPane(p.id))
		p.must(p.m.Sandboxes.Stop(p.Context(), "api"))
		submitted := p.prompt("go on")
		p.id = p.m.State().Panes[0].ID
		if p.typed() != "" {
			p.Fatal("it was typed before the agent was ready")
		}
		p.report("idle")
		if !strings.HasSuffix(p.typed(), "go on\r") {
			p.Fatalf("the agent got %q", p.typed())
		}
		p.report("working")
		p.must(submitted())
	})
}

func TestABlockHidesTheStatusButNotTheTurn(t *testing.T) {
	withPuppet(t, func(p puppet) {
		sb, err := p.m.Sandboxes.Get("api")
		p.must(err)
		shell := p.openPane("x")
		p.send("work", "Enter")
		p.report("working")
		p.block("spent")
		p.fails(p.m.Turns.CheckIdle(sb), "in the middle of a turn")
		p.report("done")
		p.must(p.m.Turns.CheckIdle(sb))
		p.expectWait("blocked", "done", "blocked")
		for _, info := range p.m.State().Panes {
			if blocked := info.Status == "blocked" && info.Message == "spent"; blocked == (info.ID == shell) {
				p.Fatalf("%+v", info)
			}
		}
		p.block("")
		p.expectWait("done", "done", "blocked")
	})
}

func TestEventsLeaveNothingOut(t *testing.T) {
	withPuppet(t, func(p puppet) {
		var heard []string
		ctx, stop := context.WithCancel(p.Context())
		ended := begin(func() error {
			return p.m.Events.Follow(ctx, func(e events.Event) error {
				heard = append(heard, strings.Join(strings.Fields(strings.Join([]string{string(e.Kind), e.Operation, e.Subject, e.Status, e.State}, " ")), " "))
				return nil
			})
		})
		p.report("working", "done", "working", "error")
		p.block("spent")
		p.report("done")
		p.block("")
		_, err := p.m.Sandboxes.Restore(p.Context(), "api", "missing")
		p.fails(err, "missing")
		p.must(p.m.Sandboxes.Remove(p.Context(), "api"))
		stop()
		p.fails(ended(), "canceled")
		if want := []string{
			"listening", "status working", "status done", "status working", "status error", "status blocked", "status done",
			"operation restore missing begun", "operation restore missing failed",
			"operation remove begun", "state stopped", "state removed", "status closed", "operation remove done",
		}; !slices.Equal(heard, want) {
			p.Fatalf("got %q, want %q", heard, want)
		}
	})
}

func TestTheStartOfAName(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.m.Sandboxes.Resume(w.Context(), "api"))
		project := filepath.Base(w.project)
		for _, name := range []string{"api-fix-1a2b", "api-fix-9z8y", "web", "web-2", project + "-task"} {
			_, err := w.m.Sandboxes.Fork(w.Context(), "api", name, "")
			w.must(err)
		}
		w.must(w.m.Sandboxes.Remove(w.Context(), "web"))
		w.restartDaemon()
		for typed, want := range map[string]string{"api": "api", "api-fix-1": "api-fix-1a2b", "we": "web-2", "web-": "web-2", "fix": "fix", "": ""} {
			if got, err := w.m.Sandboxes.FullName(typed); got != want || err != nil {
				w.Errorf("%q stands for %q (%v), want %q", typed, got, err, want)
			}
		}
		for typed, want := range map[string]string{"api-": "several names: api-fix-1a2b, api-fix-9z8y", "web": "has been removed", project: "only a project"} {
			_, err := w.m.Sandboxes.FullName(typed)
			w.fails(err, want)
		}
	})
}

func TestATurnWhoseStartWasNotSeenIsReportedIfItCannotBeRecorded(t *testing.T) {
	withPuppet(t, func(p puppet) {
		sb, err := p.m.Sandboxes.Get("api")
		p.must(err)
		guest, server := p.backend.running()[0].guest, files.NewServer(p.TempDir())
		guest.files.Store(server)
		p.must(p.m.Workspaces.Pair(sb.Conn()).BeginTurn(p.Context(), int(p.id), nil)) // as under the last daemon
		guest.files.Store(nil)
		server.Close()
		p.m.Turns.Changed(sb, p.id, false)
		p.expectNotice("latest turn was not recorded")
	})
}
