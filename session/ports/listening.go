package ports

import (
	"maps"
	"slices"
	"time"

	"cohort/session/callback"
	"cohort/session/sandbox"
)

// The kernel tells nobody that a port has opened. But a server prints when it
// starts, so the guest is asked after output, and a quiet sandbox is left asleep.
var listeningChecks = []time.Duration{2 * time.Second, 8 * time.Second}

// searchesAfterChange allows for a program that opens its port some time before it has its link.
const searchesAfterChange = 5

// listeners is what a guest has last said. It never changes.
type listeners struct {
	ports   []int
	signIns map[int]callback.SignIn
	notice  int // that tells of signIns
}

// watchListening keeps the list of ports up to date until the connection ends.
func (ps *Ports) watchListening(conn *sandbox.Conn) {
	_, _, _ = conn.RunBriefly(conn.Context(), callback.InstallOpener(), nil) // Without it, programs show their links themselves.
	searches := 0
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
			searches = ps.checkListening(conn, searches)
		}
	}
}

// checkListening asks the guest once. Links are searched for only in the first checks
// after a change, or while a sign-in waits. searches counts how many of the former are left.
func (ps *Ports) checkListening(conn *sandbox.Conn, searches int) int {
	ps.mu.Lock()
	awaitedBefore := maps.Clone(ps.awaited)
	ps.mu.Unlock()
	ports, err := conn.Link.Listening(conn.Context())
	if err != nil {
		return searches
	}
	was, now := ps.listening.Get(conn), listeners{ports: ports}
	changed := !slices.Equal(ports, was.ports)
	if changed {
		searches = searchesAfterChange
	}
	if searches > 0 || len(was.signIns) > 0 {
		now.signIns = ps.findSignIns(conn, ports)
	}
	if changed || !maps.EqualFunc(was.signIns, now.signIns, func(a, b callback.SignIn) bool { return a.Link == b.Link }) {
		now.notice = ps.announce(conn.Sandbox.Name, was, now)
		ps.listening.Set(conn, now)
		ps.Events.Changed()
	}
	for port, a := range awaitedBefore { // A wait that began later may be for a port that is newer than the list.
		if a.conn == conn && !slices.Contains(ports, port) {
			a.giveUp(ErrSignInOver)
		}
	}
	return max(searches-1, 0)
}
