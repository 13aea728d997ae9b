package deck

import (
	"context"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"

	"cohort/session/activity"
	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/ui/deck/overview"
	"cohort/ui/deck/view"
	"cohort/vm/lease"
)

var helper = agent.Info{Name: "helper", Title: "Helper", Secret: "model", Env: "MODEL_KEY"}

func (w *world) Agents() []agent.Info {
	return []agent.Info{{Name: "other", Title: "Other"}, helper}
}

func (w *world) OpenAgent(_ context.Context, sandbox, agent string, _ layout.Place) (layout.PaneID, error) {
	return 0, w.record("agent in", sandbox, agent)
}

func (w *world) ChooseFirstAgent(_ context.Context, agent string) error {
	return w.record("first agent", agent)
}

func (w *world) CheckGVisor(context.Context, string) error { return nil }

func (w *world) MoveToGVisor(_ context.Context, sandbox string, replace bool) (layout.PaneID, error) {
	return 0, w.record("gvisor", sandbox, replace)
}

func (w *world) SignIn(_ context.Context, sandbox string, on bool) (layout.PaneID, error) {
	return 0, w.record("sign in", sandbox, on)
}

func (w *world) SetSecret(_ context.Context, name string, value []byte, _ []string) (lease.SecretInfo, error) {
	return lease.SecretInfo{}, w.record("secret", name, string(value))
}

func (w *world) UndoTurn(_ context.Context, sandbox string, redo bool) (int, error) {
	return 1, w.record("undo", sandbox, redo)
}

func (w *world) Overview(context.Context, ...string) []activity.Info {
	return []activity.Info{{Sandbox: "api", Answered: true, Command: "go\x1b[2J", CPU: 87, InputTokens: 12_000, OutputTokens: 34}}
}

// withHelper gives the user the profile of helper.
func (w *world) withHelper(t *testing.T) *world {
	profile := "program = 'helper'\n[[credential]]\nsecret = 'model'\nenv = 'MODEL_KEY'\nhosts = ['model.test']"
	if err := os.CopyFS(w.dir, fstest.MapFS{"agents/helper.toml": {Data: []byte(profile)}}); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestAKeyForAnotherHostIsNotOffered(t *testing.T) {
	w := newWorld(t, "api").withHelper(t)
	w.state.Sandboxes[0].Agent = helper
	u := w.attach(t, 100, 30, "MODEL_KEY=a-gateways", "MODEL_BASE_URL=https://gateway.test")
	u.send("\x02K")
	u.sees("$MODEL_KEY is not offered")
	u.seesNo("use it")
	u.send("y")
	u.caused()
}

func TestAGatewayIsOfferedWithItsKey(t *testing.T) {
	w := newWorld(t, "api")
	w.state.Sandboxes[0].Agent = agent.Info{Name: "claude", Title: "Claude Code", Secret: "anthropic"}
	u := w.attach(t, 100, 30, "ANTHROPIC_API_KEY=a-gateways", "ANTHROPIC_BASE_URL=https://gateway.test")
	u.send("\x02K")
	u.sees("gateway.test")
	u.send("y")
	u.caused("secret anthropic@gateway.test a-gateways")
	if user, err := config.LoadUser(w.dir); err != nil || user.Providers["claude"].URL != "https://gateway.test" {
		t.Errorf("the choice is %+v, %v", user.Providers, err)
	}
}

func TestAKeyIsOfferedAndNeverTaken(t *testing.T) {
	w := newWorld(t, "api").withHelper(t)
	w.state.Sandboxes[0].Agent = helper
	w.state.Leases = []lease.Lease{{Sandbox: "api", Secret: "model", State: lease.Missing}}
	u := w.attach(t, 100, 30, "MODEL_KEY=from-the-environment")
	u.wait(time.Second)
	u.sees("Your environment has $MODEL_KEY")
	u.caused()
	u.send("\t")
	u.send("pasted")
	u.seesNo("pasted")
	u.send("\r")
	u.caused("secret model pasted")
	u.wait(time.Minute)
	u.seesNo("A key for")
	u.send("\x02Ky")
	u.caused("secret model from-the-environment")
	u.send("\x02K")
	u.sees("A key for")
	w.state.Leases = nil
	u.wait(time.Second)
	u.seesNo("A key for")
}

func TestAPasteIntoAFieldIsWholeOrRefused(t *testing.T) {
	w := newWorld(t, "api")
	w.state.Sandboxes[0].Agent = helper
	u := w.attach(t, 100, 30)
	paste := func(text string) { u.apply(inputMsg{uv.PasteEvent{Content: text}}) }
	longest := strings.Repeat("k", lease.MaxSecretBytes)
	u.send(prefix + "K\t")
	paste(longest + "k")
	u.sees("larger than 16 KiB")
	paste(longest)
	u.send("\r")
	u.caused("secret model " + longest)
}

func TestSwitchingAgentsAsksFirst(t *testing.T) {
	w := newWorld(t, "api")
	w.state.Sandboxes[0].Agent = helper
	u := w.attach(t, 100, 30)
	u.send("\x02A\r")
	u.caused("agent in api")
	u.send("\x02Aother\r")
	u.caused()
	u.send("y")
	u.caused("agent in api other")
}

// watched also records each look at the sandboxes.
type watched struct{ *world }

func (w watched) Overview(ctx context.Context, _ ...string) []activity.Info {
	_ = w.record("overview")
	return w.world.Overview(ctx)
}

func TestOverviewAsksOnlyWhileOpen(t *testing.T) {
	u := newWorld(t, "api", "web").attach(t, 140, 30)
	u.ui.Session.Overview = watched{u.world}.Overview
	u.send("\x02V")
	u.sees("87%", "12k/34", "web")
	u.wait(overview.Period)
	u.caused("overview", "overview")
	u.send("q")
	u.wait(time.Minute)
	u.caused()
}

func TestTheFirstRunAsksAndTakesNoTyping(t *testing.T) {
	w := newWorld(t, "api").withHelper(t)
	w.state.FirstRun = true
	u := w.attach(t, 100, 30, "MODEL_KEY=x")
	u.wait(time.Second)
	u.sees("Which agent?", "2  Helper", "found $MODEL_KEY")
	u.send("2")
	u.caused("first agent helper")

	u = w.attach(t, 100, 30)
	u.wait(time.Second)
	u.send("ls -1\r")
	u.wait(time.Minute)
	u.reached(1, "ls -1\r")
	u.seesNo("Which agent?")
	u.caused()
}

func TestALinkIsCopiedWhole(t *testing.T) {
	link := "https://example.com/authorize?state=" + strings.Repeat("0123456789", 20)
	w := newWorld(t, "api")
	for name, show := range map[string]func(cols int) string{
		"wrapped by the terminal": func(int) string { return "Visit " + link + ".\nthanks" },
		"broken by the program": func(cols int) string {
			return " " + strings.ReplaceAll(ansi.Hardwrap(link, cols-2, false), "\n", "\n ") + "\n\nPaste the code"
		},
		"a hyperlink": func(int) string { return ansi.SetHyperlink(link) + "sign in" + ansi.ResetHyperlink() },
	} {
		u := w.attach(t, 90, 30)
		cols, _ := w.screens[1].Size()
		w.print(1, "\x1bc\x1b[3J"+show(cols))
		u.send("\x02L")
		if u.sees("Copied a link to example.com"); u.clipboard != link {
			t.Errorf("of one that is %s, the clipboard has %q", name, u.clipboard)
		}
	}
}

func TestStatusesCallTheUserInTurn(t *testing.T) {
	w := newWorld(t, "api", "web", "docs")
	w.add("api", layout.Place{NewWindow: true})
	u := w.attach(t, 140, 30)
	u.apply(view.FocusMsg(1))
	become := func(id int, status string, bells int) {
		t.Helper()
		w.state.Panes[id-1].Status, w.state.Panes[id-1].Since = status, u.ui.Now
		if u.wait(time.Minute); u.bells != bells {
			t.Fatalf("the bell has rung %d times once pane %d is %s, want %d", u.bells, id, status, bells)
		}
	}
	become(4, "working", 0)
	u.sees("2:api ◐", "◐ 1 working")
	become(1, "done", 0) // The user is looking at it.
	become(4, "done", 1)
	u.sees("2:api ✓", "✓ 2 done")
	become(3, "blocked", 2)
	become(2, "blocked", 3)
	for _, want := range []layout.PaneID{3, 2, 3} {
		if u.send("\x02a"); u.ui.Focused().ID != want {
			t.Fatalf("the key went to pane %d, want %d", u.ui.Focused().ID, want)
		}
	}
}

func TestOverviewDoesNotCallTheUserToTheFocusedPane(t *testing.T) {
	u := newWorld(t, "api").attach(t, 140, 30)
	u.send(prefix + "V")
	u.apply(view.PaneEventsMsg{{Pane: 1, Event: term.Event{Kind: term.Bell}}})
	u.seesNo("needs you")
}
