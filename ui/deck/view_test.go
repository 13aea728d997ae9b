package deck

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/exp/golden"

	"cohort/session"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/themes"
	"cohort/ui/deck/view"
	"cohort/vm"
	"cohort/vm/egress"
)

// busyWorld is a working day: agents, traffic, a question and leases.
func busyWorld(t *testing.T) *world {
	w := newWorld(t, "api", "web", "docs")
	w.add("api", layout.Place{})
	for i, status := range []string{"working", "blocked", "done"} {
		w.state.Panes[i].Command, w.state.Panes[i].Status = []string{"/usr/bin/agent"}, status
	}
	w.print(1, "Running the tests\n  ok  api/store")
	w.print(2, "Allow this command?")
	w.print(4, "$ ")
	allowed := w.decide("api", egress.Allow, "models.example.com")
	allowed.Method, allowed.Path, allowed.Count, allowed.Rule, allowed.Lease = "POST", "/v1/messages", 37, "models.example.com (cohort.toml:4)", "api-models"
	w.decide("web", egress.Allow, "docs.example.com")
	w.decide("api", egress.Deny, "paste.example.com").Count = 3
	w.hold(1, "web", "cdn.example.com")
	w.lend("api", "models", 11*time.Minute)
	w.lend("api", "github", 2*time.Minute)
	w.snapshots = []sandbox.Snapshot{
		{Label: "clean", Time: noon.Add(-26 * time.Hour), Frees: new(int64(90 << 20))},
		{Label: "before-upgrade", Time: noon.Add(-5 * time.Minute), Frees: new(int64(412 << 20)), HasMemory: true},
	}
	return w
}

func troubledWorld(t *testing.T) *world {
	w := newWorld(t, "starting", "failed", "asleep", "stopped", "untrusted")
	w.add("", layout.Place{})
	s := w.state.Sandboxes
	for i := range s {
		s[i].State = sandbox.Stopped
	}
	s[0].Steps = []vm.Step{{Text: "Fetching the kernel"}, {Text: "Unpacking packages", Fraction: 0.4}}
	s[1].Failure = "the machine did not boot\nIts console ended with:\nKernel panic"
	s[2].State, s[4].Untrusted = sandbox.Suspended, true
	w.print(3, "its last screen")
	return w
}

var request = project.TrustRequest{Project: "/home/me/api", Digest: "d1", Changes: []config.Change{
	{Kind: config.Widens, Text: "allow docs.example.com"},
	{Kind: config.Alters, Text: "cpus: 2 -> 4"},
	{Kind: config.Widens, Text: "allow db.test via 127.0.0.1:5432", HostAccess: true},
}}

func TestScreens(t *testing.T) {
	empty := func(t *testing.T) *world { return newWorld(t) }
	asking := func(t *testing.T) *world {
		w := newWorld(t, "api")
		w.state.Trust = []project.TrustRequest{request}
		return w
	}
	sixteen := func(t *testing.T) *world {
		return newWorld(t, strings.Split("a b c d e f g h i j k l m n o documentation", " ")...)
	}
	for _, c := range []struct {
		name       string
		world      func(*testing.T) *world
		cols, rows int
		keys       string
	}{
		{"grid", busyWorld, 132, 24, ""},
		{"small", busyWorld, 80, 24, ""},
		{"sixteen", sixteen, 80, 24, ""},
		{"states", troubledWorld, 132, 24, prefix + "E"},
		{"empty", empty, 80, 24, ""},
		{"trust", asking, 80, 24, ""},
		{"panel", busyWorld, 80, 24, prefix + "e"},
		{"detail", busyWorld, 80, 24, prefix + "eg\r"},
		{"timeline", busyWorld, 80, 24, prefix + "Sj"},
		{"palette", busyWorld, 80, 24, prefix + ":snap"},
		{"tree", busyWorld, 80, 24, prefix + "w"},
		{"help", busyWorld, 146, 50, prefix + "?"},
	} {
		t.Run(c.name, func(t *testing.T) {
			u := c.world(t).attach(t, c.cols, c.rows)
			u.send(c.keys)
			u.wait(time.Second)
			golden.RequireEqual(t, u.screen())
		})
	}
}

// hostileWorld has escape sequences wherever text comes from a guest or a file.
func hostileWorld(t *testing.T) *world {
	const attack = "\x1b]52;c;eA==\a\x1b[2J\u009b1m\u202e\x00"
	w := busyWorld(t)
	w.state.Panes[0].Title, w.state.Panes[1].Command = attack, []string{attack}
	w.state.Sandboxes[1].Steps = []vm.Step{{Text: attack}, {Text: attack, Fraction: 7}}
	w.state.Sandboxes[2].State, w.state.Sandboxes[2].Failure = sandbox.Stopped, attack+"\n"+attack
	w.state.Sandboxes = append(w.state.Sandboxes, session.Sandbox{Name: "far", State: sandbox.Unreachable, Host: attack, HostProblem: attack})
	w.add("far", layout.Place{})
	w.state.Notices = []events.Notice{{ID: 1, Text: attack, Sandbox: attack, Problem: true}}
	w.state.Trust = []project.TrustRequest{{Project: attack, Changes: []config.Change{{Text: attack}}}}
	w.state.Leases[0].Secret, w.state.Leases[0].Problem, w.snapshots[0].Label = attack, attack, attack
	d := w.decide("api", egress.Deny, attack)
	d.Method, d.Path, d.Detail, d.Leak = attack, attack, attack, true
	w.hold(2, "api", attack)
	w.print(1, strings.Repeat("wide 漢字 text\n", 60))
	w.shared.AddBuffer(attack)
	return w
}

func TestAnyInputAtAnySizeDrawsOnlySafeText(t *testing.T) {
	styles := regexp.MustCompile("\x1b\\[[0-9;]*m|\n")
	inputs := []string{up, down, left, right, esc, "\r", "\t", "\x1b[5~", "\x1b[1;5C", "\x1b2", "\x0f"}
	for c := byte(' '); c <= '~'; c++ {
		inputs = append(inputs, string(c))
	}
	for seed := range uint64(8) {
		r := rand.New(rand.NewPCG(seed, 0))
		w := hostileWorld(t)
		u := w.attach(t, 80, 24, "LANG=C")
		for step := range 400 {
			switch n := r.IntN(20); {
			case n == 0:
				u.cols, u.rows = 1+r.IntN(10+r.IntN(150)), 1+r.IntN(40)
				u.apply(resizedMsg{})
			case n == 1:
				u.wait(time.Second)
				u.apply(view.PaneEventsMsg{{Pane: 1, Event: term.Event{Kind: term.Clipboard, Text: "\x1b[2J"}}})
			case n < 5:
				u.send(mouseAt([]int{0, 0, 1, 32, 32, 64, 65}[r.IntN(7)], r.IntN(u.cols), r.IntN(u.rows), []string{"M", "M", "m"}[r.IntN(3)]))
			case n < 10:
				u.send(prefix)
				fallthrough
			default:
				u.send(inputs[r.IntN(len(inputs))])
			}
			for _, layer := range u.model.scene().Layers {
				unplain := func(r rune) bool { return (r < ' ' || r > '~') && !strings.ContainsRune("\ufffd漢字", r) }
				if text := styles.ReplaceAllString(layer.Text, ""); strings.ContainsFunc(text, unplain) {
					t.Fatalf("seed %d, step %d: %q", seed, step, text)
				}
			}
		}
	}
}

func TestEveryPaneShowsItsTierWhateverTheTitle(t *testing.T) {
	for n := 1; n <= layout.WindowCapacity; n++ {
		w := newWorld(t, strings.Fields(strings.Repeat("documentation ", n))...)
		for i := range w.state.Panes {
			w.state.Panes[i].Title, w.state.Panes[i].Status = strings.Repeat("long ", 40), "working"
		}
		if screen := w.attach(t, 80, 24).screen(); strings.Count(screen, "T4 emulated") != n {
			t.Fatalf("%d panes:\n%s", n, screen)
		}
	}
}

func TestFocusShowsWithoutColour(t *testing.T) {
	u := newWorld(t, "api", "web").attachAs(t, 80, 24, session.Client{}, colorprofile.ASCII)
	u.sees("┏━ api", "╭─ web")
	u.send(prefix + "o")
	u.sees("╭─ api", "┏━ web")
}

func TestThemeFollowsTheTerminal(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 80, 24)
	before := u.ui.Look.Theme.Name
	u.apply(inputMsg{term.Outer{Background: term.RGB(0xff, 0xff, 0xff)}})
	basic := w.attachAs(t, 80, 24, session.Client{}, colorprofile.ANSI)
	if got := fmt.Sprint(before, " ", u.ui.Look.Theme.Name, " ", basic.ui.Look.Theme.Name); got != themes.Dark+" "+themes.Light+" "+themes.Terminal {
		t.Fatal(got)
	}
}

func TestPanesHaveTheColoursOfTheTerminalThatWasUsedLast(t *testing.T) {
	w, dark, light := newWorld(t, "api"), term.Outer{Scheme: term.Dark}, term.Outer{Scheme: term.Light}
	has := func(want term.Outer) {
		t.Helper()
		if w.outer != want {
			t.Fatalf("the panes have %v, want %v", w.outer, want)
		}
	}
	first, second := w.attach(t, 80, 24), w.attach(t, 80, 24)
	second.apply(inputMsg{light})
	first.apply(inputMsg{dark})
	w.attachAs(t, 80, 24, session.Client{ReadOnly: true}, colorprofile.TrueColor).apply(inputMsg{dark})
	has(light)
	first.send("x")
	has(dark)
}

func TestIdleDeckWakesOnlyForTheClockAndVisibleCountdowns(t *testing.T) {
	w := newWorld(t, "api")
	u := w.attach(t, 120, 30)
	sleeps := func(want time.Duration) {
		t.Helper()
		if u.wait(time.Minute); u.ui.NextWake.Sub(u.ui.Now) != want {
			t.Fatalf("it sleeps for %v, want %v", u.ui.NextWake.Sub(u.ui.Now), want)
		}
	}
	sleeps(time.Minute)
	w.lend("other", "github", time.Hour)
	sleeps(time.Second)
	u.send(prefix + "E")
	sleeps(time.Minute)
}

func BenchmarkScene(b *testing.B) {
	w := &world{screens: map[layout.PaneID]*term.Screen{}}
	for i := range 200 {
		w.decide("api", egress.Deny, fmt.Sprintf("host%d.example.com", i))
	}
	for range layout.WindowCapacity {
		w.add("", layout.Place{})
	}
	u := w.attach(nil, 200, 50)
	for b.Loop() {
		u.wait(0)
		u.model.scene()
	}
}
