package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cohort/session/agent"
	"cohort/session/layout"
	"cohort/store"
	"cohort/vm/lease"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// signInWait is how long a guest may take over its credential's file.
const signInWait = 20 * time.Second

// signInState is what the host knows of a credential that a guest holds.
type signInState struct {
	// absent is guarded by m.mu. Until the guest says so, the credential counts as there.
	absent bool
	// carried is on its way to the sandbox's next disk, and is never stored. It
	// is empty for a sandbox that was signed out, and belongs to the turn.
	carried *[]byte
}

// SignIn has a sandbox's agent run on a subscription, through its own sign-in, or
// with on false goes back to the leased key. The agent starts again, in the pane that it returns.
func (m *Manager) SignIn(ctx context.Context, name string, on bool) (id layout.PaneID, err error) {
	err = m.operate(ctx, name, func(op *operation) error {
		_, p := m.sandboxSettings(op.sb)
		switch {
		case p == nil:
			return errNoAgent(name)
		case !p.CanSignIn():
			return problem.New("%s has no sign-in for a subscription", p.Title).Hint("Its profile needs a [sign_in] table. `cohort secret set %s` gives it a key", p.Key().Secret)
		case !on && !p.SignsIn():
			return problem.New("%s in %s is not on a subscription", p.Title, name).Hint("`cohort lease ls %s` shows what it uses", name)
		}
		record, signedIn := op.sb.record, p.SignsIn()
		if record.SignsIn = ""; on {
			record.SignsIn = p.Name()
		}
		if err := op.commit(record); err != nil {
			return err
		}
		op.regrant([]*sandbox{op.sb})
		if err := op.startWith(m.ctx, ""); err != nil {
			return err
		}
		if err := op.resetSignIn(ctx, p, on, signedIn); err != nil {
			return err
		}
		if id = op.restartAgents(op.sb); id == 0 && on {
			id, err = op.addPane(name, nil, &store.AgentRun{}, layout.Place{Focus: true})
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return id, m.settle(ctx, id)
}

// resetSignIn lets the next sign-in count as the user's, unless the sandbox keeps one that it has.
func (op *operation) resetSignIn(ctx context.Context, p *agent.Profile, on, wasOn bool) error {
	conn := op.sb.conn
	if on && wasOn && runQuietly(ctx, conn, link.Command{Argv: p.HasSignIn()}) == nil {
		return nil
	}
	if on { // A file from before is not of the user's making.
		if err := runQuietly(ctx, conn, link.Command{Argv: p.WriteSignIn(), Stdin: bytes.NewReader(nil)}); err != nil {
			return err
		}
		op.edit(func() { op.sb.signIn.absent = true })
	}
	return op.leases.ForgetSignIn(op.sb.name)
}

// adoptSignIn has the gateway know a sign-in whose tokens it did not see being
// issued: one from before it kept track, or by another flow than OAuth.
func (m *Manager) adoptSignIn(sb *sandbox) {
	m.mu.Lock()
	conn, p := sb.conn, sb.agent
	m.mu.Unlock()
	if conn == nil || p == nil || !m.leases.AwaitsSignIn(sb.name) {
		return
	}
	if content, err := readSignIn(conn.ctx, conn, p); err == nil {
		m.Events.Report(sb.name, m.leases.AdoptSignIn(sb.name, content))
	}
}

func readSignIn(ctx context.Context, conn *connection, p *agent.Profile) ([]byte, error) {
	var content bytes.Buffer
	limit := &pipe.Limit{To: &content, Left: agent.MaxSignInBytes}
	err := runQuietly(ctx, conn, link.Command{Argv: p.ReadSignIn(), Stdout: limit})
	if err == nil && limit.Overflowed() {
		err = errors.New("the file of its sign-in is too large")
	}
	return content.Bytes(), err
}

// signIns lists the credentials that guests hold, in the form of leases. The caller holds m.mu.
func (m *Manager) signIns() (held []lease.Lease) {
	for _, sb := range m.allSandboxes() {
		name := sb.record.SignsIn
		if name == "" {
			continue
		}
		l := lease.Lease{
			ID: lease.SignInPrefix + sb.name, Sandbox: sb.name, Secret: name + " sign-in", State: lease.InGuest, Hosts: []string{},
			Problem: fmt.Sprintf("this credential lives in the sandbox, where any program can read it\n`cohort agent sign-out %s` deletes it there", sb.name),
		}
		if sb.agent != nil && sb.agent.SignsIn() {
			l.Hosts = append(l.Hosts, sb.agent.SignInHosts()...)
		}
		if sb.signIn.absent {
			l.State, l.Problem = lease.Missing, fmt.Sprintf("%s has not signed in yet\nFollow the link in its pane, or run: cohort agent sign-in %s", name, sb.name)
		}
		held = append(held, l)
	}
	return held
}

// notALease refuses the ID of a sign-in, over which the gateway has no say.
func notALease(id string) error {
	if name, ok := strings.CutPrefix(id, lease.SignInPrefix); ok {
		return problem.New("that credential lives in the sandbox, so it has no lease to revoke or renew").Hint("`cohort agent sign-out %s` deletes it there. Only its issuer can revoke a copy", name)
	}
	return nil
}

// checkSignIn asks a guest whose agent signs in whether it has.
func (m *Manager) checkSignIn(sb *sandbox, conn *connection) {
	p := m.agentOf(conn)
	if p == nil || !p.SignsIn() {
		return
	}
	ctx, cancel := context.WithTimeout(conn.ctx, signInWait)
	defer cancel()
	if status, err := conn.link.Exec(ctx, link.Command{Argv: p.HasSignIn()}); err == nil {
		m.edit(func() { sb.signIn.absent = status != 0 })
		if status == 0 {
			m.adoptSignIn(sb)
		}
	}
}

// carrySignIn has the credential in op's sandbox written to the next disk of to.
// An older one would be of no use, as a token is replaced each time it is refreshed.
func (op *operation) carrySignIn(ctx context.Context, to *sandbox) {
	_, p := op.sandboxSettings(op.sb)
	if _, theirs := op.sandboxSettings(to); !p.Is(theirs) || !p.SignsIn() || op.sb.record.Machine == "" {
		return
	}
	var content []byte
	if err := op.peek(ctx, func(ctx context.Context, conn *connection) (err error) {
		content, err = readSignIn(ctx, conn, p)
		return err
	}); err != nil {
		op.warn("The sign-in of %s could not be read, so it may ask for another", p.Title)
		return
	}
	to.signIn.carried = &content
}

// deliverSignIn writes the credential that was carried to this disk, if any.
func (op *operation) deliverSignIn(ctx context.Context, p *agent.Profile) error {
	carried := op.sb.signIn.carried
	if op.sb.signIn.carried = nil; carried == nil || !p.SignsIn() {
		return nil
	}
	return runQuietly(ctx, op.sb.conn, link.Command{Argv: p.WriteSignIn(), Stdin: bytes.NewReader(*carried)})
}

func runQuietly(ctx context.Context, conn *connection, command link.Command) error {
	ctx, cancel := context.WithTimeout(ctx, signInWait)
	defer cancel()
	status, err := conn.link.Exec(ctx, command)
	if err == nil && status != 0 {
		return errors.New("the file of its sign-in is out of reach")
	}
	return err
}
