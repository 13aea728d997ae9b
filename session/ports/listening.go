package ports

import (
	"slices"
	"time"

	"cohort/session/sandbox"
)

// The kernel tells nobody that a port has opened. But a server prints when it
// starts, so the guest is asked after output, and a quiet sandbox is left asleep.
var listeningChecks = []time.Duration{2 * time.Second, 8 * time.Second}

// watchListening keeps the list of ports up to date until the connection ends.
func (ps *Ports) watchListening(conn *sandbox.Conn) {
	var known []int
	for checks := listeningChecks; ; {
		var due <-chan time.Time
		printed := conn.Printed
		if len(checks) > 0 {
			due = time.After(checks[0])
		}
		if len(checks) == len(listeningChecks) {
			printed = nil // More output must not put off the first check.
		}
		select {
		case <-conn.Context().Done():
			return
		case <-printed:
			checks = listeningChecks
		case <-due:
			checks = checks[1:]
			ps.AfterOutput(conn)
			if ports, err := conn.Link.Listening(conn.Context()); err == nil && !slices.Equal(ports, known) {
				known = ports
				ps.listening.Set(conn, ports)
				ps.Events.Changed()
			}
		}
	}
}
