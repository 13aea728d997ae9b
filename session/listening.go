package session

import (
	"slices"
	"time"
)

// The kernel tells nobody that a port has opened. But a server prints when it
// starts, so the guest is asked after output, and a quiet sandbox is left asleep.
var listeningChecks = []time.Duration{2 * time.Second, 8 * time.Second}

// activity is a signal that fires whenever it is written to.
type activity chan struct{}

func (a activity) Write(p []byte) (int, error) {
	poke(a)
	return len(p), nil
}

// watchListening keeps conn.listening up to date until the connection ends. A
// sign-in prints too, so it is looked for at the same times.
func (m *Manager) watchListening(sb *sandbox, conn *connection) {
	var known []int
	for checks := listeningChecks; ; {
		var due <-chan time.Time
		printed := conn.printed
		if len(checks) > 0 {
			due = time.After(checks[0])
		}
		if len(checks) == len(listeningChecks) {
			printed = nil // More output must not put off the first check.
		}
		select {
		case <-conn.ctx.Done():
			return
		case <-printed:
			checks = listeningChecks
		case <-due:
			checks = checks[1:]
			m.checkSignIn(sb, conn)
			if ports, err := conn.link.Listening(conn.ctx); err == nil && !slices.Equal(ports, known) {
				known = ports
				m.edit(func() { conn.listening = ports })
			}
		}
	}
}
