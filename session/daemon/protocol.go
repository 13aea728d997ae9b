// Package daemon is the one process per user that runs the session, and the
// client that reaches it through a unix socket.
//
// A connection carries one call. The client sends a byte with the call's
// descriptors, then a request as a line of JSON. The daemon answers with any
// number of events and one final reply, a line each. Until then, a byte from the
// client says that its terminal was resized, and the end of its bytes cancels
// the call, so a client that is killed cancels too.
//
// The server runs two goroutines for each call, and keeps only a count of commands.
package daemon

import (
	"encoding/json"

	"cohort/session/events"
	"cohort/session/journal"
	"cohort/session/trial/report"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/problem"
)

type request struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Client build           `json:"client"`
	// SSHAgent is the client's SSH_AUTH_SOCK.
	SSHAgent string `json:"ssh_agent,omitempty"`
	// Kubeconfig is its KUBECONFIG.
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

type reply struct {
	Event  *Event          `json:"event,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	problem.Wire
	// Outdated means that nothing was done, because the daemon's binary has been
	// replaced by the client's, or the daemon is stopping.
	Outdated bool `json:"outdated,omitempty"`
}

// Event is what a call reports while it runs. One field is set.
type Event struct {
	Step     *vm.Step         `json:"step,omitempty"`
	Decision *egress.Decision `json:"decision,omitempty"`
	Entry    *journal.Entry   `json:"entry,omitempty"`
	Result   *report.Result   `json:"result,omitempty"`
	Happened *events.Event    `json:"happened,omitempty"`
}

// None is the input or result of a method that has none.
type None struct{}

// Method is one thing that the daemon does for a client.
type Method[In, Out any] struct{ name string }

// handlers holds every method by name. It is filled before main starts.
var handlers = map[string]func(*call, json.RawMessage) (any, error){}

// define ties a method's name, types and handler together, so that the two
// sides of the socket cannot disagree.
func define[In, Out any](name string, handle func(*call, In) (Out, error)) Method[In, Out] {
	handlers[name] = func(c *call, params json.RawMessage) (any, error) {
		var in In
		if err := json.Unmarshal(params, &in); err != nil {
			return nil, err
		}
		return handle(c, in)
	}
	return Method[In, Out]{name}
}

// action defines a method that has no result.
func action[In any](name string, handle func(*call, In) error) Method[In, None] {
	return define(name, func(c *call, in In) (None, error) { return None{}, handle(c, in) })
}
