package deck

import (
	"context"
	"fmt"
	"image"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"go.uber.org/goleak"

	"cohort/session"
	"cohort/session/access"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/session/trial/audit"
	"cohort/session/workspace"
	"cohort/ui/deck/look"
	"cohort/ui/deck/view"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

func TestMain(m *testing.M) {
	time.Local = time.UTC
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock")) // A lexer leaves it running for a second.
}

var noon = time.Date(2030, 5, 6, 14, 2, 0, 0, time.UTC)

// world stands in for the session, with real screens and a real layout. It
// records every call that would change a sandbox.
type world struct {
	shared    view.Shared
	state     session.State
	decisions []egress.Decision
	snapshots []sandbox.Snapshot
	changes   []workspace.Change
	journals  journals
	bulk      *workspace.Bulk
	flagged   []string
	conflicts []string
	screens   map[layout.PaneID]*term.Screen
	typed     map[layout.PaneID]string
	calls     []string
	dir       string
	outer     term.Outer
}

// newWorld has a running sandbox with one pane for each name.
func newWorld(t *testing.T, names ...string) *world {
	w := &world{screens: map[layout.PaneID]*term.Screen{}, typed: map[layout.PaneID]string{}, dir: t.TempDir()}
	for _, name := range names {
		w.state.Sandboxes = append(w.state.Sandboxes, session.Sandbox{
			Name: name, Project: "/home/me/" + name, State: sandbox.Running, Isolation: vm.Isolation{Tier: vm.TierVM, Emulated: true},
		})
		w.add(name, layout.Place{})
	}
	return w
}

func (w *world) add(sandbox string, at layout.Place) layout.PaneID {
	id := layout.PaneID(len(w.screens) + 1)
	w.screens[id] = term.New(80, 24, 1000)
	w.state.Panes = append(w.state.Panes, pane.Info{ID: id, Sandbox: sandbox})
	w.state.Layout.Add(id, at)
	return id
}

func (w *world) print(id layout.PaneID, text string) {
	_, _ = w.screens[id].Write([]byte(strings.ReplaceAll(text, "\n", "\r\n")))
}

func (w *world) decide(sandbox string, verdict egress.Verdict, host string) *egress.Decision {
	reason := map[egress.Verdict]egress.Reason{egress.Allow: egress.ReasonRule, egress.Deny: egress.ReasonUnlisted}[verdict]
	w.decisions = append(w.decisions, egress.Decision{Time: noon, Sandbox: sandbox, Verdict: verdict, Host: host, Port: 443, Reason: reason, Count: 1})
	return &w.decisions[len(w.decisions)-1]
}

func (w *world) hold(id int, sandbox, host string) {
	w.state.Questions = append(w.state.Questions, egress.Question{ID: id, Sandbox: sandbox, Host: host, Port: 443, Deadline: noon.Add(time.Minute)})
}

func (w *world) lend(sandbox, secret string, left time.Duration) {
	w.state.Leases = append(w.state.Leases, lease.Lease{
		ID: sandbox + "-" + secret, Sandbox: sandbox, Secret: secret, Hosts: []string{secret + ".example.com"},
		State: lease.Active, Expires: noon.Add(left), TTL: 15 * time.Minute, Uses: 37,
	})
}

func (w *world) record(words ...any) error {
	w.calls = append(w.calls, strings.TrimSpace(fmt.Sprintln(words...)))
	return nil
}

func (w *world) State() session.State {
	s := w.state
	s.Layout, s.Panes, s.Questions = s.Layout.Clone(), slices.Clone(s.Panes), slices.Clone(s.Questions)
	for i, p := range s.Panes {
		s.Panes[i].Cols, s.Panes[i].Rows = w.screens[p.ID].Size()
	}
	return s
}

func (w *world) View(id layout.PaneID, look func(*term.Screen)) bool {
	if w.screens[id] != nil {
		look(w.screens[id])
	}
	return w.screens[id] != nil
}

func (w *world) KillPane(id layout.PaneID) error {
	w.state.Layout.Remove(id)
	w.state.Panes = slices.DeleteFunc(w.state.Panes, func(p pane.Info) bool { return p.ID == id })
	return w.record("kill", id)
}

func (w *world) NewPane(sandbox string, _ []string, at layout.Place) (layout.PaneID, error) {
	return w.add(sandbox, at), w.record("pane in", sandbox)
}

func (w *world) NewHostPane(dir string, _ []string, at layout.Place) (layout.PaneID, error) {
	return w.add("", at), w.record("host pane in", dir)
}

func (w *world) Snapshot(_ context.Context, name, label string) (sandbox.Snapshot, error) {
	w.snapshots = append(w.snapshots, sandbox.Snapshot{Label: label, Time: noon})
	return w.snapshots[len(w.snapshots)-1], w.record("snapshot", name, label)
}

func (w *world) Dismiss(id int) {
	w.state.Notices = slices.DeleteFunc(slices.Clone(w.state.Notices), func(n events.Notice) bool { return n.ID == id })
}

func (w *world) Restore(_ context.Context, sandbox, label string) (string, error) {
	return "undo", w.record("restore", sandbox, label)
}

func (w *world) Fork(_ context.Context, sandbox, name, from string) (string, error) {
	return name, w.record("fork", sandbox, name, from)
}

func (w *world) DeleteSnapshot(_ context.Context, sandbox, label string) error {
	return w.record("delete", sandbox, label)
}

func (w *world) Grant(g access.Grant) error {
	return w.record("grant", g.Sandbox, g.Host, g.Port, "deny", g.Deny, "for", g.For, "all", g.AllProjects)
}

func (w *world) Send(id layout.PaneID, input []byte)     { w.typed[id] += string(input) }
func (w *world) Resize(id layout.PaneID, cols, rows int) { w.screens[id].Resize(cols, rows) }
func (w *world) SetOuter(outer term.Outer)               { w.outer = outer }
func (w *world) EditLayout(edit func(*layout.Layout))    { edit(&w.state.Layout) }
func (w *world) Decisions(...string) []egress.Decision   { return slices.Clone(w.decisions) }
func (w *world) Answer(id int, allow bool) error         { return w.record("answer", id, allow) }
func (w *world) CutOff(sandbox string, on bool) error    { return w.record("cut off", sandbox, on) }
func (w *world) Revoke(id string) error                  { return w.record("revoke", id) }
func (w *world) Renew(id string) error                   { return w.record("renew", id) }
func (w *world) Prompt(_ context.Context, sandbox, text string) (layout.PaneID, error) {
	return 1, w.record("prompt", sandbox, text)
}
func (w *world) Dirs() []string                               { return []string{"/home/me/api", "/home/me/web"} }
func (w *world) Open(dir string) (layout.PaneID, error)       { return 0, w.record("open", dir) }
func (w *world) TrustInDeck(project, digest string) error     { return w.record("trust", project, digest) }
func (w *world) Decline(project string)                       { _ = w.record("decline", project) }
func (w *world) Resume(_ context.Context, name string) error  { return w.record("resume", name) }
func (w *world) Stop(_ context.Context, name string) error    { return w.record("stop", name) }
func (w *world) Suspend(_ context.Context, name string) error { return w.record("suspend", name) }
func (w *world) Remove(_ context.Context, name string) error  { return w.record("remove", name) }
func (w *world) MeasureSnapshots(context.Context, string) ([]sandbox.Snapshot, error) {
	return slices.Clone(w.snapshots), nil
}

// user is a person at one terminal. Their clock moves only when they wait.
type user struct {
	model      *model
	ui         *view.Common
	t          *testing.T
	world      *world
	cols, rows int
	clipboard  string
	bells      int
}

func (u *user) Resize() (cols, rows int, err error) { return u.cols, u.rows, nil }
func (u *user) Bell()                               { u.bells++ }
func (u *user) Copy(text string)                    { u.clipboard = text }
func (u *user) Notify(_, _ string)                  {}

func (w *world) attach(t *testing.T, cols, rows int, env ...string) *user {
	return w.attachAs(t, cols, rows, session.Client{Env: env}, colorprofile.TrueColor)
}

func (w *world) attachAs(t *testing.T, cols, rows int, client session.Client, profile colorprofile.Profile) *user {
	u := &user{t: t, world: w, cols: cols, rows: rows}
	client.Dir, client.Env = "/home/me/docs", append([]string{"HOME=/home/me"}, client.Env...)
	u.ui = &view.Common{Terminal: u, Client: client, Shared: &w.shared, Seat: make(view.Seat, 1), Now: noon, Session: view.Session{
		State: w.State, Dismiss: w.Dismiss, Panes: w, Access: w, Projects: w, Launcher: w, Sandboxes: w, Workspaces: newWorkspaces(w), ConfigDir: w.dir,
		Forward: w.Forward, Agents: w.Agents, SignIn: w.SignIn, Tasks: newTasks(w), Costs: newCosts(w), Journal: &w.journals, ForkBefore: w.ForkBefore, UndoTurn: w.UndoTurn, Overview: w.Overview,
		Audit: func(_ context.Context, sandbox string, _ audit.Observer) error { return w.record("audit", sandbox) },
	}}
	u.model = newModel(u.ui, profile)
	u.apply(startMsg{})
	return u
}

// apply sends a message, and runs all the commands that it starts to the end.
func (u *user) apply(msg tea.Msg) {
	u.run(u.model.update(u.ui.Now, msg))
}

func (u *user) run(cmd tea.Cmd) {
	if cmd == nil {
		return
	}
	switch msg := cmd().(type) {
	case nil:
	case tea.BatchMsg:
		for _, cmd := range msg {
			u.run(cmd)
		}
	default:
		u.apply(msg)
	}
}

// wait lets time pass, in which the deck hears of the world's changes.
func (u *user) wait(d time.Duration) {
	u.ui.Now = u.ui.Now.Add(d)
	u.apply(changedMsg{})
}

// send takes what a terminal would send, on the way that the driver would.
func (u *user) send(input string) {
	var decoder uv.EventDecoder
	for input != "" {
		n, event := decoder.Decode([]byte(input))
		input = input[n:]
		if r := u.model.route(); r.takes(event) && u.ui.Leads() {
			u.model.grid.Keyboard.Send(u.ui.Now, r.panes, event)
		} else {
			u.apply(inputMsg{event})
		}
		if u.ui.Awaited != 0 {
			u.t.Fatalf("after %v the keyboard waits for a command that was never run", event)
		}
	}
}

const (
	prefix                = "\x02"
	esc                   = "\x1b[27u"
	up, down, right, left = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D"
)

func mouseAt(button, x, y int, final string) string {
	return fmt.Sprintf("\x1b[<%d;%d;%d%s", button, x+1, y+1, final)
}

func drag(from, to image.Point) string {
	return mouseAt(0, from.X, from.Y, "M") + mouseAt(32, to.X, to.Y, "M") + mouseAt(0, to.X, to.Y, "m")
}

// screen is the scene's text.
func (u *user) screen() string {
	out := term.New(u.cols, u.rows, 0)
	for _, layer := range u.model.scene().Layers {
		text := ansi.Strip(layer.Text)
		if layer.Screen != nil {
			layer.Screen(func(s *term.Screen) { text = s.Capture(false) })
		}
		for _, cells := range layer.Cells {
			for _, cell := range cells {
				text += string(cell.AppendText(nil))
			}
			text += "\n"
		}
		for y := layer.Area.Min.Y; y < min(layer.Area.Max.Y, u.rows); y++ {
			var line string
			line, text, _ = strings.Cut(text, "\n")
			fmt.Fprintf(out, "\x1b[%d;%dH%s", y+1, layer.Area.Min.X+1, look.Fit(ansi.Truncate(line, layer.Area.Dx(), ""), layer.Area.Dx()))
		}
	}
	return out.Capture(false)
}

func (u *user) sees(texts ...string) {
	u.t.Helper()
	for _, text := range texts {
		if screen := u.screen(); !strings.Contains(screen, text) {
			u.t.Fatalf("%q is not on the screen:\n%s", text, screen)
		}
	}
}

func (u *user) seesNo(text string) {
	u.t.Helper()
	if screen := u.screen(); strings.Contains(screen, text) {
		u.t.Fatalf("%q is on the screen:\n%s", text, screen)
	}
}

// caused checks the calls since it was last used.
func (u *user) caused(calls ...string) {
	u.t.Helper()
	if !slices.Equal(u.world.calls, calls) {
		u.t.Fatalf("the calls were %q, want %q\n%s", u.world.calls, calls, u.screen())
	}
	u.world.calls = nil
}

// reached checks a pane's input since it was last used.
func (u *user) reached(id layout.PaneID, input string) {
	u.t.Helper()
	if got := u.world.typed[id]; got != input {
		u.t.Fatalf("pane %d got %q, want %q\n%s", id, got, input, u.screen())
	}
	delete(u.world.typed, id)
}
