package session

import (
	"os"
	"time"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/lease"
)

// State is everything that a deck shows except the screens and the decision
// log. It is a copy: the holder may keep it and read it from any goroutine.
type State struct {
	Sandboxes []Sandbox
	Panes     []Pane
	Layout    layout.Layout
	Leases    []lease.Lease
	Questions []egress.Question // connections that are held for an answer
	Trust     []TrustRequest
	Notices   []events.Notice // oldest first, until dismissed
	User      config.User
	// FirstRun means that the user has yet to choose an agent. See ChooseFirstAgent.
	FirstRun bool
}

// SandboxState says whether a sandbox's programs run.
type SandboxState string

// The states of a sandbox.
const (
	Running   SandboxState = "running"
	Suspended SandboxState = "suspended"
	Stopped   SandboxState = "stopped"
	// These two are for a sandbox on another host, which may be in any of the states above.
	Unknown     SandboxState = "unknown" // the host has yet to be asked
	Unreachable SandboxState = "unreachable"
)

// Sandbox describes one isolated machine.
type Sandbox struct {
	Name    string       `json:"name"`
	Project string       `json:"project"`
	State   SandboxState `json:"state"`
	Backend string       `json:"backend"`
	// Host is empty for this machine. HostProblem says why it is Unreachable.
	Host        string `json:"host,omitempty"`
	HostProblem string `json:"host_problem,omitempty"`
	vm.Isolation
	CutOff bool `json:"cut_off"`
	Inflow
	// Task marks a fork that was made for one piece of work.
	Task bool `json:"task,omitempty"`
	// Agent is the zero one if it has none, or has not started under this daemon.
	Agent Agent `json:"agent,omitzero"`
	// Steps is the work in hand, such as a start; the last one is under way.
	Steps []vm.Step `json:"steps,omitempty"`
	// Failure says why the last start failed or the machine ended by itself.
	// It can quote the guest's console.
	Failure string `json:"failure,omitempty"`
	// Untrusted means that it will start once its cohort.toml is accepted.
	Untrusted bool `json:"untrusted,omitempty"`
	// Ports are those that listen or are forwarded, in order.
	Ports []Port `json:"ports,omitempty"`
}

// FlowState says whether the host's edits reach a sandbox as they are saved.
type FlowState string

// The states of a flow.
const (
	FlowFollowing FlowState = "following"
	FlowPaused    FlowState = "paused" // or broken
	FlowOff       FlowState = "off"    // it is a fork, or does not run
)

// Inflow describes the way of the host's edits into a sandbox.
type Inflow struct {
	Flow FlowState `json:"flow"`
	// FlowProblem says why it is paused.
	FlowProblem string `json:"flow_problem,omitempty"`
	// Conflicts counts the edits that wait because they overlap the sandbox's.
	Conflicts int `json:"conflicts,omitempty"`
}

// Pane describes one terminal.
type Pane struct {
	ID layout.PaneID `json:"id"`
	// Sandbox is empty for a shell on the host.
	Sandbox string `json:"sandbox"`
	Cols    int    `json:"cols"`
	Rows    int    `json:"rows"`
	// Title is the guest's text.
	Title string `json:"title"`
	// Status is idle, working, blocked, done or error; empty if unknown.
	Status string `json:"status"`
	// Since is when the program last changed its status under this daemon.
	Since time.Time `json:"status_since,omitzero"`
	// Command is what the pane runs; empty for a shell.
	Command []string `json:"command,omitempty"`
	// Agent names the agent that it runs in place of a shell.
	Agent string `json:"agent,omitempty"`
	// ExitStatus is set once the command has ended. Such a pane stays until it
	// is killed, so that its output can be read. A shell's pane closes instead.
	ExitStatus *int `json:"exit_status,omitempty"`
}

// TrustRequest is a cohort.toml that waits for the user's consent.
type TrustRequest struct {
	Project string `json:"project"`
	// Digest names the bytes that Changes describes, so that consent cannot
	// land on a file that was edited in the meantime.
	Digest  string          `json:"digest"`
	Changes []config.Change `json:"changes"`
}

// Snapshot describes a sandbox's disk, memory and screens at one instant.
type Snapshot struct {
	Label     string        `json:"label"`
	Time      time.Time     `json:"time"`
	Bytes     int64         `json:"bytes"`
	HasMemory bool          `json:"memory"`
	Pause     time.Duration `json:"pause_ns"`
}

// Grant is a rule that the user adds from the panel or the command line.
type Grant struct {
	Sandbox string `json:"sandbox"`
	Host    string `json:"host"`
	Port    int    `json:"port"` // 0 means the default ports
	Deny    bool   `json:"deny"`
	// Tool narrows it to some MCP tools, and Unread passes the host's TLS as it is.
	Tool   string `json:"tool"`
	Unread bool   `json:"unread"`
	// For limits the rule's life. 0 means always.
	For         time.Duration `json:"for"`
	AllProjects bool          `json:"all_projects"`
}

// Client is a terminal that has been handed over to show the deck.
type Client struct {
	Terminal *os.File
	Env      []string
	Dir      string
	Resized  <-chan struct{}
	ReadOnly bool
	// Focus is the pane that the user asked for, or 0.
	Focus layout.PaneID
}
