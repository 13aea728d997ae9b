// Package activity says what each sandbox is doing. It holds no state, and asks each
// guest in a goroutine of its own.
package activity

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"cohort/session/access"
	"cohort/session/changes"
	"cohort/session/cost"
	"cohort/session/events"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/pipe"
)

const (
	// glanceWait is how long one guest may hold up the overview.
	glanceWait = 10 * time.Second
	// talliesAtOnce bounds the runs of git on this machine.
	talliesAtOnce = 64
)

// Info is what a sandbox is doing. Command, Branch, Changes, CPU and
// MemoryBytes are the guest's own account, and are zero unless Answered.
type Info struct {
	Sandbox string `json:"sandbox"`
	Agent   string `json:"agent"`
	// Status is the most urgent of its panes', or else its state.
	Status   string `json:"status"`
	Answered bool   `json:"answered"`
	// Command is the program that was started last, of those that run.
	Command string          `json:"command"`
	Branch  string          `json:"branch"`
	Changes workspace.Tally `json:"changes"`
	// CPU is in percent of one core, and MemoryBytes is what its programs have resident.
	CPU         int   `json:"cpu_percent"`
	MemoryBytes int64 `json:"memory_bytes"`
	// Denials counts those in the recent decisions.
	Denials int64 `json:"denials"`
	// The tokens are counted since it was made. InputTokens includes those of the cache.
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	// USD is nil if none of the tokens has a price, as on a subscription.
	USD   *float64   `json:"usd"`
	Spent cost.Spent `json:"spent"`
}

// A Monitor serves one session.
type Monitor struct {
	Events     *events.Hub
	Sandboxes  *sandbox.Sandboxes
	Panes      *pane.Panes
	Access     *access.Access
	Costs      *cost.Costs
	Workspaces *changes.Workspaces
}

// List describes each sandbox, or only those that are named. It starts none.
func (m *Monitor) List(ctx context.Context, only ...string) []Info {
	ctx, cancel := context.WithTimeout(ctx, glanceWait)
	defer cancel()
	var asking sync.WaitGroup
	tallies := make(chan struct{}, talliesAtOnce)
	sandboxes := m.Sandboxes.Where(func(sb *sandbox.Sandbox) bool { return len(only) == 0 || slices.Contains(only, sb.Name) })
	all := make([]Info, len(sandboxes))
	for i, sb := range sandboxes {
		a := &all[i]
		*a = Info{Sandbox: sb.Name, Agent: sb.Settings().Profile.Describe().Name, Status: m.statusOf(sb), Denials: m.Access.Log.Denials(sb.Name)}
		m.Access.SettleModels(ctx, sb)
		spent := m.Costs.Of(sb)
		a.InputTokens, a.OutputTokens = spent.PromptTokens(), spent.Output
		a.USD, a.Spent = spent.Dollars(), spent
		if conn := sb.ReadyConn(); conn != nil && a.Status != string(sandbox.Unreachable) {
			asking.Go(func() {
				defer fault.Recover("the overview", m.Events.Reporter(sb.Name))
				a.glance(ctx, conn.Link)
				tallies <- struct{}{}
				defer func() { <-tallies }()
				a.Changes, _ = m.Workspaces.Pair(conn).Tally(ctx) // A count that cannot be had shows as none.
			})
		}
	}
	asking.Wait()
	return all
}

func (m *Monitor) statusOf(sb *sandbox.Sandbox) string {
	panes, state := m.Panes.Of(sb), sb.Status().State
	for _, status := range []string{"blocked", "error", "working", "done", "idle"} {
		if state == sandbox.Running && slices.ContainsFunc(panes, func(p pane.Info) bool { return p.Status == status }) {
			return status
		}
	}
	return string(state)
}

// glanceScript lists the processes twice, since CPU use is a difference. Unlike
// /proc/stat, the list covers just the sandbox on a shared kernel too.
const glanceScript = `echo $$; getconf PAGESIZE || echo 4096; git branch --show-current | head -n 1 | tr -d '\n'; echo
sample() { echo sample; cat /proc/uptime /proc/[0-9]*/stat; }
sample; sleep 0.3; sample`

func (a *Info) glance(ctx context.Context, guest *link.Client) {
	var output strings.Builder
	if _, err := guest.Exec(ctx, link.Command{Argv: []string{"sh", "-c", glanceScript}, Stdout: &pipe.Limit{To: &output, Left: 4 << 20}}); err == nil {
		a.read(output.String())
	}
}

func (a *Info) read(glance string) {
	head := strings.SplitN(glance, "\n", 4)
	if len(head) < 4 {
		return
	}
	parts := strings.Split(head[3], "sample\n")
	if len(parts) != 3 {
		return
	}
	before, after := readSample(parts[1], head[0]), readSample(parts[2], head[0])
	a.Answered, a.Branch, a.Command = true, head[2][:min(len(head[2]), 200)], after.newest
	a.MemoryBytes = max(0, after.pages*number(head[1]))
	if elapsed := after.uptime - before.uptime; elapsed > 0 {
		var used int64
		for id, ticks := range after.ticks {
			used += max(0, ticks-before.ticks[id])
		}
		a.CPU = int(100 * used / elapsed)
	}
}

// A sample is a guest's processes at one moment. Times are in hundredths of a second.
type sample struct {
	uptime, pages int64
	ticks         map[string]int64 // by process id
	newest        string
}

// readSample leaves out the kernel's threads, and the session that took the sample.
func readSample(text, ownSession string) sample {
	// The fields of /proc/PID/stat, counted from the one after the name.
	const session, userTime, systemTime, started, resident = 3, 11, 12, 19, 21
	uptime, processes, _ := strings.Cut(text, "\n")
	uptime, _, _ = strings.Cut(uptime, " ")
	s, latest := sample{uptime: number(strings.Replace(uptime, ".", "", 1)), ticks: map[string]int64{}}, int64(-1)
	for line := range strings.Lines(processes) {
		id, rest, _ := strings.Cut(line, " (")
		end := strings.LastIndex(rest, ") ")
		fields := strings.Fields(rest[end+1:])
		if end < 0 || len(fields) <= resident || fields[session] == ownSession || fields[resident] == "0" {
			continue
		}
		s.ticks[id] = number(fields[userTime]) + number(fields[systemTime])
		s.pages += number(fields[resident])
		if at := number(fields[started]); at >= latest && id != "1" {
			s.newest, latest = rest[:min(end, 64)], at
		}
	}
	return s
}

// number is 0 for what is none.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
