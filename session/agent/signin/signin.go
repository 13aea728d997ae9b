// Package signin is for agents that run on a subscription, and so keep a credential
// of their own in the guest. It implements the SignIns of packages sandbox, access
// and install, and starts no goroutines.
package signin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"cohort/session/agent"
	"cohort/session/agent/install"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/session/sandbox"
	"cohort/session/term"
	"cohort/session/weblink"
	"cohort/store"
	"cohort/vm/lease"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// signInWait is how long a guest may take over its credential's file.
const signInWait = 20 * time.Second

// SignIns is what the host knows of the credentials that guests hold.
type SignIns struct {
	Events    *events.Hub
	Broker    *lease.Broker
	Sandboxes *sandbox.Sandboxes
	Panes     *pane.Panes
	Agents    *install.Installer

	// Until the guest says that it is absent, the credential counts as there.
	absent sandbox.Slot[bool]
	// carried is on its way to the sandbox's next disk, and is never stored. It is
	// empty for a sandbox that was signed out. Only operations use it.
	carried sandbox.Slot[*[]byte]
}

// SignIn has a sandbox's agent run on a subscription, through its own sign-in, or
// with on false goes back to the leased key. The agent starts again, in the pane that it returns.
func (s *SignIns) SignIn(ctx context.Context, name string, on bool) (layout.PaneID, error) {
	return s.set(ctx, name, on, "")
}

// SignInWith is SignIn with a token that the agent's own flow has issued. It goes to the guest, and is stored nowhere else.
func (s *SignIns) SignInWith(ctx context.Context, name, token string) (layout.PaneID, error) {
	return s.set(ctx, name, true, token)
}

func (s *SignIns) set(ctx context.Context, name string, on bool, token string) (id layout.PaneID, err error) {
	err = s.Sandboxes.Operate(ctx, name, func(op *sandbox.Operation) (err error) {
		sb := op.Sandbox
		p := sb.ReadSettings(ctx).Profile // The user may have just named their cloud project.
		switch {
		case p == nil:
			return agent.ErrNone(name)
		case !p.CanSignIn():
			return problem.New("%s has no sign-in for a subscription", p.Title).Hint("Its profile needs a [sign_in] table. `cohort secret set %s` gives it a key", p.Key().Secret)
		case !on && !p.SignsIn():
			return problem.New("%s in %s is not on a subscription", p.Title, name).Hint("`cohort lease ls %s` shows what it uses", name)
		}
		var file []byte
		if token != "" {
			if file, err = p.SignInFile(token); err != nil {
				return err
			}
		}
		if err := op.Reconfigure(func(record *store.Sandbox) {
			if record.SignsIn = ""; on {
				record.SignsIn = p.Name()
			}
		}); err != nil {
			return err
		}
		if err := s.Agents.StartWith(op.Context(), op, ""); err != nil {
			return err
		}
		if err := s.reset(ctx, sb.Conn(), p, on, file); err != nil {
			return err
		}
		if id = s.Panes.RestartAgents(sb); id == 0 && on {
			id, err = s.Panes.Add(name, nil, &store.AgentRun{}, layout.Place{Focus: true})
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return id, s.Panes.Settle(ctx, id)
}

// reset lets the next sign-in count as the user's, unless the sandbox keeps one that it has. p is the
// agent as it was, and file a sign-in that the user has given.
func (s *SignIns) reset(ctx context.Context, conn *sandbox.Conn, p *agent.Profile, on bool, file []byte) error {
	if on && file == nil && p.SignsIn() && runQuietly(ctx, conn, link.Command{Argv: p.HasSignIn()}) == nil {
		return nil
	}
	if on { // A file from before is not of the user's making.
		if err := write(ctx, conn, p, file); err != nil {
			return err
		}
		s.setAbsent(conn.Sandbox, file == nil)
	}
	return errors.Join(s.Lost(conn.Sandbox), s.Broker.AdoptSignIn(conn.Sandbox.Name, file))
}

func (s *SignIns) setAbsent(sb *sandbox.Sandbox, absent bool) {
	s.absent.Set(sb, absent)
	s.Events.Changed()
}

// Lost has the gateway forget a sandbox's sign-in.
func (s *SignIns) Lost(sb *sandbox.Sandbox) error { return s.Broker.ForgetSignIn(sb.Name) }

// Adopt has the gateway know a sign-in whose tokens it did not see being
// issued: one from before it kept track, or by another flow than OAuth.
func (s *SignIns) Adopt(sb *sandbox.Sandbox) {
	conn, p := sb.Conn(), sb.Settings().Profile
	if conn == nil || p == nil || !s.Broker.AwaitsSignIn(sb.Name) {
		return
	}
	if content, err := read(conn.Context(), conn, p); err == nil {
		s.Events.Report(sb.Name, s.Broker.AdoptSignIn(sb.Name, content))
	}
}

// AsLeases lists the credentials that guests hold, in the form of leases.
func (s *SignIns) AsLeases() (held []lease.Lease) {
	for _, sb := range s.Sandboxes.All() {
		name := sb.Record().SignsIn
		if name == "" {
			continue
		}
		l := lease.Lease{
			ID: lease.SignInPrefix + sb.Name, Sandbox: sb.Name, Secret: name + " sign-in", State: lease.InGuest, Hosts: []string{},
			Problem: fmt.Sprintf("this credential lives in the sandbox, where any program can read it\n`cohort agent sign-out %s` deletes it there", sb.Name),
		}
		if p := sb.Settings().Profile; p != nil && p.SignsIn() {
			l.Hosts = append(l.Hosts, p.SignInHosts()...)
		}
		if s.absent.Get(sb) {
			l.State, l.Problem = lease.Missing, fmt.Sprintf("%s has not signed in yet\nFollow the link in its pane, or run: cohort agent sign-in %s", name, sb.Name)
		}
		held = append(held, l)
	}
	return held
}

// Check asks a guest whose agent signs in whether it has.
func (s *SignIns) Check(conn *sandbox.Conn) {
	p, _ := s.Agents.Installed(conn)
	if p == nil || !p.SignsIn() {
		return
	}
	ctx, cancel := context.WithTimeout(conn.Context(), signInWait)
	defer cancel()
	if status, err := conn.Link.Exec(ctx, link.Command{Argv: p.HasSignIn()}); err == nil {
		if s.setAbsent(conn.Sandbox, status != 0); status == 0 {
			s.Adopt(conn.Sandbox)
		}
	}
}

// LinksShown returns the web addresses on a sandbox's panes, among which a sign-in's may be.
func (s *SignIns) LinksShown(sb *sandbox.Sandbox) (links []string) {
	for _, info := range s.Panes.Of(sb) {
		s.Panes.View(info.ID, func(screen *term.Screen) { links = append(links, weblink.On(screen)...) })
	}
	return links
}

// Carry has the credential in op's sandbox written to the next disk of to, until drop is called.
// An older one would be of no use, as a token is replaced each time it is refreshed.
func (s *SignIns) Carry(ctx context.Context, op *sandbox.Operation, to *sandbox.Sandbox) (drop func()) {
	drop = func() { s.carried.Set(to, nil) }
	p := op.Sandbox.NextSettings().Profile
	if !p.Is(to.NextSettings().Profile) || !p.SignsIn() || op.Sandbox.Record().Machine == "" {
		return drop
	}
	var content []byte
	if err := op.Peek(ctx, func(ctx context.Context, conn *sandbox.Conn) (err error) {
		content, err = read(ctx, conn, p)
		return err
	}); err != nil {
		op.Warn("The sign-in of %s could not be read, so it may ask for another", p.Title)
		return drop
	}
	s.carried.Set(to, &content)
	return drop
}

// Deliver writes the credential that was carried to this disk, if any.
func (s *SignIns) Deliver(ctx context.Context, conn *sandbox.Conn, p *agent.Profile) error {
	carried := s.carried.Get(conn.Sandbox)
	if s.carried.Set(conn.Sandbox, nil); carried == nil || !p.SignsIn() {
		return nil
	}
	return write(ctx, conn, p, *carried)
}

func read(ctx context.Context, conn *sandbox.Conn, p *agent.Profile) ([]byte, error) {
	var content bytes.Buffer
	limit := &pipe.Limit{To: &content, Left: agent.MaxSignInBytes}
	err := runQuietly(ctx, conn, link.Command{Argv: p.ReadSignIn(), Stdout: limit})
	if err == nil && limit.Overflowed() {
		err = errors.New("the file of its sign-in is too large")
	}
	return content.Bytes(), err
}

func write(ctx context.Context, conn *sandbox.Conn, p *agent.Profile, content []byte) error {
	return runQuietly(ctx, conn, link.Command{Argv: p.WriteSignIn(), Stdin: bytes.NewReader(content)})
}

func runQuietly(ctx context.Context, conn *sandbox.Conn, command link.Command) error {
	ctx, cancel := context.WithTimeout(ctx, signInWait)
	defer cancel()
	status, err := conn.Link.Exec(ctx, command)
	if err == nil && status != 0 {
		return errors.New("the file of its sign-in is out of reach")
	}
	return err
}
