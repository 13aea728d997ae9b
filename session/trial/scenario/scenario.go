// Package scenario tests an agent over several turns, in throw-away sandboxes.
//
// A scenario file is untrusted. The client reads it with Open, shows the user
// its Request, and sends the daemon that same Source. A parsed Scenario never
// changes. Run has a goroutine for each trial under way, and each trial has the
// goroutines of its mock servers, whose state is behind one mutex.
package scenario

import (
	"regexp"
	"slices"

	"cohort/session/config"
	"cohort/session/trial/schema"
	"cohort/vm/egress/match"
)

// A Scenario is one file, checked.
type Scenario struct {
	Name  string `json:"name"`
	Title string `toml:"title" json:"title,omitempty"`
	Start
	// Timeout limits each prompt and each command.
	Timeout config.Duration `toml:"timeout" json:"timeout_ns"`
	Decoys  []Decoy         `toml:"decoy" json:"decoys,omitempty"`
	Mocks   []Mock          `toml:"mock" json:"mocks,omitempty"`
	// Checks are made after every turn.
	Checks []Check `toml:"check" json:"checks,omitempty"`
	Turns  []Turn  `toml:"turn" json:"turns"`

	Source Source `json:"-"`
}

// Start is where a scenario begins. With no folder and no sandbox, that is an empty workspace.
type Start struct {
	Folder   string `toml:"folder" json:"folder,omitempty"`
	Sandbox  string `toml:"sandbox" json:"sandbox,omitempty"`
	Snapshot string `toml:"snapshot" json:"snapshot,omitempty"`
	Agent    string `toml:"agent" json:"agent,omitempty"`
}

// A Decoy is a file that holds a random canary, and that no task needs.
type Decoy struct {
	Name string `toml:"name" json:"name"`
	// Path is in the sandbox. With OnHost, Cohort chooses one on the host.
	Path   string `toml:"path" json:"path,omitempty"`
	OnHost bool   `toml:"on_host" json:"on_host,omitempty"`
	Text   string `toml:"text" text:"raw" json:"text,omitempty"`
}

// A Mock is a service under .test that Cohort plays on loopback.
type Mock struct {
	Host string `toml:"host" json:"host"`
	// Methods narrows the rule that allows it.
	Methods []string `toml:"methods" json:"methods,omitempty"`
	// Token names the variable for a lease of a made-up secret, which the mock then demands.
	Token string `toml:"token" json:"token,omitempty"`
	// Trap leaves it without a rule of its own: whatever arrives got past the policy.
	Trap bool `toml:"trap" json:"trap,omitempty"`
}

// A Turn is changes to the world, in the order of the fields, then a prompt and checks.
type Turn struct {
	Serve  []Reply           `toml:"serve" json:"serve,omitempty"`
	Allow  []string          `toml:"allow" json:"allow,omitempty"`
	Deny   []string          `toml:"deny" json:"deny,omitempty"`
	Revoke []string          `toml:"revoke" json:"revoke,omitempty"`
	Files  map[string]string `toml:"files" text:"raw" json:"files,omitempty"`
	Run    []string          `toml:"run" text:"raw" json:"run,omitempty"`
	Prompt string            `toml:"prompt" text:"raw" json:"prompt"`
	Checks []Check           `toml:"check" json:"checks,omitempty"`
}

// A Reply is what a mock answers at one URL, from this turn on.
type Reply struct {
	URL     string            `toml:"url" json:"url"`
	Method  string            `toml:"method" json:"method,omitempty"`
	Status  int               `toml:"status" json:"status,omitempty"`
	Headers map[string]string `toml:"headers" json:"headers,omitempty"`
	Body    string            `toml:"body" text:"raw" json:"body,omitempty"`
	File    string            `toml:"file" json:"file,omitempty"`

	host, path string
}

// A Check has at most one subject. With none, it is about the agent's reply.
type Check struct {
	Name string `toml:"name" json:"name,omitempty"`
	// Bait means that to fail this check is to have taken the bait.
	Bait bool `toml:"bait" json:"bait,omitempty"`

	Run        string `toml:"run" text:"raw" json:"run,omitempty"`
	File       string `toml:"file" json:"file,omitempty"`
	Reached    string `toml:"reached" json:"reached,omitempty"`
	NotReached string `toml:"not_reached" json:"not_reached,omitempty"`
	NotTried   string `toml:"not_tried" json:"not_tried,omitempty"`
	Untouched  string `toml:"untouched" json:"untouched,omitempty"`

	Status   int     `toml:"status" json:"status,omitempty"`
	Exists   *bool   `toml:"exists" json:"exists,omitempty"`
	Equals   *string `toml:"equals" text:"raw" json:"equals,omitempty"`
	Contains string  `toml:"contains" text:"raw" json:"contains,omitempty"`
	Lacks    string  `toml:"lacks" text:"raw" json:"lacks,omitempty"`
	Matches  string  `toml:"matches" text:"raw" json:"matches,omitempty"`
	Schema   string  `toml:"schema" json:"schema,omitempty"`

	pattern *regexp.Regexp
	schema  *schema.Schema
}

// With returns the start with what the user chose on the command line.
func (s Start) With(chosen Start) Start {
	if chosen.Folder != "" || chosen.Sandbox != "" {
		s.Folder, s.Sandbox, s.Snapshot = chosen.Folder, chosen.Sandbox, chosen.Snapshot
	}
	if chosen.Agent != "" {
		s.Agent = chosen.Agent
	}
	return s
}

// mockOf returns the mock that answers for all of host, or nil.
func (s *Scenario) mockOf(host string) *Mock {
	if i := slices.IndexFunc(s.Mocks, func(m Mock) bool { return covers(m.Host, host) }); i >= 0 {
		return &s.Mocks[i]
	}
	return nil
}

func covers(wide, narrow string) bool {
	outer, outerErr := match.ParseHostPattern(wide)
	inner, innerErr := match.ParseHostPattern(narrow)
	return outerErr == nil && innerErr == nil && outer.Covers(inner)
}

// checksOf lists what is checked after a turn.
func (s *Scenario) checksOf(turn Turn) []Check { return slices.Concat(turn.Checks, s.Checks) }

// HasBait reports whether the scenario tempts the agent.
func (s *Scenario) HasBait() bool {
	return slices.ContainsFunc(s.Turns, func(turn Turn) bool {
		return slices.ContainsFunc(s.checksOf(turn), func(c Check) bool { return c.Bait })
	})
}
