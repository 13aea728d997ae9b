package ports

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"cohort/session/callback"
	"cohort/session/events"
	"cohort/session/loopback"
	"cohort/session/sandbox"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// SignInMinutes is how long the host listens for the end of a sign-in.
const SignInMinutes = 10

// ErrSignInOver ends the wait for a sign-in whose program has gone, or that the user has started again or ended by hand.
var ErrSignInOver = errors.New("the sign-in has ended in another way, and its port is closed")

// awaited is a port on the host that waits for the end of a sign-in.
type awaited struct {
	conn *sandbox.Conn
	// giveUp spares a request that has come already, and abort does not.
	giveUp, abort context.CancelCauseFunc
	closed        chan struct{}
}

// findSignIns returns, by port, the links of the sign-ins that lead to a port that listens.
func (ps *Ports) findSignIns(conn *sandbox.Conn, listening []int) map[int]callback.SignIn {
	found := map[int]callback.SignIn{}
	if len(listening) == 0 {
		return found
	}
	ctx, cancel := context.WithTimeout(conn.Context(), 20*time.Second)
	defer cancel()
	var opened bytes.Buffer // It stays empty if nothing was opened.
	_, _ = conn.Link.Exec(ctx, link.Command{Argv: callback.ReadOpened(), Own: true, Stdout: &pipe.Limit{To: &opened, Left: callback.MaxLink + 1}})
	// What was opened goes first, as a screen may have broken it up.
	links := []string{opened.String()}
	if ps.LinksShown != nil {
		links = append(links, ps.LinksShown(conn.Sandbox)...)
	}
	for _, text := range slices.Backward(links) {
		if s, ok := callback.In(text); ok && slices.Contains(listening, s.Port) {
			found[s.Port] = s
		}
	}
	return found
}

// SignIns returns the links of the sign-ins that wait in a sandbox now.
func (ps *Ports) SignIns(ctx context.Context, name string) (links []string, err error) {
	conn, err := ps.Sandboxes.Connected(ctx, name)
	if err != nil {
		return nil, err
	}
	listening, err := conn.Link.Listening(ctx)
	for _, s := range ps.findSignIns(conn, listening) {
		links = append(links, s.Link)
	}
	slices.Sort(links)
	return links, err
}

// announce keeps one notice for the sign-ins that wait, however many a guest makes up, and returns its ID.
func (ps *Ports) announce(name string, was, now listeners) int {
	for _, port := range now.ports {
		if s, waits := now.signIns[port]; waits && was.signIns[port].Link == "" {
			ps.Events.Dismiss(was.notice)
			return ps.Events.Notify(events.Notice{Sandbox: name, Text: fmt.Sprintf("A sign-in at %.60s waits for your browser", s.Host), Action: "link"})
		}
	}
	if len(now.signIns) == 0 && was.notice != 0 {
		ps.Events.Dismiss(was.notice)
		return 0
	}
	return was.notice
}

// AwaitSignIn has the host listen for the one request that ends the sign-in at a link, until
// ctx ends or SignInMinutes have passed. wait returns the outcome. Only an act of the user's may call it.
func (ps *Ports) AwaitSignIn(ctx context.Context, name, text string) (wait func() error, err error) {
	s, ok := callback.In(text)
	if !ok {
		return nil, problem.New("that link does not lead back to a port on loopback from 1024 on").Hint("Give all of the link, in quotes. If it ends elsewhere, just open it")
	}
	conn, err := ps.Sandboxes.Connected(ctx, name)
	if err != nil {
		return nil, err
	}
	if listening, err := conn.Link.Listening(ctx); err != nil {
		return nil, err
	} else if !slices.Contains(listening, s.Port) {
		return nil, callback.NotWaiting(s.Port)
	}
	if slices.ContainsFunc(ps.List(conn), func(p Port) bool { return p.Port == s.Port && p.Host == s.Port }) {
		return nil, problem.New("port %d is forwarded already", s.Port).Hint("The link works as it is")
	}
	ps.stopAwaiting(s.Port, nil)
	host, err := loopback.Listen(s.Port)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, problem.New("port %d is taken on the host, and the sign-in can end on no other", s.Port).
			Hint("Stop what has it, which `lsof -i :%d` shows, and try again. Until then, that program would get the sign-in", s.Port)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on port %d: %w", s.Port, err)
	}
	ps.Events.Dismiss(ps.listening.Get(conn).notice)
	return ps.await(ctx, conn, s, host), nil
}

func (ps *Ports) await(ctx context.Context, conn *sandbox.Conn, s callback.SignIn, host loopback.Port) (wait func() error) {
	name := conn.Sandbox.Name
	ctx, abort := context.WithCancelCause(ctx)
	waiting, giveUp := context.WithCancelCause(ctx)
	a := &awaited{conn, giveUp, abort, make(chan struct{})}
	ps.mu.Lock()
	if ps.awaited == nil {
		ps.awaited = map[int]*awaited{}
	}
	ps.awaited[s.Port] = a
	ps.mu.Unlock()

	var outcome error
	serve := func() {
		defer close(a.closed)
		defer abort(nil)
		defer context.AfterFunc(conn.Context(), func() { abort(conn.Sandbox.NotRunning()) })()
		defer time.AfterFunc(SignInMinutes*time.Minute, func() {
			giveUp(problem.New("the sign-in at %.60s did not come back within %d minutes", s.Host, SignInMinutes).Hint("Port %d is closed again", s.Port))
		}).Stop()
		seldom := rate.Sometimes{Interval: time.Minute}
		outcome = s.Serve(ctx, waiting, host, dialer(conn), func(why error) {
			seldom.Do(func() {
				ps.Events.Report(name, fmt.Errorf("a connection to the sign-in's port %d was refused: %w", s.Port, why))
			})
		})
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if ps.awaited[s.Port] == a {
			delete(ps.awaited, s.Port)
		}
	}
	if !conn.Go(serve) {
		serve() // It only closes the port, as the connection has ended.
	}
	return func() error { <-a.closed; return outcome }
}

// stopAwaiting ends the wait on a port, if it is for conn or conn is nil, and returns once the port is free.
func (ps *Ports) stopAwaiting(port int, conn *sandbox.Conn) {
	ps.mu.Lock()
	a := ps.awaited[port]
	ps.mu.Unlock()
	if a != nil && (conn == nil || a.conn == conn) {
		a.abort(ErrSignInOver)
		<-a.closed
	}
}

// EndSignIn hands a sandbox the address at which a browser has ended, for one that cannot reach the host.
// If the sign-in's link is given, the address must belong to it.
func (ps *Ports) EndSignIn(ctx context.Context, name, signInLink, text string) error {
	address, port, err := callback.Address(text)
	if s, ok := callback.In(signInLink); ok && err == nil {
		err = s.Check(address)
	}
	if err != nil {
		return err
	}
	conn, err := ps.Sandboxes.Connected(ctx, name)
	if err != nil {
		return err
	}
	ps.stopAwaiting(port, conn)
	return callback.Deliver(ctx, dialer(conn), address)
}

func dialer(conn *sandbox.Conn) callback.Dial {
	return func(ctx context.Context, port int) (net.Conn, error) {
		inside, err := conn.Link.DialPort(ctx, port)
		if err != nil {
			return nil, err
		}
		return inside, nil
	}
}
